"""Counts by source line, in Nsight Compute's terms, of the instructions that ptxas left."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ptxscope.compare.blame import located
from ptxscope.emulator.traffic import Counted, merged
from ptxscope.hardware.architectures import WARP_SIZE
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.outputs.work import place_of
from ptxscope.results import Counters, LineCounters, Origin, Traffic
from ptxscope.speed import machine
from ptxscope.speed.machine import WORD_BYTES, MachineStep, SpaceAccess
from ptxscope.speed.patterns import pattern_of
from ptxscope.speed.ptx_lines import PtxLine, Requests, ptx_lines
from ptxscope.speed.sampling import Sample

Totals = defaultdict[str, float]


def traffic_of(sample: Sample, origin: Origin) -> Traffic:
    counters, lines = _by_line(sample.kernel, sample.lines, sample.listing)
    return Traffic(
        shape=sample.plan.shape,
        launch=origin,
        grid=sample.plan.grid,
        block=sample.plan.block,
        sampled_blocks=len(sample.blocks) * sample.cluster_blocks,
        basis="sass" if sample.has_line_table else "ptx",
        counters=counters,
        lines=lines,
    )


def by_line(
    kernel: Kernel, launches: Sequence[Counted]
) -> tuple[Counters, tuple[LineCounters, ...]]:
    """Totals and per-line counters, for launches that were run whole."""
    lines = ptx_lines(merged(launches))
    return _by_line(kernel, lines, machine.steps_of(kernel, lines))


def _by_line(
    kernel: Kernel, lines: Mapping[int, PtxLine], steps: Sequence[MachineStep]
) -> tuple[Counters, tuple[LineCounters, ...]]:
    totals: dict[Place | None, Totals] = defaultdict(lambda: defaultdict(float))
    worst: dict[tuple[Place | None, str], Requests] = {}  # by line and space
    most_waste: dict[tuple[Place | None, str], float] = defaultdict(float)
    for line, warps, accesses in _executed(lines, steps):
        place = place_of(kernel, line.instruction if line else None)
        own = totals[place]
        own["warp_instructions"] += warps
        lanes = line.threads / line.warps if line and line.warps else WARP_SIZE
        own["thread_instructions"] += warps * min(lanes, WARP_SIZE)
        for access in accesses:
            assert line  # an access is known only from its PTX
            _add(own, access, line)
            key = place, access.space
            if _waste(access) > most_waste[key]:
                most_waste[key], worst[key] = _waste(access), line.spaces[access.space]

    def pattern(place: Place | None, space: str) -> str | None:
        return pattern_of(worst[place, space]) if (place, space) in worst else None

    rows = tuple(
        LineCounters(
            **located(kernel.build.sources, place),
            counters=_rounded([totals[place]]),
            global_pattern=pattern(place, "global"),
            shared_pattern=pattern(place, "shared"),
        )
        for place in sorted(totals, key=lambda place: place or ("", 0))
    )
    return _rounded(totals.values()), rows


def _executed(
    lines: Mapping[int, PtxLine], steps: Sequence[MachineStep]
) -> Iterator[tuple[PtxLine | None, float, Iterable[SpaceAccess]]]:
    """Machine instructions where they are known, and else the PTX's own."""
    yield from ((each.ptx, each.warps, each.accesses) for each in steps if each.warps)
    for line in (each for each in lines.values() if each.warps):
        if bulk := list(machine.bulk_accesses(line)):
            yield line, 0, bulk
        if not steps:
            accesses = [
                machine.access_of(space, asked, asked.requests, WORD_BYTES)
                for space, asked in line.spaces.items()
                if asked.requests
            ]
            yield line, line.warps, accesses


def _add(totals: Totals, access: SpaceAccess, line: PtxLine) -> None:
    if access.is_bulk:
        if access.space == "global":
            totals["bulk_sectors"] += access.sectors
        else:
            totals["bulk_wavefronts"] += access.wavefronts
        return
    if line.name in ("atom", "red") or (line.name, access.space) == ("tensormap", "global"):
        totals["atomic_requests"] += access.requests
        totals["atomic_collisions"] += access.lanes - access.addresses
        return
    way = "store" if line.writes(access.space) else "load"
    if access.space == "global":
        totals[f"global_{way}_requests"] += access.requests
        totals[f"global_{way}_sectors"] += access.sectors
        totals["global_ideal_sectors"] += access.ideal_sectors
    elif access.space == "shared":
        totals[f"shared_{way}_requests"] += access.requests
        totals[f"shared_{way}_wavefronts"] += access.wavefronts
        totals["shared_ideal_wavefronts"] += access.ideal_wavefronts


def _waste(access: SpaceAccess) -> float:
    if access.space == "shared":
        return access.wavefronts - access.ideal_wavefronts
    return access.sectors - access.ideal_sectors if access.space == "global" else 0


def _rounded(tables: Iterable[Totals]) -> Counters:
    total: Totals = defaultdict(float)
    for table in tables:
        for name, count in table.items():
            total[name] += count
    if warps := total["warp_instructions"]:  # rounding the two apart could give over 32 lanes
        total["thread_instructions"] *= round(warps) / warps
    return Counters(**{name: round(count) for name, count in total.items()})
