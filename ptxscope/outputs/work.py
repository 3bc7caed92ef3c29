"""What a run did, line by line."""

from collections import Counter, defaultdict

import msgspec

from ptxscope.compare.blame import Blame
from ptxscope.emulator.checking import CheckedRun
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place, Sources
from ptxscope.ptx.model import Instruction
from ptxscope.results import Executed, LineDelta, LineWork, Work


def place_of(kernel: Kernel, instruction: Instruction | None) -> Place | None:
    places = kernel.build.sources.places(kernel.build.where(instruction)) if instruction else []
    return places[0] if places else None


def calls_of(kernel: Kernel, instruction: Instruction | None) -> tuple[Place, ...]:
    """Returns the user's calls through which an instruction was inlined, innermost first."""
    places = kernel.build.sources.places(kernel.build.where(instruction)) if instruction else []
    return tuple(dict.fromkeys(places))[1:]


def work_of(kernel: Kernel, outcome: CheckedRun, shape: dict[str, int | float]) -> Work:
    """Sums a run's counts by line.

    A byte that several lines touch is distinct on the first of them.
    """
    totals: dict[Place | None, Counter[str]] = defaultdict(Counter)
    flops: dict[Place | None, Counter[str]] = defaultdict(Counter)
    places: dict[object, Place | None] = {}
    for each in outcome.counts():
        key = each.instruction.location or each.instruction.line
        if key not in places:
            places[key] = place_of(kernel, each.instruction)
        own = totals[places[key]]
        own["instructions"] += each.executed
        own["bytes_requested"] += each.bytes_requested
        own["bytes_distinct"] += each.bytes_distinct
        if each.flops:
            flops[places[key]][each.flops_type] += each.flops
    lines = tuple(
        LineWork(
            file=place and kernel.build.sources.short_name(place.path),
            line=place and place.line,
            flops=dict(flops[place]),
            **totals[place],
        )
        for place in sorted(totals, key=lambda place: place or ("", 0))
    )
    return Work(
        shape=shape,
        instructions=sum(line.instructions for line in lines),
        flops=dict(sum(flops.values(), Counter())),
        bytes_requested=sum(line.bytes_requested for line in lines),
        bytes_distinct=sum(line.bytes_distinct for line in lines),
        lines=lines,
    )


def executed(old: Work, new: Work, blame: Blame) -> Executed:
    lines: dict[tuple[Place, bool], Counter[str]] = defaultdict(Counter)
    for work, sources, sign in ((old, blame.old, -1), (new, blame.new, 1)):
        for line in work.lines:
            if not (place := _place(sources, line.file, line.line)):
                continue
            now = blame.forward(place) if sign < 0 else place
            lines[now or place, now is None].update(
                instructions=sign * line.instructions,
                flops=sign * sum(line.flops.values()),
                bytes_requested=sign * line.bytes_requested,
                bytes_distinct=sign * line.bytes_distinct,
            )
    deltas = (
        msgspec.convert({**blame.fields(place, "old" if is_gone else "new"), **counts}, LineDelta)
        for (place, is_gone), counts in lines.items()
        if any(counts.values())
    )
    return Executed(
        old=old, new=new, lines=tuple(sorted(deltas, key=lambda d: -abs(d.instructions)))
    )


def _place(sources: Sources, file: str | None, line: int | None) -> Place | None:
    path = next((each for each in sources.texts if sources.short_name(each) == file), file)
    return Place(path, line) if path and line else None
