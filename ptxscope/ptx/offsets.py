"""What the products in a function's global addresses are made of, and how wide they are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ptxscope.ptx.decode import decode, names_in, reads, sources, writes
from ptxscope.ptx.model import Compound, Function, Instruction

_PRODUCTS = ("mul", "mad", "shl")
_ELEMENT_SIZES = (1, 2, 4, 8, 16)


def narrows_an_offset(old: Function, new: Function) -> bool:
    """Whether some factor has left a product of 64 bits for a narrower one."""
    before, after = Counter(_factors(old)), Counter(_factors(new))
    return any(is_wide and (after - before)[each, False] for each, is_wide in before - after)


def _factors(function: Function) -> Iterator[tuple[object, bool]]:
    """The parameters, block indices and constants in each product, with whether it is wide."""
    places = {each.name: number for number, each in enumerate(function.parameters)}
    makers = defaultdict(list)
    for each in function.instructions:
        for name in writes(each, function):
            makers[name].append(each)

    def behind(registers: Iterable[str]) -> Iterator[Instruction]:
        """Yields the instructions that these registers depend on, stopping at loads."""
        waiting = list(seen := set(registers))
        for each in (maker for name in waiting for maker in makers[name]):
            yield each
            more = set() if each.name in ("ld", "atom") else set(reads(each, function)) - seen
            waiting += more
            seen |= more

    accesses = (e for e in function.instructions if decode(e.opcode).space in ("global", None))
    operands = (each for access in accesses for each in access.operands)
    addresses = (e for e in operands if isinstance(e, Compound) and e.kind == "address")
    for product in (each for each in behind(names_in(addresses)) if each.name in _PRODUCTS):
        (left, right, *_), is_wide = sources(product), decode(product.opcode).is_wide
        constant = 1 << right % 64 if product.name == "shl" and isinstance(right, int) else right
        # That only turns an index into bytes, and says nothing of how the index was made.
        if is_wide and constant in _ELEMENT_SIZES:
            continue
        found: set[object] = {constant} if isinstance(constant, int) else set()
        for source in (e for maker in behind(names_in([left, right])) for e in sources(maker)):
            base, *offset = source.items if isinstance(source, Compound) else (source,)
            if base in places or str(base).startswith(("%ctaid", "%nctaid")):
                found.add((places.get(str(base), base), *offset))
        yield from ((each, is_wide) for each in found)
