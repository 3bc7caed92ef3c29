"""The search from a job's launches, until it finds a failure or its budget is spent."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator

from ptxscope.emulator.lowering.emitter import LoweringMode
from ptxscope.options import RunOptions
from ptxscope.outputs import values
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.execution import execute
from ptxscope.outputs.jobs import Job
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.search.explanations import Discoveries, Explainer
from ptxscope.outputs.search.goals import Goals
from ptxscope.outputs.search.probe_order import Chooser
from ptxscope.outputs.search.probes import STEPS, Found, Prober, ProbeRun
from ptxscope.outputs.search.starts import Start, starts_of
from ptxscope.support.words import show_shape

_MOST_OTHER_SHAPES = 16
_MOST_SHARES = 4  # a kernel's launches share its inputs and steps, but each gets a quarter at least


def search(
    job: Job, agreed: Collection[Label], goals: Goals, options: RunOptions, kind: type[Prober]
) -> list[Observation]:
    """Searches from the cases whose labels are in `agreed`."""
    starts = [each for each in starts_of(job, agreed) if kind.can_start(each.checks)]
    shares = min(len(starts), _MOST_SHARES)
    seen, discoveries = list[Observation](), Discoveries()
    discoveries.launched += (each.label.shape for each in job.known if each.agrees)
    for start in starts:
        inputs, steps = -(-options.search // shares), STEPS // shares
        prober = kind(goals, options.seed, inputs, options.max_memory, steps, options.device)
        seen += _from(start, prober, discoveries)
        if discoveries.failure:
            seen.append(_described(discoveries.failure, start))
            break
    if starts:
        seen += _beside(discoveries, goals, job)
    if agreed and not (discoveries.has_resized or discoveries.failure or job.is_alone):
        seen += _of_kept_sizes(job, goals, options)
    return seen


def _of_kept_sizes(job: Job, goals: Goals, options: RunOptions) -> Iterator[Observation]:
    """Gives a gap for each changed comparison that went one way, and edited loop that ran once.

    With no other size to try, only the launches themselves can show more.
    """
    mode = LoweringMode(observes=True)
    for case in itertools.islice(job.other_shapes(), _MOST_OTHER_SHAPES):
        if not (goals.unturned or goals.unrepeated):
            return
        done = execute(*case.old, options.seed, emulator.budget(options), variant=mode)
        goals.note("old", case.old.kernel, done)
    for place in sorted(goals.unturned):
        at = goals.blame.fields(place, "old")
        message = (
            f"the edit changes a test at {at['file']}:{place.line} (old) that went only one way"
        )
        yield missing("never-ran", message, "add a launch that takes the other way", **at)
    for place in goals.unrepeated:
        at = goals.blame.fields(place, "old")
        message = f"the edit at {at['file']}:{place.line} (old) is in a loop that never ran twice"
        yield missing("never-ran", message, "add a launch that is large enough for that", **at)


def _from(start: Start, prober: Prober, discoveries: Discoveries) -> Iterator[Observation]:
    chooser = Chooser(start, prober)
    discoveries.launched += chooser.start.listed
    explainer = Explainer(chooser.start, chooser.base, prober, discoveries)
    for probe in chooser.probes():
        if prober.is_spent or discoveries.failure:
            break
        if explainer.is_ruled_out(probe) or not prober.can_tell_apart(probe.sides):
            continue
        result = prober.search(probe)
        chooser.learn(result)
        explainer.explain(result)
        if result.found == Found.SAME:
            yield Observation(label=Label(is_searched=True), device=CPU, values="same")
        elif result.found == Found.UNFINISHED and result.seen and not probe.demand:
            discoveries.unfinished = discoveries.unfinished or result.seen
    explainer.demand_ties(chooser.tied)
    discoveries.has_judged_32_bits |= chooser.has_judged_32_bits
    discoveries.has_resized |= chooser.has_resized


def _described(failure: ProbeRun, start: Start) -> Observation:
    """Judges a failure again, since shrinking has changed its words."""
    seen, probe = failure.seen, failure.probe
    assert seen and seen.pair
    label = dataclasses.replace(
        start.label, shape=probe.shape, is_searched=True, words=probe.words, is_affected=True
    )
    again = values.observe(dataclasses.replace(seen.pair, label=label))
    return dataclasses.replace(again, reference=seen.reference, reason=again.reason or seen.reason)


def _beside(discoveries: Discoveries, goals: Goals, job: Job) -> Iterator[Observation]:
    where, notes = "" if job.origin == "file" else " in a launch file", []
    if discoveries.failure and job.launches:
        notes.append(f"if that input cannot occur, {discoveries.remedy}{where}")
    elif discoveries.failure:
        notes.append(
            "the search made that input; if it cannot occur, `--search 0` keeps to the command's"
        )
    doubtful = discoveries.doubtful | _unsettled(discoveries)
    # A failure settles that the change is wrong, so whether a demand is a bug can wait.
    for demand, remedy in discoveries.stricter.items():
        if not (discoveries.failure and demand in doubtful):
            note = f"it now needs {demand}; if that is meant, {remedy}{where}"
            yield Observation(demand=demand, notes=(note,))
    for demand, remedy in () if discoveries.failure else doubtful.items():
        message = f"it now needs {demand}, and nothing shows that callers keep to that"
        yield missing("doubtful-demand", message, remedy)
    if fixed := discoveries.fixed:
        at = " with ".join(filter(None, [show_shape(fixed.probe.shape), fixed.probe.words]))
        notes.append(f"the change fixes a failure at {at}: {fixed.mended}")
    if discoveries.unfinished:
        yield discoveries.unfinished
    if goals.narrows_an_offset and not (discoveries.has_judged_32_bits or discoveries.failure):
        message = (
            "an offset may now have 32 bits, and no input of over 2^31 elements could be tried"
        )
        remedy = f"if none can occur, `require` smaller sizes{where}, or waive it in `check`"
        lack = missing("doubtful-demand", message, remedy)
        yield dataclasses.replace(lack, demand="fewer than 2^31 elements")
    yield Observation(notes=tuple(notes))


def _unsettled(discoveries: Discoveries) -> dict[str, str]:
    """Returns the demands on sizes that no larger launch has settled, each with a remedy.

    A larger launch that agrees shows that the host fits its tile or grid to the size.
    """
    demands = [(f"{name} <= {most}", name, most) for name, most in discoveries.ceilings]
    demands += ((f"a grid that follows {name}", name, most) for name, most in discoveries.grids)
    shapes = discoveries.launched
    fitted = {name for _, name, most in demands if any(e.get(name, 0) > most for e in shapes)}
    return {
        demand: f"add a test with a larger {name}"
        for demand, name, _ in demands
        if name not in fitted
    }
