"""Times or estimates each kind of launch of a benchmark, and weights them by their counts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.errors import PtxscopeError
from ptxscope.gpu.discovery import Survey
from ptxscope.hardware import descriptions
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.options import Options
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.engines import emulator, gpu
from ptxscope.outputs.jobs import Job
from ptxscope.outputs.labels import Label
from ptxscope.recording.bench import comparison, unknowns
from ptxscope.recording.bench.comparison import Pair, recorder_of
from ptxscope.recording.bench.recorder import MOST_KINDS
from ptxscope.recording.capture import Recorded
from ptxscope.recording.runs import Launched, Runs
from ptxscope.results import BenchKernel, Benchmark, BenchSide, Estimate, Side, Speed, Traffic
from ptxscope.review.code import Code
from ptxscope.review.estimates import Estimated, estimated
from ptxscope.review.signals import Signals
from ptxscope.review.subjects import Subject
from ptxscope.speed import model
from ptxscope.speed.counters import traffic_of
from ptxscope.speed.demand import Demand
from ptxscope.speed.sampling import sample
from ptxscope.speed.statistics import agreement

_NEVER_ENDS = ("deadlock", "endless")


class Times(NamedTuple):
    """Each side's time for one launch of a kind. `us` is empty if it has no time."""

    us: Mapping[Side, float] = {}
    doubt: str | None = None


class Measured(NamedTuple):
    speed: tuple[Speed, ...]
    estimated: Estimated


def measure(
    ran: Mapping[Subject, Signals], codes: Mapping[Subject, Code], survey: Survey, options: Options
) -> tuple[dict[Subject, Measured], tuple[Benchmark, ...]]:
    """Times or estimates each kernel that a benchmark launches."""
    groups: dict[Runs, dict[Subject, Launched]] = {}
    for subject in ran:
        if subject.benched:
            groups.setdefault(subject.benched.runs, {})[subject] = subject.benched
    measured, benchmarks = {}, []
    for runs, group in groups.items():
        kernels = {e: _Kernel(own, ran[e], options) for e, own in group.items()}
        timed = gpu.observe([each.request() for each in kernels.values()], survey, options)
        speeds = [speed for each in timed for _, speed in each.speeds if speed.old]
        real = speeds[0].gpu if speeds else None
        chosen = descriptions.chosen(options.device, [real] if real else [])
        device = chosen[0] if chosen else descriptions.nearest(runs.new.run.arch)
        rows = []
        for (subject, kernel), own in zip(kernels.items(), timed, strict=True):
            speed = tuple(kernel.speeds(own.speeds, codes[subject])) or ran[subject].speed
            estimates, times = kernel.estimate(speed, device)
            measured[subject] = Measured(speed, estimates)
            times = kernel.timed(own.speeds, real) if real else times
            rows.append(row(subject.kernel.name, kernel.launched, times))
        benchmarks.append(total(runs, rows, real or device.name, is_measured=bool(real)))
    return measured, tuple(benchmarks)


class _Kernel:
    def __init__(self, launched: Launched, ran: Signals, options: Options) -> None:
        self.launched, self.ran, self.options = launched, ran, options
        # The largest gives the counters that are shown.
        pairs = sorted(comparison.pairs_of(launched), key=lambda each: -_first(each).nbytes)
        self.pairs = {_case(each): each for each in pairs}

    def request(self) -> gpu.Request:
        faults = (each for run in self.launched.summaries.values() for each in run.faults)
        hang = next((each for each in faults if each.kind in _NEVER_ENDS), None)
        cases = list(self.pairs) if self.options.speed.timing else []
        return gpu.Request(
            self.ran.job, {}, cases, f"it does not end: {hang.message}" if hang else None
        )

    def speeds(self, timed: Sequence[tuple[Case, Speed]], code: Code) -> Iterator[Speed]:
        for case, speed in timed:
            if (pair := self.pairs[case]).match:
                if counts := code.compared.get((case.old.kernel, case.new.kernel)):
                    speed = replace(speed, delta=counts.delta)
                    speed = replace(speed, agreement=agreement.sentence(speed))
                doubt, _ = doubt_on(pair, self.launched.runs) if speed.old else (None, False)
                yield replace(speed, reason="; ".join(filter(None, (speed.reason, doubt))) or None)

    def timed(self, timed: Sequence[tuple[Case, Speed]], name: str) -> list[tuple[Pair, Times]]:
        found = dict.fromkeys(self.pairs, Times(doubt=f"it was not timed on {name}"))
        for case, speed in reversed(timed):
            pair = self.pairs[case]
            if speed.gpu == name and speed.old and speed.new and speed.verdict != "invalid":
                new = speed.old if pair.is_unchanged else speed.new
                us: dict[Side, float] = {"old": speed.old.median_us, "new": new.median_us}
                found[case] = Times(us, doubt_on(pair, self.launched.runs)[0])
            elif speed.gpu in (name, None):
                found[case] = Times(doubt=speed.reason)
        return [(self.pairs[case], times) for case, times in found.items()]

    def estimate(
        self, speed: tuple[Speed, ...], device: DeviceDescription
    ) -> tuple[Estimated, list[tuple[Pair, Times]]]:
        whole, times = Estimated(), []
        for case, pair in self.pairs.items():
            if not self.options.speed.estimate:
                times.append((pair, Times(doubt="--no-estimate leaves it with no time")))
            elif pair.match and not pair.is_unchanged:
                job = Job(case.old.kernel, case.new.kernel, [case], "recorded")
                own = estimated(self.ran._replace(job=job, speed=speed), False, self.options)
                doubt, is_void = doubt_on(pair, self.launched.runs)
                own = own._replace(
                    estimates=tuple(_doubted(e, doubt, is_void) for e in own.estimates)
                )
                whole = _joined(whole, Estimated(own.estimates) if is_void else own)
                times.append((pair, _times_of(own.estimates[0], doubt)))
            else:
                times.append((pair, alone(pair, self.launched.runs, device, self.options)[0]))
        return whole, times


def _first(pair: Pair) -> Recorded:
    return pair.launch(next(iter(pair.kinds)))


def _case(pair: Pair) -> Case:
    """A launch with no partner is timed against itself."""
    if pair.match:
        return comparison.case_of(pair.match)
    launch = _first(pair)
    side = Runnable(launch.kernel, launch.plan)
    return Case(side, side, "time", Label(launch.plan.shape, launch.caller))


def doubt_on(pair: Pair, runs: Runs) -> tuple[str | None, bool]:
    """What its time rests on that is not known, and whether that leaves it with no meaning."""
    steering = (recorder_of(runs.sides[side]).steering(kind) for side, kind in pair.kinds.items())
    found = min(filter(None, steering), key=lambda each: each[1] != "unknown", default=None)
    if not found:
        return None, False
    return f"its time depends on {unknowns.in_words(*found)}", found[1] == "unknown"


def alone(
    pair: Pair, runs: Runs, device: DeviceDescription, options: Options
) -> tuple[Times, Traffic | None]:
    """Estimates a launch that is on one side only, or the same on both."""
    doubt, is_void = doubt_on(pair, runs)
    if is_void:
        return Times(doubt=doubt), None
    launch, running = _first(pair), options.running
    traffic = None
    try:
        found = sample(launch.kernel, launch.plan, running.seed, emulator.budget(running))
        traffic = traffic_of(found, "recorded")
        forecast = model.forecast(Demand(found, device))
    except PtxscopeError as error:
        return Times(doubt=str(error)), traffic
    return Times(dict.fromkeys(pair.kinds, forecast.time_us), doubt), traffic


def _doubted(estimate: Estimate, doubt: str | None, is_void: bool) -> Estimate:
    if not doubt:
        return estimate
    if is_void:
        return Estimate(
            verdict="unclear", device=estimate.device, shape=estimate.shape, reason=doubt
        )
    return replace(estimate, reason=f"{estimate.reason}; but {doubt}")


def _times_of(estimate: Estimate, doubt: str | None) -> Times:
    if estimate.old_us is None or estimate.new_us is None:
        return Times(doubt=estimate.reason)
    return Times({"old": estimate.old_us, "new": estimate.new_us}, doubt)


def _joined(first: Estimated, second: Estimated) -> Estimated:
    known = {each.rule for each in first.findings}
    return Estimated(
        (*first.estimates, *second.estimates),
        first.traffic or second.traffic,
        (*first.findings, *(each for each in second.findings if each.rule not in known)),
    )


def row(name: str, launched: Launched, times: Sequence[tuple[Pair, Times]]) -> BenchKernel:
    sides: dict[Side, BenchSide] = {}
    doubts = [own.doubt for _, own in times if own.doubt]
    for side, recording in launched.runs.sides.items():
        recorder, family = recorder_of(recording), launched.families.get(side)
        known = [(p.kinds[side].count, t.us[side]) for p, t in times if side in p.kinds and t.us]
        launches = recorder.count(family)
        sides[side] = BenchSide(
            launches=launches,
            left_out=launches - sum(count for count, _ in known),
            total_us=sum(count * us for count, us in known),
        )
        if family and recorder.left_out[family]:
            doubts.append(f"only its first {MOST_KINDS} kinds of launch are checked and timed")
    old, new = sides.get("old"), sides["new"]
    return BenchKernel(
        name=name, old=old, new=new, delta_pct=_change(old, new), doubts=(*dict.fromkeys(doubts),)
    )


def _change(old: BenchSide | None, new: BenchSide) -> float | None:
    if not (old and old.total_us and old.left_out == new.left_out):
        return None
    return 100 * (new.total_us / old.total_us - 1)


def total(runs: Runs, rows: Sequence[BenchKernel], device: str, is_measured: bool) -> Benchmark:
    def added(sides: Sequence[BenchSide]) -> BenchSide:
        return BenchSide(
            launches=sum(each.launches for each in sides),
            left_out=sum(each.left_out for each in sides),
            total_us=sum(each.total_us for each in sides),
        )

    old = added([each.old for each in rows if each.old]) if runs.old else None
    new = added([each.new for each in rows])
    is_even = all(each.old and each.old.left_out == each.new.left_out for each in rows)
    return Benchmark(
        arch=runs.new.run.arch,
        basis="measured" if is_measured else "estimated",
        device=device,
        kernels=tuple(sorted(rows, key=lambda each: -each.new.total_us)),
        old=old,
        new=new,
        delta_pct=_change(old, new) if is_even else None,
        notes=tuple(dict.fromkeys(_notes(runs))),
    )


def _notes(runs: Runs) -> Iterator[str]:
    for recording in runs.sides.values():
        recorder, ending = recorder_of(recording), recording.run.ending
        yield from recorder.notes
        if recorder.skipped and not ending.is_success:
            yield (
                f"the benchmark {ending} after launches were skipped, as its own check would; "
                "any later launches are missing here"
            )
