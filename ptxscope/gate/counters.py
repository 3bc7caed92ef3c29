"""Counters against a baseline, which keeps each launched kernel's totals but not its lines."""

from msgspec.structs import replace

from ptxscope.options import Options
from ptxscope.results import KernelDiff, Traffic, TrafficDiff
from ptxscope.review.estimates import count_alone
from ptxscope.review.subjects import Subject
from ptxscope.speed.findings import WASTEFUL

_WASTE = {"uncoalesced": "sectors_per_ideal", "bank-conflicts": "wavefronts_per_ideal"}


def to_store(subject: Subject, options: Options) -> Traffic | None:
    traffic, _ = count_alone(subject, options)
    return replace(traffic, lines=()) if traffic else None


def with_counts(
    result: KernelDiff, stored: Traffic | None, subject: Subject, options: Options
) -> KernelDiff:
    """Adds counter deltas, and findings if the kernel is new or its total waste has grown."""
    if result.old and not stored:
        return result
    traffic, found = count_alone(subject, options)
    if not traffic:
        return result
    before, after = stored.counters.totals if stored else {}, traffic.counters.totals
    worse = (
        each
        for each in found
        if not stored or after[_WASTE[each.rule]] >= WASTEFUL * before.get(_WASTE[each.rule], 1)
    )
    result = replace(result, findings=(*result.findings, *worse))
    if stored and stored.shape != traffic.shape:  # a smaller problem would hide more work
        note = "the baseline was counted at another shape, so no counter has a delta"
        alone = TrafficDiff(old=None, new=traffic, lines=())
        return replace(result, traffic=alone, notes=(*result.notes, note))
    return replace(
        result,
        traffic=TrafficDiff(old=stored, new=traffic, lines=()),
        delta=result.delta | {n: round(after[n] - before[n], 2) for n in after if n in before},
    )
