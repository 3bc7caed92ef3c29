"""The list of changes between two programs: the kernel, its callees, its data and its launch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from ptxscope.compare import tables
from ptxscope.compare.blame import Blame
from ptxscope.compare.changes import Context, Difference, RoutineDiff, shown_symbol
from ptxscope.compare.program import Translation, variable_names
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.results import Change
from ptxscope.support.words import first_few

_FOLD_FROM = 4  # this many unlike changes of one kind on one line become one entry


def explain(old: Translation, new: Translation, blame: Blame) -> Context:
    context = Context(blame, old.kernel.parameter_names, new.kernel.parameter_names)
    layouts = [program.routines[program.kernel.symbol].layout for program in (old, new)]
    if layouts[0] != layouts[1]:
        before, after = (f"({'; '.join(layout)})" for layout in layouts)
        fields = blame.fields(new.kernel.place)
        context.add(Change(kind="signature", old=before, new=after, **fields))
    _Symbols(old, new, context).walk()
    return context


class _Symbols:
    """Pairs callees and variables by how they are used, and compares each pair once."""

    def __init__(self, old: Translation, new: Translation, context: Context) -> None:
        self.old, self.new, self.context = old, new, context
        self.partners: dict[str, str] = {}
        self.on_both_sides = set(variable_names(old.kernel) & variable_names(new.kernel))
        self.on_both_sides |= {names.signature(s) for s in old.data.keys() & new.data.keys()}

    def walk(self) -> None:
        uses = self.context.symbol_uses
        uses.append((self.old.kernel.symbol, self.new.kernel.symbol, None, {}))
        targets = {names.signature(symbol): symbol for symbol in self.new.indirect}
        for symbol, fallback in zip(self.old.indirect, self.new.indirect, strict=False):
            uses.append((symbol, targets.get(names.signature(symbol), fallback), None, {}))
        taken: set[str] = set()
        for old, new, loaded, fields in uses:  # grows as callees are compared
            if self.partners.get(old) == new:
                continue
            is_other = old in self.partners or new in taken or self._is_another(old, new)
            if is_other and not self._is_scratch(old):
                was, now = shown_symbol(old), shown_symbol(new)
                self.context.add(Change(kind="operand", old=was, new=now, **fields))
            elif not is_other:
                self.partners[old] = new
                taken.add(new)
                self._compare(old, new, loaded, fields)

    def _is_scratch(self, symbol: str) -> bool:
        return symbol in self.old.data and self.old.data[symbol].space == "param"

    def _is_another(self, old: str, new: str) -> bool:
        """True when the new side uses a different thing, not the same one under a new name."""
        if (old in self.old.data) != (new in self.new.data):
            return True
        data = self.old.data.get(old)
        spellings = {names.signature(old), names.signature(new)}
        if not (data and data.is_named) or len(spellings) == 1:
            return False
        return "extern" in data.traits or bool(spellings & self.on_both_sides)

    def _compare(self, old: str, new: str, loaded: str | None, fields: dict[str, Any]) -> None:
        if old in self.old.graphs and new in self.new.graphs:
            callee = None if new == self.new.kernel.symbol else names.name(new)
            RoutineDiff(self.old.graphs[old], self.new.graphs[new], self.context, callee).describe()
        elif old in self.old.data and new in self.new.data and not self._is_scratch(old):
            before, after, blame = self.old.data[old], self.new.data[new], self.context.blame
            name = "local memory" if after.space == "local" else shown_symbol(new)
            for was, now, detail, sites in tables.differences(name, before, after, loaded):
                declaration = rf"\w\s+{re.escape(names.identifier(name))}\s*[\[=]"
                edit = blame.literal(was, now) or blame.mention(declaration, self.new.kernel.place)
                kind = "table" if before.content or after.content else "memory"
                where = blame.fields(edit) if edit else fields
                change = Change(kind=kind, old=was, new=now, detail=detail, sites=sites, **where)
                self.context.add(change)
            for (_, a, _), (_, b, _) in zip(before.pointers, after.pointers, strict=False):
                self.context.symbol_uses.append((a, b, None, fields))


def launch_attributes(kernel: Kernel, use_ptx: bool = True) -> dict[str, str]:
    found: dict[str, Any] = dict(kernel.machine.attributes)
    if use_ptx and kernel.function:
        found = kernel.function.directives | found
    return {name: ", ".join(map(str, value)) or "set" for name, value in found.items()}


def attribute_changes(old: Kernel, new: Kernel, blame: Blame, use_ptx: bool) -> list[Change]:
    before, after = launch_attributes(old, use_ptx), launch_attributes(new, use_ptx)
    if before == after:
        return []
    edit = blame.mention(r"__launch_bounds__|__maxnreg__|__cluster_dims__|num_warps", new.place)
    fields = blame.fields(edit or new.place)
    return [
        Change(kind="attribute", old=was, new=now, detail=name, **fields)
        for name in before | after
        if (was := before.get(name, "none")) != (now := after.get(name, "none"))
    ]


def machine_changes(old: Kernel, new: Kernel) -> list[Change]:
    """For equal PTX: the assembler's settings, and which machine instructions came and went."""
    changes = []
    if (first := old.build.cubin.assembler) and (second := new.build.cubin.assembler):
        for detail, was, now in zip(("release", "options"), first, second, strict=True):
            if was != now:
                changes.append(Change(kind="assembler", old=was, new=now, detail=detail))
    before, after = (Counter(i.opcode.partition(".")[0] for i in k.sass) for k in (old, new))
    if before != after:
        was, now = (
            ", ".join(f"{n} {op}" for op, n in (a - b).most_common(4)) or "nothing"
            for a, b in ((before, after), (after, before))
        )
        changes.append(Change(kind="machine", old=was, new=now))
    elif not changes and old.build.cubin.code(old.symbol) != new.build.cubin.code(new.symbol):
        detail = "the same opcodes, with another order or other operands; see --show sass"
        changes.append(Change(kind="machine", old=None, new=None, detail=detail))
    return changes


def _work_by_line(changes: list[Change]) -> Iterator[Change]:
    """The instructions that came to a line are one change, and so are those that left it."""
    lines: dict[Change, Counter[str]] = defaultdict(Counter)
    for change in changes:
        if change.kind in ("added", "removed"):
            lines[replace(change, old=None, new=None)][change.old or change.new or ""] += 1
    for line, ops in lines.items():
        named = [op if len(ops) == 1 or n == 1 else f"{n} x {op}" for op, n in ops.most_common()]
        side = "old" if line.kind == "removed" else "new"
        yield replace(line, sites=ops.total(), **{side: first_few(named, 4)})
    yield from (change for change in changes if change.kind not in ("added", "removed"))


def listed(differences: Iterable[Difference]) -> tuple[Change, ...]:
    """Counts repeats, recognises swaps, folds crowded lines, and sorts by place."""
    sites: Counter[Change] = Counter()
    for change in _work_by_line([each.change for each in differences]):
        sites[replace(change, sites=1)] += change.sites
    lines: dict[tuple[Any, ...], list[Change]] = defaultdict(list)
    swaps = {(each.old, each.new) for each in sites if each.kind == "parameter"}
    done: set[frozenset[str | None]] = set()
    for change, count in sites.items():
        if change.kind == "parameter" and (change.new, change.old) in swaps:
            if (pair := frozenset((change.old, change.new))) in done:
                continue
            done.add(pair)
            was, now = f"{change.old}, {change.new}", f"{change.new}, {change.old}"
            change = replace(change, kind="swapped", old=was, new=now, detail="parameters")
        key = (change.kind, change.path, change.line, change.side, change.callee)
        lines[key].append(replace(change, sites=count))
    result = []
    for group in lines.values():
        if len(group) >= _FOLD_FROM and group[0].kind != "attribute":
            detail = ", ".join(filter(None, [group[0].detail, f"and {len(group) - 1} others"]))
            group = [replace(group[0], sites=sum(each.sites for each in group), detail=detail)]
        result += group
    return tuple(sorted(result, key=lambda c: (c.file is None, c.file or "", c.line or 0)))
