"""Likely regressions: what is wrong with one kernel, or what got worse between two."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ptxscope.compare import barriers
from ptxscope.compare.blame import Blame, located
from ptxscope.compare.change_list import launch_attributes
from ptxscope.compare.features import Features, warning_feature
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Where
from ptxscope.results import Finding, Metrics
from ptxscope.support.words import plural

LOW_OCCUPANCY = 0.25
_COPIES = ("async-copy", "bulk-copy")
_SIZES = (32, 16, 8, 4, 2, 1)  # of a global access, in bytes


class Facts(NamedTuple):
    kernel: Kernel | None  # None for the old side of a baseline
    metrics: Metrics
    features: Features


def of_kernel(facts: Facts) -> Iterator[Finding]:
    kernel, metrics, features = facts
    assert kernel is not None
    sources = kernel.build.sources

    def finding(rule: str, message: str, wheres: list[Where]) -> Finding:
        places = Counter(place for where in wheres for place in sources.places(where)[:1])
        place = places.most_common(1)[0][0] if places else kernel.place
        return Finding(rule=rule, message=message, **located(sources, place))

    if metrics.spill_store_bytes:
        yield finding("spills", _spills(metrics), _spill_sites(kernel))
    if metrics.stack_bytes != 0 and features["local"]:
        yield finding("local-memory", _local_memory(metrics), features["local"])
    if metrics.occupancy == 0:
        yield finding("unlaunchable", _unlaunchable(metrics), [])
    elif metrics.occupancy is not None and metrics.occupancy < LOW_OCCUPANCY:
        yield finding("occupancy", f"occupancy is {metrics.occupancy:.0%}, {_limit(metrics)}", [])
    if features["fp64"] and features["widening"]:
        message = f"floats are widened for {plural(len(features['fp64']), 'FP64 instruction')}"
        yield finding("fp64", message, features["fp64"])
    for text in kernel.warnings:
        yield finding("compiler-warning", _warning(kernel, text), [])


def of_change(old: Facts, new: Facts, blame: Blame) -> Iterator[Finding]:
    yield from _resources(old, new, blame)
    before, after = (Counter({k: len(v) for k, v in side.features.items()}) for side in (old, new))

    def finding(rule: str, message: str, feature: str) -> Finding:
        fields = _where_count_moved(old.features[feature], new.features[feature], blame)
        return Finding(rule=rule, message=message, **fields)

    # More of a double kernel's own work, as after unrolling, is no regression.
    if after["fp64"] > before["fp64"] and (not before["fp64"] or _widens_more(before, after)):
        message = f"FP64 instructions {before['fp64']} -> {after['fp64']}"
        yield finding("fp64", f"{message}; is there a double literal or function?", "fp64")
    if _own_stack_grew(old, new):
        yield finding("local-memory", _local_memory(new.metrics, old.metrics), "local")
    for access in ("load", "store"):
        if sizes := _narrowed(before, after, access):
            message = f"global {access}s of {sizes[0]} bytes became {access}s of {sizes[1]}"
            yield finding("narrower-access", message, f"{access} {sizes[1]}")
    if after["readonly"] < before["readonly"] and after["plain-load"] > before["plain-load"]:
        message = f"read-only loads {before['readonly']} -> {after['readonly']}"
        yield finding("lost-readonly", f"{message}; was __restrict__ dropped?", "plain-load")
    if before["tensor"] and not after["tensor"]:
        yield finding("lost-tensor-core", "no tensor-core instruction is left", "tensor")
    copies = next((each for each in _COPIES if before[each]), None)
    if copies and not any(after[each] for each in _COPIES):
        message = "no asynchronous copy is left, so loads no longer overlap the work"
        yield finding("lost-pipelining", message, copies)
    yield from _new_warnings(old, new, blame)
    is_triton = bool(new.kernel and new.kernel.build.triton)
    for feature, words, *_ in barriers.lost(old.features, new.features, is_triton, blame):
        yield finding("lost-barrier", f"{words} {before[feature]} -> {after[feature]}", feature)


def _new_warnings(old: Facts, new: Facts, blame: Blame) -> Iterator[Finding]:
    assert new.kernel is not None
    if old.kernel and old.kernel.build.warnings is None:  # a binary, which may have had them too
        return
    for text in new.kernel.warnings:
        if not old.features[warning_feature(text)]:
            message = _warning(new.kernel, text)
            yield Finding(
                rule="compiler-warning", message=message, **blame.fields(new.kernel.place)
            )


def _warning(kernel: Kernel, text: str) -> str:
    return f"ptxas: {text.replace(kernel.symbol, kernel.name)}"


def _resources(old: Facts, new: Facts, blame: Blame) -> Iterator[Finding]:
    before, after = old.metrics, new.metrics
    cause = None
    assert new.kernel is not None
    if old.kernel and launch_attributes(old.kernel) != launch_attributes(new.kernel):
        cause = blame.mention(r"__launch_bounds__|__maxnreg__", new.kernel.place)
    if (after.spill_store_bytes or 0) > (before.spill_store_bytes or 0):
        sites = (
            [] if cause else [where for where, _ in Counter(_spill_sites(new.kernel)).most_common()]
        )
        place = cause or blame.choose(sites)[0] or new.kernel.place
        yield Finding(rule="spills", message=_spills(after, before), **blame.fields(place))
    if before.occupancy is None or after.occupancy is None or after.occupancy >= before.occupancy:
        return
    if after.occupancy_limit == "shared memory":
        cause = blame.mention("__shared__", new.kernel.place)
    fields = blame.fields(cause or new.kernel.place)
    if after.occupancy == 0:
        yield Finding(rule="unlaunchable", message=_unlaunchable(after), **fields)
    else:
        message = f"occupancy {before.occupancy:.0%} -> {after.occupancy:.0%}, {_limit(after)}"
        yield Finding(rule="occupancy", message=message, **fields)


def _widens_more(before: Counter[str], after: Counter[str]) -> bool:
    """Whether conversions to double grew faster than the data that the kernel loads."""
    loads = [max(side["readonly"] + side["plain-load"], 1) for side in (before, after)]
    return after["widening"] * loads[0] > before["widening"] * loads[1]


def _own_stack_grew(old: Facts, new: Facts) -> bool:
    """Whether the kernel's own arrays grew, as against spills and the math library's scratch."""
    before, after = old.metrics, new.metrics
    if after.stack_bytes == 0 or (
        None not in (before.stack_bytes, after.stack_bytes)
        and (after.stack_bytes or 0) <= (before.stack_bytes or 0)
    ):
        return False
    if len(new.features["local"]) > len(old.features["local"]):
        return True
    more_library = len(new.features["library-stack"]) > len(old.features["library-stack"])
    return not more_library and (after.ptx_local_bytes or 0) > (before.ptx_local_bytes or 0)


def _narrowed(before: Counter[str], after: Counter[str], access: str) -> tuple[int, int] | None:
    """A width that lost accesses, and a narrower one that gained some."""
    moved = {size: after[f"{access} {size}"] - before[f"{access} {size}"] for size in _SIZES}
    for wide in (size for size in _SIZES if moved[size] < 0):
        # A narrower type needs no more accesses than before; a split vector does.
        narrow = [size for size in _SIZES if size < wide and moved[size] > -moved[wide]]
        if narrow:
            return wide, max(narrow, key=moved.__getitem__)
    return None


def _where_count_moved(old: list[Where], new: list[Where], blame: Blame) -> dict[str, Any]:
    """The line that gained the most of something, or lost the most if the total fell."""
    gain = Counter(blame.line_key(where, False) for where in new)
    gain.subtract(blame.line_key(where, True) for where in old)
    if len(new) >= len(old):
        gained = (where for where in new if gain[blame.line_key(where, False)] > 0)
        return blame.fields(*blame.choose(where for where, _ in Counter(gained).most_common()))
    lost = (where for where in old if gain[blame.line_key(where, True)] < 0)
    return blame.fields(*blame.choose((), (where for where, _ in Counter(lost).most_common())))


def _spill_sites(kernel: Kernel) -> list[Where]:
    return [instruction.where for instruction in kernel.sass if instruction.is_spill]


def _spills(new: Metrics, old: Metrics | None = None) -> str:
    was = f"{old.spill_store_bytes or 0} -> " if old else ""
    return f"spill stores {was}{new.spill_store_bytes} bytes, at {new.registers} registers"


def _local_memory(new: Metrics, old: Metrics | None = None) -> str:
    was = f"{old.stack_bytes} -> " if old and old.stack_bytes is not None else ""
    size = "of unknown size" if new.stack_bytes is None else f"{was}{new.stack_bytes} bytes"
    return f"stack {size}; is an array indexed at run time?"


def _limit(metrics: Metrics) -> str:
    return f"limited by {metrics.occupancy_limit} at {metrics.block_threads} threads a block"


def _unlaunchable(metrics: Metrics) -> str:
    return f"cannot launch: {_limit(metrics)}"
