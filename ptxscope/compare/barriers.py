"""Decides whether an edit dropped a barrier, a wait or a fence that the code may still need."""

from collections.abc import Iterator
from typing import NamedTuple

from ptxscope.compare.blame import Blame
from ptxscope.compare.features import Features
from ptxscope.inputs.sources import Where


class BarrierKind(NamedTuple):
    feature: str
    words: str
    guards: tuple[str, ...] = ()  # the features that make it needed
    replacements: tuple[str, ...] = ()  # those that can do its job


_BY_HAND = (
    BarrierKind("barrier", "barriers", ("shared-store",), ("mbarrier-wait",)),
    BarrierKind("warp-barrier", "warp barriers", ("shared-store",), ("barrier", "mbarrier-wait")),
    BarrierKind("mbarrier-wait", "mbarrier waits", ("mbarrier-arrival",), ("barrier", "copy-wait")),
    BarrierKind("copy-wait", "waits for copies", ("async-copy", "bulk-copy"), ("mbarrier-wait",)),
    BarrierKind("product-wait", "waits for tensor cores", ("async-product",), ("mbarrier-wait",)),
    BarrierKind("proxy-fence", "proxy fences", ("shared-store", "async-product", "bulk-copy")),
)
# Triton places the rest itself, wherever they are needed.
_IN_TRITON = (BarrierKind("written-barrier", "barriers in the source"),)


def lost(old: Features, new: Features, is_triton: bool, blame: Blame) -> Iterator[BarrierKind]:
    for kind in _IN_TRITON if is_triton else _BY_HAND:
        is_replaced = any(len(new[each]) > len(old[each]) for each in kind.replacements)
        if is_replaced or any(_fell_in_step(old, new, kind.feature, each) for each in kind.guards):
            continue
        if _has_fewer(old[kind.feature], new[kind.feature], blame):
            yield kind


def _fell_in_step(old: Features, new: Features, barrier: str, guarded: str) -> bool:
    """Whether there is less to guard in proportion, as in a rewrite."""
    was, now = len(old[guarded]), len(new[guarded])
    return now < was and len(new[barrier]) * was >= len(old[barrier]) * now


def _has_fewer(old: list[Where], new: list[Where], blame: Blame) -> bool:
    """Whether a barrier was lost. One whose loop is only unrolled less does not count."""
    if len(new) >= len(old):
        return False
    lines = [
        {blame.line_key(w, is_old) for w in side} for side, is_old in ((old, True), (new, False))
    ]
    return None in lines[0] or not lines[0] <= lines[1] or len(set(new)) < len(set(old))
