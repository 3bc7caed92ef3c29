"""Symbols as people wrote them."""

import functools
import re

import pycxxfilt

# Namespaces that nobody wrote: nvcc's hold the file's name and a hash, and CUB's and Thrust's a
# release and the architectures.
_PRIVATE_SCOPE = re.compile(
    r"(\(anonymous namespace\)|_INTERNAL_\w+|_GLOBAL__N_\w+|\b(_V|CUB|THRUST)_\d{6}\w*)::"
)
_MADE_UP = re.compile(
    r"\$|^__(unnamed|const_|cudart)|^(assert(File|Message|Func)|printfFormat)_\d+$"
)
# Numba tags each name with a serial number and its options, and scopes it as Python does.
_NUMBA_MARKS = re.compile(r"\[abi:v\d+\](\[abi:\w+\])*|\b__main__::|_3clocals_3e::")
_STATIC_PREFIX = re.compile(r"^__nv_static_\d+__\w+?__(?=_Z)")


@functools.cache
def signature(symbol: str) -> str:
    """`void ns::scale<float>(float*, int)`; the symbol itself if it is not mangled."""
    mangled = _STATIC_PREFIX.sub("", symbol)
    try:
        # Without the prefix, a plain name such as `f` would be read as a mangled type.
        text = pycxxfilt.demangle(mangled) if mangled.startswith("_Z") else None
    except ValueError:
        text = None
    return _NUMBA_MARKS.sub("", _PRIVATE_SCOPE.sub("", text or symbol))


@functools.lru_cache(4096)
def name(symbol: str) -> str:
    """`ns::scale<float>`: the signature without its return and parameter types."""
    text = signature(symbol)
    if text.endswith(")"):
        text = text[: _opening(text, "(", ")")]
    return text.removeprefix("void ")


def is_made_up(symbol: str) -> bool:
    """Whether a variable is the compiler's, as a string is, and so unknown to the host."""
    return bool(_MADE_UP.search(symbol))


def flattened(symbol: str, declared: list[str]) -> list[tuple[str, str]]:
    """The type and name of each parameter of a Numba kernel, which passes an array in parts."""
    found = []
    for kind, own in zip(parameter_types(symbol), declared, strict=False):
        if array := re.match(r"Array<(.+), (\d+), ([ACF]),", kind):
            axes = range(int(array[2]))
            # What follows from the element's type is no size, and a search must not vary it.
            fixed = {"C": axes[-1:], "F": axes[:1], "A": ()}[array[3]]
            found += [
                ("void*", f"{own}_owner"),
                ("void*", f"{own}_parent"),
                ("long", f"{own}_size"),
            ]
            found += [("void*", f"{own}_itemsize"), (f"{array[1]}*", own)]
            found += [("long", f"{own}_shape{n}") for n in axes]
            found += [("void*" if n in fixed else "long", f"{own}_stride{n}") for n in axes]
        else:
            found.append((kind, own))
    return found


def template_name(full_name: str) -> str:
    """`ns::scale` from `ns::scale<float>`."""
    return full_name[: _opening(full_name, "<", ">")] if full_name.endswith(">") else full_name


def identifier(symbol: str) -> str:
    """`scale`: the word that the source declares."""
    return template_name(name(symbol)).rpartition("::")[2]


def parameter_types(symbol: str) -> list[str]:
    text = signature(symbol)
    return split_list(text[_opening(text, "(", ")") + 1 : -1]) if text.endswith(")") else []


def split_list(text: str) -> list[str]:
    """Splits at the commas that lie outside every bracket."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "(<[{") - (character in ")>]}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _opening(text: str, opener: str, closer: str) -> int:
    depth = 0
    for index in reversed(range(len(text))):
        depth += (text[index] == closer) - (text[index] == opener)
        if depth == 0:
            return index
    return len(text)
