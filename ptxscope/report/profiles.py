"""What Nsight Compute measured, beside what we counted."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from ptxscope.report.document import Bar, Bars, Block, Cell, Note, Span, Table
from ptxscope.report.traffic import amount
from ptxscope.results import KernelDiff, Profile, Profiles, Traffic
from ptxscope.speed.profiles.ratios import RATIOS, with_ratios
from ptxscope.support.words import plural

_RATIO_ROWS = {
    "sectors_per_load": "sectors per global load",
    "sectors_per_store": "sectors per global store",
    "sectors_per_ideal": "sectors over the ideal",
    "wavefronts_per_load": "wavefronts per shared load",
    "wavefronts_per_store": "wavefronts per shared store",
    "wavefronts_per_ideal": "wavefronts over the ideal",
    "active_lanes": "active lanes",
}
_STALL_TITLES = {
    "cycles": "stall cycles per instruction",
    "percent": "stalls, % of a warp's time",
}
_MOST_STALLS = 5
_LEAST_STALL = 0.05  # less would be shown as 0.0
_MORE = "`ncu --set full`, exported with `--page raw`, gives them"


def verdict_line(profiles: Profiles) -> tuple[str, str]:
    """Returns the profile row's word, and the sentence beside it."""
    sides = _sides(profiles)
    if not sides:
        return "not found", "neither export has this kernel"
    times = " -> ".join("?" if p.time_us is None else f"{p.time_us:,.1f}" for p in sides.values())
    gpus = ", then ".join(dict.fromkeys(each.gpu for each in sides.values() if each.gpu))
    text = f"{times} µs" if any(each.time_us for each in sides.values()) else "counters"
    text += f" on {gpus}, by Nsight Compute" if gpus else ", by Nsight Compute"
    return "measured", text if len(sides) == 2 else f"{text}; the {next(iter(sides))} side alone"


def of_diff(entry: KernelDiff, everything: bool) -> Iterator[Block]:
    if not (entry.profiles and (sides := _sides(entry.profiles))):
        return
    counted = {name: own for name in sides if (own := getattr(entry.traffic, name, None))}
    columns = {f"measured {name}": each.counters for name, each in sides.items()}
    columns |= {f"counted {name}": _comparable(each, sides[name]) for name, each in counted.items()}
    rows: list[list[Cell]] = [
        [label, *(amount(each.get(name)) for each in columns.values())]
        for name, label in _rows([each.counters for each in sides.values()], everything).items()
    ]
    for of in ("grid", "block"):
        sizes = [_size(getattr(each, of)) for each in (*sides.values(), *counted.values())]
        if set(sizes) != {"-"}:
            rows.append([of, *sizes])
    if rows:
        yield Table(rows, ["", *columns])
    for remark in _remarks(sides):
        yield Note(Span(remark, "quiet"))
    if bars := _stall_bars(entry.profiles, everything):
        yield bars


def _sides(profiles: Profiles) -> dict[str, Profile]:
    return {name: side for name in ("old", "new") if (side := getattr(profiles, name))}


def _comparable(traffic: Traffic, profile: Profile) -> dict[str, float]:
    """Returns the counts to set beside a profile: only ratios, if its grid is another."""
    counts = with_ratios(structs.asdict(traffic.counters) | traffic.counters.totals)
    is_alike = (traffic.grid, traffic.block) == (profile.grid, profile.block)
    return {name: value for name, value in counts.items() if is_alike or name in _RATIO_ROWS}


def _rows(measured: list[dict[str, float]], everything: bool) -> dict[str, str]:
    """The ratios, and then the totals that no ratio stands for."""
    names = dict.fromkeys(name for each in measured for name, value in each.items() if value)
    ratios = {name: label for name, label in _RATIO_ROWS.items() if name in names}
    covered = set() if everything else {part for name in ratios for part in RATIOS.get(name, ())}
    totals = (name for name in names if name not in ratios and name not in covered)
    return ratios | {name: name.replace("_", " ").replace("dram", "DRAM") for name in totals}


def _size(axes: tuple[int, ...] | None) -> str:
    return "x".join(map(str, axes)).removesuffix("x1").removesuffix("x1") if axes else "-"


def _remarks(sides: Mapping[str, Profile]) -> Iterator[str]:
    for name, each in sides.items():
        if each.launches > 1 or each.other_launches:
            others = each.other_launches
            rest = f", leaving out {others:,} of other sizes" if others else ""
            yield f"{name}: from {plural(each.launches, 'launch')} in {each.file}{rest}"
    lacking = {
        "memory counters": not any(RATIOS.keys() & each.counters for each in sides.values()),
        "stall reasons": not all(each.stalls for each in sides.values()),
    }
    if missing := " or ".join(what for what, is_lacking in lacking.items() if is_lacking):
        yield f"no {missing} to compare; {_MORE}"


def _stall_bars(profiles: Profiles, everything: bool) -> Bars | None:
    """Returns the bars of stall reasons, the largest change first."""
    old, new = profiles.old, profiles.new
    if not (old and new and old.stall_unit and old.stall_unit == new.stall_unit):
        return None
    bars = [
        Bar(reason.replace("_", " "), before, new.stalls[reason])
        for reason, before in old.stalls.items()
        if reason in new.stalls and max(before, new.stalls[reason]) >= _LEAST_STALL
    ]
    bars.sort(key=lambda bar: (-abs(bar.new - bar.old), -bar.new))
    shown = bars if everything else bars[:_MOST_STALLS]
    return Bars(_STALL_TITLES[old.stall_unit], shown) if shown else None
