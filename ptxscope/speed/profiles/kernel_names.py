"""Which of an export's kernel names is one of ours.

Nsight Compute has its own demangler, and by default shortens what that gives: `k<32u, true>` may be
`ns::k<(unsigned int)32, (bool)1>`, `k<32, 1>` or just `k`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from ptxscope.inputs import names

_CAST = re.compile(r"\([\w :]+\)(?=-?\d)")
_SUFFIX = re.compile(r"(?<=\d)(ull|ul|ll|u|l)\b")
_SCOPE = re.compile(r"(\w+|<unnamed>)::")
_NOISE = re.compile(r"<unnamed>::|\bconst\b|\s")


def _spelling(text: str) -> str:
    text = re.sub(r"\btrue\b", "1", re.sub(r"\bfalse\b", "0", text))
    return _NOISE.sub("", _SUFFIX.sub("", _CAST.sub("", text)))


def _unscoped(symbol: str) -> str:
    return _spelling(_SCOPE.sub("", names.name(symbol)))


# Ways to spell ours and theirs, the most telling first.
_KEYS: tuple[tuple[Callable[[str], str], Callable[[str], str]], ...] = (
    (lambda symbol: _spelling(names.signature(symbol)),) * 2,
    (lambda symbol: _spelling(names.name(symbol)),) * 2,
    (_unscoped, _unscoped),
    (names.identifier, str),  # so that theirs has no arguments that could differ from ours
)


def matches(symbols: Iterable[str], exported: Iterable[str]) -> dict[str, str]:
    """Maps our symbols to the export's names. A name that fits two kernels is left out."""
    ours, theirs = list(dict.fromkeys(symbols)), list(dict.fromkeys(exported))
    found: dict[str, str] = {}
    for our_key, their_key in _KEYS:
        alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for symbol in ours:
            alike[our_key(symbol)][0].append(symbol)
        for name in theirs:
            alike[their_key(name)][1].append(name)
        for own, other in alike.values():
            if len(own) == len(other) == 1:
                found.setdefault(own[0], other[0])
    return found
