"""Compares what two runs wrote. Every engine shares this."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ptxscope.launch.buffers import STRETCH, Array, Buffer
from ptxscope.launch.dtypes import is_float, numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.launch.side_run import SideRun
from ptxscope.outputs import orders, precision
from ptxscope.outputs.cases import RunPair
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import EXACT, Observation, SideFault, gap, missing
from ptxscope.outputs.precision import Judgement
from ptxscope.outputs.result_buffers import ResultBuffer, typical_size
from ptxscope.outputs.samples import Sampler, Samplers
from ptxscope.outputs.tolerance import Agreement
from ptxscope.results import FaultSide, Finding, Gap, Witness
from ptxscope.support.words import cut, plural, show_shape

_NEGLIGIBLE_ATOL = 1e-30


def observe(pair: RunPair) -> Observation:
    (old, new), label = pair.runs, pair.label
    at = f"{show_shape(shape)}: " if (shape := pair.plans[0].shape) else ""
    if old.fault or new.fault:
        side: FaultSide = "old" if not new.fault else "both" if old.fault else "new"
        run = new if new.fault else old
        place = {key: value for key, value in run.place.items() if key != "side"}
        given = f"with {label.words}, " if label.words else ""
        fault = SideFault(side, run.fault_kind, f"{given}{at}{run.fault}", place, run.fault)
        beside = _values_beside_fault(pair)
        seen = Observation(fault=fault, values=beside.values, witness=beside.witness)
    elif new.skipped or old.skipped:
        run = new if new.skipped else old
        seen = missing("not-run", str(run.skipped), run.remedy)
    else:
        seen = orders.observe(pair, _values)
    if seen.agrees:
        seen = dataclasses.replace(seen, gap=_dropped_output(pair) or _other_text(pair))
    lack = seen.gap and gap(seen.gap.kind, at + seen.gap.message, seen.gap.remedy)
    notes = (*new.notes, *_of_one_side(pair), *seen.notes)
    return dataclasses.replace(
        seen, label=label, device=pair.device, gap=lack, notes=notes, pair=pair
    )


def observe_alone(plan: Plan, run: SideRun, seed: int, label: Label) -> Observation:
    if run.fault or run.skipped:
        return observe(RunPair((plan, plan), (SideRun(), run), seed, label))
    reason = "the kernel is new; alone, it runs with no fault"
    return Observation(label=label, device=CPU, reason=reason, notes=tuple(run.notes))


def _values_beside_fault(pair: RunPair) -> Observation:
    """Compares the values of runs that faulted.

    A racy old side has no one result, so the new side agrees if it gives any that the old can.
    """
    old, new = pair.runs
    if not (old.is_complete and new.is_complete and pair.is_comparable):
        return Observation()
    first, news = _values(pair), iter(new.alternatives())
    for other in old.alternatives() if first.values == "differ" else ():
        runs = other, next(news, new)
        is_complete = all(each.is_complete for each in runs)
        if is_complete and (found := _values(dataclasses.replace(pair, runs=runs))).agrees:
            return found
    return first


def _values(pair: RunPair) -> Observation:
    written = _written(pair)
    inexact: dict[str, Agreement] = {}
    findings: tuple[Finding, ...] = ()
    for name, (before, after) in written.items():
        if before.values.dtype == after.values.dtype and np.array_equal(before.bits, after.bits):
            # A few sums may well agree by luck.
            if not pair.label.is_searched and precision.narrowed_accumulator(pair.case):
                findings += _judged(pair, before, after).findings
            continue
        agreement, reason, lost = _judged(pair, before, after)
        findings += lost
        if not agreement.wrong.any():
            inexact[name] = agreement
        elif any(each.read_clock for each in pair.runs):
            message = f"`{name}` differs, but the kernel reads a clock"
            return missing("no-result", message, 'if it holds times, set `compare = "none"`')
        else:
            witness = _witness(pair, before, after, agreement)
            return Observation(values="differ", reason=reason, witness=witness, findings=findings)
    if doubt := next(_doubts(pair, written, inexact), None):
        return missing("no-result", *doubt)
    loosest = max(inexact.values(), key=lambda each: each.largest_error, default=None)
    how = _how_near(loosest) if loosest else None
    for name, (before, _) in written.items():
        is_nan = np.isnan(before.doubles)
        if is_nan.any() and (count := int((is_nan & before.changed).sum())):
            how = f"{how or EXACT} ({count:,} of {is_nan.size:,} values in `{name}` are NaN)"
    error = loosest.largest_error if loosest else 0
    return Observation(values="same", reason=how, error=error, findings=findings)


def _judged(pair: RunPair, old: ResultBuffer, new: ResultBuffer) -> Judgement:
    old_run, new_run = pair.runs
    samplers = Samplers(
        _sampler(pair, old_run, old.spec),
        _sampler(pair, new_run, new.spec),
        old_run.noisy is not new_run.noisy and not old_run.is_exact,
        old_run.is_exact,
        lambda: _input_size(pair),
    )
    ignored, is_searched = _ignored(pair, old, new), pair.label.is_searched
    return precision.judge(old, new, ignored, samplers, is_searched, pair.case)


def _how_near(agreement: Agreement) -> str:
    text = f"off by at most {agreement.largest_error:.2g}"
    if agreement.is_noise:
        return f"{text}, within rounding noise"
    atol = f", atol {agreement.atol:.2g}" if agreement.atol > _NEGLIGIBLE_ATOL else ""
    return f"{text}, within rtol {agreement.rtol:g}{atol}"


def _ignored(pair: RunPair, old: ResultBuffer, new: ResultBuffer) -> Array:
    ignored, undefined = np.zeros(old.values.size, bool), pair.runs[0].undefined
    if old.spec.compare == "elements" and old.spec.name in undefined:
        ignored |= undefined[old.spec.name]
    if pair.label.is_searched:
        is_lost = pair.takes_masks & np.isneginf(old.doubles) & np.isnan(new.doubles)
        ignored |= old.is_not_finite & ~is_lost
        # Where the new side has a number in place of one of those, all the rest move along.
        if old.spec.compare == "sorted" and new.is_not_finite.sum() < old.is_not_finite.sum():
            ignored[:] = True
    return ignored


def _sampler(pair: RunPair, run: SideRun, buffer: Buffer) -> Sampler:
    def result(number: int) -> ResultBuffer | None:
        noisy = run.noisy(number)
        return _result(pair, noisy, buffer) if noisy else None

    return Sampler(result)


def _input_size(pair: RunPair) -> float:
    """Returns the least typical size among the float inputs, going by their first stretches."""
    read = pair.runs[0].read | pair.runs[1].read
    floats = (e for e in pair.plans[0].buffers if e.name in read and is_float(e.dtype))
    starts = (e.stretch(pair.seed, 0) if e.is_large else e.initial(pair.seed) for e in floats)
    with np.errstate(invalid="ignore"):
        return min(filter(None, (typical_size(e.astype(np.float64)) for e in starts)), default=0)


def mended_value(pair: RunPair) -> str | None:
    """Describes a result that is NaN on the old side alone."""
    for name, (old, new) in _written(pair).items():
        if (np.isnan(old.doubles) & old.changed & np.isfinite(new.doubles) & new.changed).any():
            return f"`{name}` had NaN in it"
    return None


def _other_text(pair: RunPair) -> Gap | None:
    """Gives a gap if the sides print other lines, in any order.

    Text has no tolerance, and may be meant only for debugging.
    """
    old, new = (Counter(each.printed.splitlines()) for each in pair.runs)
    for side, lines in (("new", new - old), ("old", old - new)):
        if lines and not pair.runs[0].is_exact:
            message = f"only the {side} side prints `{cut(next(iter(lines)), 60)}`"
            return gap("other-text", message, "if that is meant, waive this")
    return None


def _dropped_output(pair: RunPair) -> Gap | None:
    """Gives a gap for an output that only the old side writes.

    In a recording there is none, as the program's own reads show whether it misses one.
    """
    sides = _one_sided(pair)
    for each in pair.plans[0].buffers:
        if sides.get(each.name) == "old" and not pair.label.caller:
            remedy = 'if that is meant, give it `compare = "none"`, or waive this'
            return gap("unpaired", f"only the old side writes `{each.name}`", remedy)
    return None


def _of_one_side(pair: RunPair) -> Iterator[str]:
    for name, side in _one_sided(pair).items():
        yield f"only the {side} side has `{name}`, so it is not compared"


def _one_sided(pair: RunPair) -> dict[str, str]:
    """The written buffers that only one side has, with that side; none if each side has its own."""
    old, new = (
        {each.name for each in plan.buffers if each.compare != "none"} for plan in pair.plans
    )
    own = {"old": (old - new) & pair.runs[0].written, "new": (new - old) & pair.runs[1].written}
    if all(own.values()):
        return {}
    return {name: side for side, names in own.items() for name in sorted(names)}


def _written(pair: RunPair) -> dict[str, tuple[ResultBuffer, ResultBuffer]]:
    """The buffers that either side wrote, and that both have in a form that can be compared."""
    old, new = ({buffer.name: buffer for buffer in plan.buffers} for plan in pair.plans)
    names = (pair.runs[0].written | pair.runs[1].written) - _uncompared(pair)
    written = {}
    for name, before in old.items():
        if name not in names or name not in new:
            continue
        after = new[name]
        if before.is_untyped and after.is_untyped and before.shape == after.shape:
            before, after = _as_one_type(before, after)
        if after.compare == "sum" or math.prod(before.shape) == math.prod(after.shape):
            before = dataclasses.replace(before, compare=after.compare)  # today's file says how
            written[name] = (
                _result(pair, pair.runs[0], before),
                _result(pair, pair.runs[1], after),
            )
    return written


def _as_one_type(old: Buffer, new: Buffer) -> tuple[Buffer, Buffer]:
    """Gives two untyped buffers one type, as one side may compute a float that the other copies."""
    dtype = old.dtype if is_float(old.dtype) else new.dtype
    if old.nbytes != new.nbytes:
        return old, new
    return dataclasses.replace(old, dtype=dtype), dataclasses.replace(new, dtype=dtype)


def _uncompared(pair: RunPair) -> set[str]:
    return {each.name for plan in pair.plans for each in plan.buffers if each.compare == "none"}


def _result(pair: RunPair, run: SideRun, buffer: Buffer) -> ResultBuffer:
    name, values = buffer.name, run.buffers[buffer.name].reshape(-1)
    values = values.view(numpy_type(buffer.dtype)) if buffer.is_untyped else values
    every = range(-(-values.size // STRETCH))
    if not any(name in each.stretches for each in (*pair.runs, run)):
        return ResultBuffer.of(buffer, values, pair.seed).as_compared()
    wanted = {n for each in pair.runs for n in each.stretches.get(name, every) if n in every}
    filled = run.stretches[name] if name in run.stretches else set(every)
    return ResultBuffer.of_large(buffer, values, pair.seed, filled, wanted).as_compared()


def _doubts(
    pair: RunPair,
    written: dict[str, tuple[ResultBuffer, ResultBuffer]],
    inexact: dict[str, Agreement],
) -> Iterator[tuple[str, str]]:
    """Why buffers with no wrong element would show nothing, and the remedy."""
    old, new = pair.runs
    for name, agreement in inexact.items():
        if agreement.undecided:
            count = plural(agreement.undecided, "value")
            message = f"`{name}` differs in {count} that rounding alone can make NaN or infinite"
            yield message, "give other inputs, or an `atol`"
    accounted_for = {*written, *_uncompared(pair), *_one_sided(pair)}
    for name in sorted((old.written | new.written) - accounted_for):
        lack = f"`{name}` is written, but the two sides have no such buffer of one size to compare"
        lack += "; no other output differs" if written else ""
        yield lack, "give both one name and size, or say how to `compare` it"
    if not written:
        yield "the kernel wrote nothing", "check the launch"
    spoilt = (old.undefined.get(name) for name in written)
    if written and all(each is not None and each.all() for each in spoilt):
        yield "none of the old side's values is defined", "check the launch"
    for name, (before, _) in written.items():
        if _has_only_nan(before):
            yield f"the kernel wrote only NaN to `{name}`", "check the launch and its fills"
    for plan, run in zip(pair.plans, pair.runs, strict=True):
        for name, space in plan.unfilled:
            if space == "const" or name in run.read - run.written:
                yield f"nothing fills `{name}`, so it holds zeros", "add it to [globals]"


def _has_only_nan(buffer: ResultBuffer) -> bool:
    """Whether every result is NaN. The inputs that an update in place left alone are no results."""
    is_nan = np.isnan(buffer.doubles)
    if is_nan.all() or not is_nan.any():
        return bool(is_nan.any())
    results = is_nan[buffer.changed]
    return bool(results.size and results.all())


def _witness(pair: RunPair, old: ResultBuffer, new: ResultBuffer, agreement: Agreement) -> Witness:
    words = None
    if pair.label.is_searched:
        plain = "a size that is not listed" if pair.is_whole else "its first and last blocks"
        gives = {"nan": " gives NaN", "inf": " gives inf", "-inf": " gives -inf"}
        words = (pair.label.words or plain) + gives.get(str(_shown(new, agreement.worst)), "")
    return witness_of(old, new, agreement, shape=pair.plans[0].shape, seed=pair.seed, probe=words)


def witness_of(old: ResultBuffer, new: ResultBuffer, agreement: Agreement, **given: Any) -> Witness:
    return Witness(
        buffer=new.spec.name,
        index=old.index(agreement.worst),
        old=_shown(old, agreement.worst),
        new=_shown(new, agreement.worst),
        differing=int(agreement.wrong.sum()),
        values=old.values.size,
        **given,
    )


def _shown(buffer: ResultBuffer, at: int) -> int | float | str:
    value = buffer.values[at]
    if buffer.unwritten[at]:
        return "unwritten"
    if buffer.values.dtype.kind in "iub":
        return int(value)
    number = float(str(value))  # the fewest digits that mean this value in its own type
    return number if math.isfinite(number) else str(number)
