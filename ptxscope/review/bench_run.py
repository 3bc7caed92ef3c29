"""`run --bench`: one side's benchmark, with each kernel's counters and estimate."""

from collections.abc import Sequence

from msgspec.structs import replace

from ptxscope.host import command_runs
from ptxscope.host.traffic import TrafficTally
from ptxscope.options import Options
from ptxscope.recording.bench import comparison, gpu
from ptxscope.recording.bench.recorder import BenchRecorder
from ptxscope.recording.commands import Recording
from ptxscope.recording.runs import Launched, Runs
from ptxscope.recording.store import Store
from ptxscope.results import Outcome, ProgramRun
from ptxscope.review import benchmarks, commands
from ptxscope.review.diff import survey_for
from ptxscope.support import scratch


def run(command: Sequence[str], options: Options, streams: command_runs.Streams) -> ProgramRun:
    """Raises Interrupted on Ctrl-C."""
    survey = survey_for(options)
    archs = commands.architectures(options, [] if options.device else survey.gpus)
    options = options.replace(arch=options.arch or archs[:1])
    with scratch.folder() as folder:
        with gpu.opened(survey, archs[0], options.running) as real:
            store = Store(folder, options.program.max_recorded)
            recorder = BenchRecorder(options, real, store, lambda _: True)
            result = recorder.amended(command_runs.run(command, options, streams, recorder))
        return _estimated(result, recorder, options)


def _estimated(result: ProgramRun, recorder: BenchRecorder, options: Options) -> ProgramRun:
    recording = Recording(recorder, result, frozenset(), (), "", {})
    runs, rows, counted = Runs(None, recording, lambda: recorder), [], {}
    device = command_runs.device_for(options)[0]
    for family in recorder.families:
        launched, tally, times = Launched(runs, None, family), TrafficTally(), []
        for pair in comparison.pairs_of(launched):
            own, traffic = benchmarks.alone(pair, runs, device, options)
            times.append((pair, own))
            tally.add_lines(traffic.lines if traffic else (), pair.kinds["new"].count)
        rows.append(benchmarks.row(family.kernel.name, launched, times))
        counted[id(recording.summary(family.kernel))] = tally.result()
    kernels = []
    for each in result.kernels:
        counters, lines = counted.get(id(each), (None, ()))
        # Which lines the other blocks would run is not known.
        kernels.append(replace(each, counters=counters, counted_lines=lines, lines=0, never_ran=()))
    return replace(
        result,
        outcome=_outcome(result, recorder),
        kernels=tuple(kernels),
        notes=tuple(each for each in result.notes if each not in recorder.notes),
        unchecked=recorder.unchecked,
        bench=benchmarks.total(runs, rows, device.name, is_measured=False),
    )


def _outcome(result: ProgramRun, recorder: BenchRecorder) -> Outcome:
    """A launch that was checked in part never passes, and may fail the program's own check."""
    if result.all_faults:
        return "failed"
    if recorder.skipped or result.all_not_run:
        return "unknown"
    return "unknown" if recorder.unchecked and result.outcome == "passed" else result.outcome
