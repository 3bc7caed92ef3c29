"""Both sides' instructions in one tree, by inlined function and source line."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from ptxscope.compare.blame import Blame
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.ptx.model import Location
from ptxscope.results import Flame

_STRING = re.compile(r"([$\w]+):((?:\s*\.b8[\s\d,]+(?://[^\n]*)?)+)")
_DEEPEST = 12
Stack = tuple[str, ...]


def flame(old: Kernel, new: Kernel, blame: Blame) -> Flame:
    counts = [Counter(_stacks(old, blame, True)), Counter(_stacks(new, blame, False))]

    def node(name: str, depth: int, stacks: list[Stack]) -> Flame:
        below: dict[str, list[Stack]] = {}
        for stack in (each for each in stacks if len(each) > depth):
            below.setdefault(stack[depth], []).append(stack)
        before, after = (sum(side[stack] for stack in stacks) for side in counts)
        in_order = sorted(below, key=lambda child: re.sub(r"\d+", lambda n: n[0].zfill(9), child))
        children = tuple(node(child, depth + 1, below[child]) for child in in_order)
        return Flame(name=name, old=before, new=after, children=children)

    return node(new.name, 0, list(counts[1] | counts[0]))


def _stacks(kernel: Kernel, blame: Blame, is_old: bool) -> Iterator[Stack]:
    sources, module = kernel.build.sources, kernel.build.module

    def label(file: str, line: int) -> str:
        place = Place(sources.aliases.get(file, file), line)
        now = blame.forward(place) if is_old and line else place
        is_main = place.path == sources.main
        text = "no line" if not line else f"line {(now or place).line}"
        return (
            ("" if is_main else f"{os.path.basename(file)} ")
            + text
            + (" (gone)" if now is None else "")
        )

    if not (module and kernel.function):
        for each in kernel.sass:
            yield tuple(label(*place) for place in reversed(each.where))[:_DEEPEST]
        return
    strings = {
        name: bytes(
            int(n) & 255 for n in re.findall(r"(?<![\w.])\d+", re.sub("//.*", "", data))
        ).partition(b"\0")[0]
        for name, data in _STRING.findall(module.sections.get(".debug_str", ""))
    }

    def stack(location: Location | None) -> Stack:
        frames: list[str] = []
        while location:
            frames.append(label(module.files.get(location.file, "?"), location.line))
            if symbol := strings.get(location.function or ""):
                frames.append(names.identifier(symbol.decode(errors="replace")) + "()")
            location = location.caller
        return tuple(reversed(frames))[:_DEEPEST]

    for function in kernel.functions:
        root = () if function is kernel.function else (names.name(function.name) + "()",)
        for location, count in Counter(each.location for each in function.instructions).items():
            yield from [root + stack(location)] * count
