"""Two forecasts to a verdict, with one sentence on why."""

import math
import re
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ptxscope.hardware.architectures import WARP_SIZE
from ptxscope.results import Estimate, EstimateVerdict, Forecast, Traffic
from ptxscope.speed.machine import MachineStep

# The model's error in a ratio of two times, as measured on real timings; see docs/evaluation.md.
MARGIN = 1.2
_STANDARD_ERRORS = 2  # of the sampling, which widen the margin
_NOTABLE = 1.2  # a change in a count that is worth naming as a cause
_LEAST_CHANGE = 1.05  # in a part
_WORK = {
    "issue": "instructions",
    "FP32": "FP32 and multiply instructions",
    "integer multiply": "integer products",
    "FP64": "FP64 instructions",
    "integer": "integer instructions",
    "special functions": "special-function and conversion instructions",
    "tensor cores": "tensor-core work",
    "load-store": "load-store work",
    "constant cache": "constant-cache work",
    "L2": "L2 traffic",
    "DRAM": "DRAM traffic",
    "atomics": "atomics at one address",
    "latency": "waiting",
    "block dispatch": "blocks to start",
}


class Estimated(NamedTuple):
    """One side's forecast, with the counts that may explain it."""

    forecast: Forecast
    traffic: Traffic
    listing: Sequence[MachineStep]

    def runs(self, pattern: str) -> float:
        """How many times warps ran the machine instructions that match `pattern`."""
        return sum(each.warps for each in self.listing if re.match(pattern, each.sass.opcode))

    @property
    def serialises_products(self) -> bool:
        return 0 < self.runs(r"\wGMMA") <= self.runs(r"WARPGROUP\.DEPBAR")

    @property
    def overlaps_products(self) -> bool:
        return self.runs(r"\wGMMA") > self.runs(r"WARPGROUP\.DEPBAR")

    @property
    def busy_multiprocessors(self) -> int:
        blocks = math.prod(self.traffic.grid)
        return min(blocks, round(blocks / self.forecast.waves / self.forecast.resident_blocks))

    @property
    def resident_warps(self) -> int:
        """The warps on the busiest multiprocessor."""
        blocks = math.ceil(self.forecast.resident_blocks * min(self.forecast.waves, 1))
        return blocks * math.ceil(math.prod(self.traffic.block) / WARP_SIZE)


class _Count(NamedTuple):
    """A count that may explain a change in time."""

    words: str
    value: Callable[[Estimated], float]
    waste: Callable[[Estimated], float]  # it must change too: a wider access takes more sectors
    sign: int = 1  # -1 if more is faster


def _total(name: str) -> Callable[[Estimated], float]:
    return lambda side: side.traffic.counters.totals.get(name, 0)


def _wavefronts_per_request(side: Estimated) -> float:
    return side.traffic.counters.wavefronts / max(side.traffic.counters.shared_requests, 1)


_resident = attrgetter("resident_warps")
_SECTORS = _Count(
    "a global request now takes {} sectors",
    _total("sectors_per_request"),
    _total("sectors_per_ideal"),
)
_WAVEFRONTS = _Count(
    "a shared request now takes {} wavefronts",
    _wavefronts_per_request,
    _total("wavefronts_per_ideal"),
)
_LANES = _Count("{} lanes are now active", _total("active_lanes"), _total("active_lanes"), -1)
_WARPS = _Count("an SM now holds {} warps", _resident, _resident, -1)
_busy = attrgetter("busy_multiprocessors")
_BUSY = _Count("{} SMs now have a block", _busy, _busy, -1)
_COPIES = "LDGSTS|UTMALDG|UBLKCP"
_OF_LOADS = ("latency", "load-store", "issue")  # the parts that such copies relieve
_COUNTS = {
    "block dispatch": (),
    "atomics": (),
    "load-store": (_BUSY, _WAVEFRONTS, _SECTORS, _LANES),
    "L2": (_SECTORS,),
    "DRAM": (_SECTORS,),
    "latency": (_BUSY, _WARPS, _LANES),
}


def judge(old: Forecast, new: Forecast) -> EstimateVerdict:
    if _is_all_launch(old, new):
        return "unclear"
    sampling = math.hypot(old.sampling_error_pct, new.sampling_error_pct) / 100
    margin = math.hypot(math.log(MARGIN), _STANDARD_ERRORS * sampling)
    change = math.log(new.time_us / old.time_us)
    if abs(change) < margin:
        return "unclear"
    return "likely_slower" if change > 0 else "likely_faster"


def estimate(old: Estimated, new: Estimated, device: str) -> Estimate:
    before, after = old.forecast, new.forecast
    verdict = judge(before, after)
    return Estimate(
        verdict=verdict,
        device=device,
        shape=old.traffic.shape,
        delta_pct=100 * (after.time_us / before.time_us - 1),
        old_us=before.time_us,
        new_us=after.time_us,
        limit=after.limit,
        old_limit=before.limit,
        reason=_why_unclear(old, new) if verdict == "unclear" else _cause(old, new),
        old=before,
        new=after,
    )


def _is_all_launch(old: Forecast, new: Forecast) -> bool:
    """Whether launch overhead limits both sides, so that the work is too small to judge by."""
    return old.limit == new.limit == "launch"


def _why_unclear(old: Estimated, new: Estimated) -> str:
    if _is_all_launch(old.forecast, new.forecast):
        remedy = (
            "run a larger case" if new.traffic.launch == "recorded" else "add a larger `time` shape"
        )
        return f"the launch takes longer than the work; {remedy}"
    return "the change is within the model's error"


def _cause(old: Estimated, new: Estimated) -> str:
    """Explains a change in time by the part that moved most in the same direction."""
    before, after = old.forecast.parts_us, new.forecast.parts_us
    sign = 1 if new.forecast.time_us > old.forecast.time_us else -1
    # Squares, since a part that was far below the largest mattered little.
    part = max(_WORK, key=lambda n: sign * (after.get(n, 0) ** 2 - before.get(n, 0) ** 2))
    slower, faster = (new, old)[::sign]
    if part in _OF_LOADS and faster.runs(_COPIES) and not slower.runs(_COPIES):
        return f"its loads are {'no longer' if sign > 0 else 'now'} asynchronous"
    if part == "latency" and slower.serialises_products and faster.overlaps_products:
        return f"it {'now' if sign > 0 else 'no longer'} waits for its `wgmma`s one by one"
    for count in _COUNTS.get(part, (_BUSY, _LANES)):
        was, now = count.value(old), count.value(new)
        changes = [(was, now), (count.waste(old), count.waste(new))]
        if all(a and b and (b / a) ** (sign * count.sign) >= _NOTABLE for a, b in changes):
            words = count.words.format(f"{now:.3g}")
            return f"{words}, {'up' if now > was else 'down'} from {was:.3g}"
    if bool(before.get(part)) != bool(after.get(part)):
        return f"it {'now has' if sign > 0 else 'no longer has'} {_WORK[part]}"
    ratio = after[part] / before[part] if part in after else 1
    if ratio**sign < _LEAST_CHANGE:
        return f"its work is much the same, but overlaps {'less' if sign > 0 else 'more'}"
    if ratio >= 2:
        decimals = 1 if ratio < 10 else 0
        return f"it has {ratio:,.{decimals}f} times the {_WORK[part]}"
    return f"its {_WORK[part]} {'rose' if ratio > 1 else 'fell'} by {abs(ratio - 1):.0%}"
