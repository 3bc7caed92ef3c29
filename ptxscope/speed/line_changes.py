"""Sets each source line's counts beside those that it had on the old side."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from ptxscope.compare.blame import Blame
from ptxscope.inputs.sources import Place
from ptxscope.results import Counters, LineChange, LineCounters, Side, Traffic


def paired(old: Traffic, new: Traffic, blame: Blame) -> list[LineChange]:
    """Pairs the two sides' counters by line, for the user's own files."""
    sides: dict[tuple[Place, Side], dict[Side, LineCounters]] = {}
    for line in new.lines:
        if found := blame.line_of(line):
            sides[found] = {"new": line}
    by_text = {own["new"].source: key for key, own in sides.items()}
    for line in old.lines:
        if found := blame.line_of(replace(line, side="old")):
            now = blame.forward(found[0])
            key: tuple[Place, Side] = (now, "new") if now else found
            # Two kernels of one file have no line in common, but may have lines that read alike.
            alike = by_text.get(line.source)
            if key not in sides and alike and "old" not in sides[alike]:
                key = alike
            sides.setdefault(key, {})["old"] = line
    return [
        LineChange(**blame.fields(*place), old=own.get("old"), new=own.get("new"))
        for place, own in sides.items()
    ]


def changed(pairs: Iterable[LineChange]) -> tuple[LineChange, ...]:
    """The lines whose accesses changed, the largest change first."""
    sized = [(_size(each), each) for each in pairs]
    return tuple(each for size, each in sorted(sized, key=lambda item: -item[0]) if size)


def _size(change: LineChange) -> int:
    old, new = (asdict(each.counters if each else Counters()) for each in (change.old, change.new))
    return sum(abs(new[name] - old[name]) for name in old if not name.endswith("instructions"))
