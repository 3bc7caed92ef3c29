"""Puts a kernel's runs to its launch's `reference`, which stands where an old side would."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Set

import numpy as np

from ptxscope.errors import PtxscopeError
from ptxscope.launch.buffers import Array
from ptxscope.launch.dtypes import RTOLS, is_float
from ptxscope.launch.plan import Plan
from ptxscope.launch.side_run import SideRun, no_run
from ptxscope.outputs import values
from ptxscope.outputs.cases import RunPair
from ptxscope.outputs.engines.reference_function import expected
from ptxscope.outputs.labels import Label
from ptxscope.outputs.observations import Observation, gap
from ptxscope.outputs.result_buffers import typical_size
from ptxscope.outputs.verdict import right_of
from ptxscope.results import Witness
from ptxscope.support.words import first_few, show_shape

_WIDENED_BYTES = 8
_CLEARANCE = 16  # times the error of the reference in float32, whose sums are pairwise
# On harsh data, only so large an error counts. Of a smaller result, `log(1 + y)` may lose as much.
_GROSS, _SMALL = 1e-2, 1e-4


def observe(
    plan: Plan,
    run: SideRun,
    written: Set[str],
    seed: int,
    label: Label,
    megabytes: int,
    judge: SideRun | None = None,
    are_others_compared: bool = False,
) -> Observation:
    """Compares a run with the buffers that the reference returns, which are a witness's `old`.

    The reference does not round, so the noise is that of `judge`. Or else it is the run's own,
    which must then be near what its types allow.
    Raises PtxscopeError.
    """
    notes, rest = tuple(run.notes), set[str]()
    if run.skipped or not (run.is_complete or label.is_searched):
        ideal = SideRun()
    elif elements(plan) * _WIDENED_BYTES > megabytes << 20:
        ideal = SideRun(skipped="it is too large for the reference", remedy="raise --max-memory")
    else:
        found = expected(plan, seed, written)
        ideal = SideRun(buffers=found, written=set(found), is_complete=True, is_exact=True)
        ideal.noisy = (judge or run).noisy
        rest = run.written - found.keys() - {e.name for e in plan.buffers if e.compare == "none"}
        run = dataclasses.replace(run, written=set(found))
    seen = values.observe(RunPair((plan, plan), (ideal, run), seed, label))
    if seen.values == "differ" and label.is_searched:
        single = _in_single_precision(plan, seed, ideal.written)
        ideal = dataclasses.replace(ideal, undefined=_wrong_in(single, plan, ideal))
        seen = values.observe(RunPair((plan, plan), (ideal, run), seed, label))
    if seen.agrees and seen.error and not judge:
        seen = _if_less_accurate(RunPair((plan, plan), (ideal, run), seed, label)) or seen
    if rest and seen.agrees and not (are_others_compared or label.is_searched):
        names = first_few([f"`{name}`" for name in sorted(rest)], 3)
        message = f"it also writes {names}, which the reference does not return"
        remedy = 'return that too, or give it `compare = "none"`'
        seen = dataclasses.replace(seen, gap=gap("no-result", message, remedy))
    return dataclasses.replace(seen, reference=str(plan.reference), notes=notes)


def ruled(seen: Observation, megabytes: int) -> Observation:
    """Adds which side is right, if the launch has a reference that can tell."""
    pair = seen.pair
    if not (pair and pair.plans[1].reference and pair.is_whole and (seen.values or seen.fault)):
        return seen
    try:
        old, new = (_of_side(pair, side, megabytes, bool(seen.values)) for side in (0, 1))
    except PtxscopeError:
        if not seen.label.is_searched:
            raise
        return dataclasses.replace(seen, notes=(*seen.notes, "the reference fails on that input"))
    notes = [*seen.notes, *new.notes]
    for side, each in (("old", old), ("new", new)):
        if each.values == "differ" and each.witness and not each.fault:
            notes.append(f"the {side} side and the reference: {_in_words(each.witness)}")
    seen = dataclasses.replace(seen, notes=tuple(notes))
    if lack := new.gap or old.gap:
        message = f"the reference cannot tell: {lack.message}"
        return dataclasses.replace(seen, gap=gap(lack.kind, message, lack.remedy))
    if new.agrees and new.pair and _differs_beyond(pair, new.pair.runs[0].written):
        return seen
    right = right_of(old.agrees, new.agrees)
    return dataclasses.replace(seen, right=right, reference=new.reference)


def _of_side(pair: RunPair, side: int, megabytes: int, are_compared: bool) -> Observation:
    """Compares one side with the reference.

    The old side's noise serves for both, or a less stable rewrite would excuse itself.
    """
    (old, new), plan, run = pair.runs, pair.plans[side], pair.runs[side]
    plan = dataclasses.replace(plan, reference=plan.reference or pair.plans[1].reference)
    is_like = _outline(pair.plans[1]) <= _outline(pair.plans[0])
    judge = old if is_like and not (old.fault or old.skipped) else None
    run = dataclasses.replace(run, is_complete=run.is_complete or not run.fault)  # as a GPU's is
    written = old.written | new.written
    return observe(plan, run, written, pair.seed, pair.label, megabytes, judge, are_compared)


def _outline(plan: Plan) -> set[tuple[str, str, tuple[int, ...]]]:
    return {(each.name, each.dtype, each.shape) for each in plan.buffers}


def _differs_beyond(pair: RunPair, returned: Set[str]) -> bool:
    old, new = (dataclasses.replace(run, written=run.written - returned) for run in pair.runs)
    return values.observe(dataclasses.replace(pair, runs=(old, new))).witness is not None


def _in_single_precision(plan: Plan, seed: int, written: Set[str]) -> dict[str, Array]:
    """The reference's results when it computes in float32; none for a launch in float64."""
    if all(each.dtype != "float64" for each in plan.buffers):
        with contextlib.suppress(PtxscopeError):
            return expected(plan, seed, written, np.float32)
    return {}


def _wrong_in(single: Mapping[str, Array], plan: Plan, ideal: SideRun) -> dict[str, Array]:
    """Marks the elements that the reference itself gets wrong in float32, as on an overflow."""
    dtypes = {each.name: each.dtype for each in plan.buffers}
    with np.errstate(all="ignore"):
        return {
            name: ~np.isclose(
                each.astype(float), ideal.buffers[name].astype(float), RTOLS[dtypes[name]], 0
            ).reshape(-1)
            for name, each in single.items()
        }


def _if_less_accurate(pair: RunPair) -> Observation | None:
    """Gives a difference if the run errs far more than its types and the reference in float32."""
    plan, (ideal, run) = pair.plans[0], pair.runs
    allowed = max(RTOLS[each.dtype] for each in plan.buffers)
    allowed, least = (max(allowed, _GROSS), _SMALL) if pair.label.is_searched else (allowed, 0)
    for each in plan.buffers:
        is_default = each.rtol is None and each.atol is None and each.compare == "elements"
        if not (is_default and each.name in ideal.written and is_float(each.dtype)):
            continue
        exact = ideal.buffers[each.name]
        if (error := _mean_error(run.buffers[each.name], exact, least)) <= allowed:
            continue
        single = _in_single_precision(plan, pair.seed, ideal.written)
        own = _mean_error(single[each.name], exact, least) if each.name in single else 0
        if error <= _CLEARANCE * own:
            continue
        undefined = _wrong_in(single, plan, ideal)
        strict = dataclasses.replace(ideal, written={each.name}, noisy=no_run, undefined=undefined)
        runs = strict, dataclasses.replace(run, written={each.name})
        seen = values.observe(dataclasses.replace(pair, runs=runs))
        if seen.values == "differ":
            reason = (
                f"it rounds too much: its mean error is {error:.1e}, and the reference's in "
                f"float32 is {own:.1e}; if that will do, set `rtol`"
            )
            return dataclasses.replace(seen, reason=reason)
    return None


def _mean_error(actual: Array, exact: Array, least_size: float) -> float:
    """As a share of each finite value, or of a typical one near zero."""
    with np.errstate(all="ignore"):
        actual, exact = (each.astype(float).reshape(-1) for each in (actual, exact))
        shares = np.abs(actual - exact) / (np.abs(exact) + max(typical_size(exact), least_size))
    return float(shares[is_finite].mean()) if (is_finite := np.isfinite(shares)).any() else 0


def elements(plan: Plan) -> int:
    return sum(math.prod(each.shape) for each in plan.buffers)


def _in_words(witness: Witness) -> str:
    at = f"{show_shape(witness.shape)}: " if witness.shape else ""
    return f"{at}{witness.element} is {witness.new}, and should be {witness.old}"
