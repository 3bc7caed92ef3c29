"""What a run did, line by line."""

from collections import Counter, defaultdict

from ptxscope.emulator.checking import Outcome
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.ptx.model import Instruction
from ptxscope.results import LineWork, Work


def place_of(kernel: Kernel, instruction: Instruction | None) -> Place | None:
    places = kernel.build.sources.places(kernel.build.where(instruction)) if instruction else []
    return places[0] if places else None


def work_of(kernel: Kernel, outcome: Outcome, shape: dict[str, int | float]) -> Work:
    """A byte that several lines touch is distinct on the first of them."""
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
