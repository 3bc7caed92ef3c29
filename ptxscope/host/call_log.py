"""Which lines of a command's host code asked the device for what."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from ptxscope.inputs.sources import Place

ANYWHERE = Place("", 0)  # has every call, for the sake of code with no line table
_LEAST_ADDRESS = 1 << 40
_MOST_KINDS = 4096  # of arguments, for one call on one stack
Arguments = tuple[Hashable, ...]
Calls = dict[Place, dict[str, Counter[Arguments]]]  # by the name of the call, or of the kernel
Lines = Callable[[], Iterable[Place]]


class CallLog:
    """Lines are looked up only when they are asked for, since that takes a subprocess."""

    def __init__(self) -> None:
        self._calls: dict[tuple[Lines, str], Counter[Arguments]] = defaultdict(Counter)
        self._held: dict[str, str] = {}
        self._files = contextlib.ExitStack()

    def __del__(self) -> None:
        self._files.close()

    def add(self, lines: Lines, name: str, arguments: Sequence[object] = ()) -> None:
        """Addresses change from run to run, and so they are left out, as structures are."""
        kept = (e if isinstance(e, int | float) and e < _LEAST_ADDRESS else None for e in arguments)
        own, key = self._calls[lines, name], tuple(kept)
        own[key if key in own or len(own) < _MOST_KINDS else ()] += 1

    def held(self, binary: str) -> str:
        """A path by which a binary can be read even after it is removed or rebuilt."""
        if binary not in self._held:
            with contextlib.suppress(OSError):
                stream = self._files.enter_context(open(binary, "rb"))  # noqa: SIM115
                self._held[binary] = f"/proc/{os.getpid()}/fd/{stream.fileno()}"
        return self._held.get(binary, binary)

    def by_line(self) -> Calls:
        """A call counts on every line of its stack."""
        found: Calls = defaultdict(lambda: defaultdict(Counter))
        for (lines, name), arguments in self._calls.items():
            for place in {*lines(), ANYWHERE}:
                found[place][name].update(arguments)
        return dict(found)
