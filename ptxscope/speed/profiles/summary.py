"""One profile for each kernel in an export."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median

from ptxscope.errors import PtxscopeError
from ptxscope.inputs import names
from ptxscope.results import Profile
from ptxscope.speed.profiles import exports, kernel_names, metrics
from ptxscope.speed.profiles.exports import ProfiledLaunch
from ptxscope.speed.profiles.numbers import Figures
from ptxscope.support.words import cut, first_few

_MOST_NAMES = 3
_LONGEST_NAME = 80
Size = tuple[int, ...] | None


class Export:
    """Read whole at once, so that a fault in it shows before any compiling."""

    def __init__(self, path: Path) -> None:
        launches = exports.read(path)
        figures = Figures(path, (each for launch in launches for each in launch.metrics.values()))
        by_kernel = defaultdict(list)
        for launch in launches:
            by_kernel[launch.kernel].append(launch)
        self._path = path
        self._profiles = {name: _profile(path, own, figures) for name, own in by_kernel.items()}

    def of(self, symbols: Sequence[str]) -> dict[str, Profile]:
        """The profiles of these symbols.

        Raises if it has none, as the file is then the wrong one.
        """
        matched = kernel_names.matches(symbols, self._profiles)
        if symbols and not matched:
            raise PtxscopeError(
                f"{self._path}: has {_listed(self._profiles)}, but not {_listed(symbols)}; "
                "give the old side's export first; if the names differ only in spelling, export "
                "with `--print-kernel-base mangled`"
            )
        return {symbol: self._profiles[name] for symbol, name in matched.items()}


def _listed(symbols: Iterable[str]) -> str:
    shown = dict.fromkeys(f"`{cut(names.name(each), _LONGEST_NAME)}`" for each in symbols)
    return first_few(list(shown), _MOST_NAMES)


def _profile(path: Path, launches: Sequence[ProfiledLaunch], figures: Figures) -> Profile:
    """Summarises the launches with the most threads. Smaller ones are mostly warm-ups."""
    by_size: dict[tuple[Size, Size], list[ProfiledLaunch]] = defaultdict(list)
    for launch in launches:
        grid, block = (metrics.size(launch, figures, of) for of in ("grid", "block"))
        by_size[grid, block].append(launch)
    grid, block = max(by_size, key=lambda sizes: math.prod(n for size in sizes for n in size or ()))
    chosen = by_size[grid, block]
    count = sum(each.invocations for each in chosen)
    times = [time for each in chosen if (time := metrics.time_us(each, figures)) is not None]
    stalls = [metrics.stalls(each, figures) for each in chosen]
    stall_unit = next((unit for _, unit in stalls if unit), None)
    return Profile(
        file=str(path),
        kernel=chosen[0].kernel,
        gpu=metrics.gpu(chosen[0]),
        grid=grid,
        block=block,
        launches=count,
        other_launches=sum(each.invocations for each in launches) - count,
        time_us=median(times) if times else None,
        counters=_medians([metrics.counters(each, figures) for each in chosen]),
        stalls=_medians([values for values, unit in stalls if unit == stall_unit]),
        stall_unit=stall_unit,
    )


def _medians(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: round(median(each[key] for each in tables if key in each), 2) for key in keys}
