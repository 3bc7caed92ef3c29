"""Compares the bytes that the two sides' host code read back from the device."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ptxscope.launch.buffers import Buffer
from ptxscope.launch.dtypes import numpy_type
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, gap
from ptxscope.recording.recorder import Readback
from ptxscope.recording.runs import Runs
from ptxscope.recording.writers import Writers, difference
from ptxscope.results import GapKind
from ptxscope.support.words import plural

_MEANT = "if that is meant, waive it in `check`"


class Compared(NamedTuple):
    observations: list[Observation]
    # By test, where the host read something and all of it agrees: the buffers that it read from.
    agreeing: dict[str, set[str]]


def compare(
    runs: Runs, writers: Writers, tests: Collection[str], inexact: Collection[str]
) -> Compared:
    """`tests` passed on both sides. In the `inexact` ones, not all launches wrote the same bits."""
    assert runs.old
    found = Compared([], {})
    for test in tests:
        old, new = (each.recorder.readbacks.get(test, []) for each in (runs.old, runs.new))
        seen = list(_Test(test, runs, writers, test in inexact).observe(old, new))
        found.observations.extend(each for each in seen if each.values or each.gap)
        if seen and all(each.agrees for each in seen):
            found.agreeing[test] = {each.source for each in (*old, *new)}
    found.observations.extend(_of_shared_memory(runs, writers) if "" in tests else ())
    return found


@dataclasses.dataclass(frozen=True)
class _Test:
    name: str
    runs: Runs
    writers: Writers
    is_inexact: bool

    def observe(self, old: Sequence[Readback], new: Sequence[Readback]) -> Iterator[Observation]:
        """Compares the reads in order, and stops at the first that differs."""
        before, after = ([each.digest for each in side] for side in (old, new))
        if [each.size for each in old] != [each.size for each in new]:
            was, now = (
                f"{plural(sum(e.size for e in side), 'byte')} in {plural(len(side), 'read')}"
                for side in (old, new)
            )
            yield _gap(next(iter(new or old)), "other-reads", f"the host read {was}, and now {now}")
        elif before != after and sorted(before) == sorted(after):
            moved = next(b for a, b in zip(old, new, strict=True) if a.digest != b.digest)
            yield _gap(moved, "other-reads", "the host reads the same values in another order")
        else:
            for number, pair in enumerate(zip(old, new, strict=True)):
                yield (seen := self._of_one(number, *pair))
                if seen.values == "differ":
                    return

    def _of_one(self, number: int, old: Readback, new: Readback) -> Observation:
        agreement = Observation(label=Label(caller=new.caller), device=CPU, values="same")
        cause = self.writers.cause(old.source, new.source) if old.start == new.start else None
        if old.digest == new.digest or cause in ("rounding", "order"):
            return agreement
        if cause == "reported":
            return Observation()
        if not (old.snapshot.path.exists() and new.snapshot.path.exists()):
            message = f"the host reads back other bytes of `{new.name}`, which were not kept"
            return _gap(new, "not-kept", message, "raise --max-recorded")
        was, now = self.writers.of(old.source), self.writers.of(new.source)
        writer = now or was
        dtype = writer.buffer.dtype if writer else new.dtype or "uint8"
        dtype = "uint8" if (new.size | new.start) % numpy_type(dtype).itemsize else dtype
        shape = (new.size // numpy_type(dtype).itemsize,)
        buffers = (Buffer(new.name, dtype, shape, each.snapshot) for each in (old, new))
        # What a launch wrote is held to its own tolerance; what follows from it has its error too.
        is_direct = writer and cause != "drift"
        slack = 0 if is_direct else self.writers.slack(self.name)
        if not (witness := difference(next(buffers), next(buffers), slack)):
            return dataclasses.replace(agreement, reason="within the tolerance")
        words = (
            f"the host reads back other values: {witness.element} {witness.old} -> {witness.new}"
        )
        if not is_direct and (self.is_inexact or witness.values == 1):
            # A test's own measure of its error, say, moves far with any change in rounding.
            return _gap(new, "other-reads", f"{words}; that may follow from rounding")
        again = self.runs.new_again().readbacks.get(self.name, [])
        if [each.digest for each in again[number : number + 1]] != [new.digest]:
            message = "the host reads back other values, as it does when one side is run twice"
            return _gap(new, "other-inputs", message, "seed the command's data")
        reason = "the host reads that back"
        if writer:
            by = (
                f"`{e.launch.kernel.name}` ({e.launch.caller}) as `{e.buffer.name}`"
                if e
                else "no kernel"
                for e in (was, now)
            )
            reason += "; it was last written by " + ", and now by ".join(by)
        return dataclasses.replace(agreement, values="differ", witness=witness, reason=reason)


def _gap(read: Readback, kind: GapKind, message: str, remedy: str = _MEANT) -> Observation:
    return Observation(label=Label(caller=read.caller), gap=gap(kind, message, remedy))


def _of_shared_memory(runs: Runs, writers: Writers) -> Iterator[Observation]:
    """Yields a gap for unexplained changes in managed or pinned memory, whose reads go unseen."""
    assert runs.old
    old, new = runs.old.recorder.left_in_shared_memory, runs.new.recorder.left_in_shared_memory
    pairs = zip(old, new, strict=False)
    if len(old) != len(new) or any(a != b and not writers.cause(a, b) for a, b in pairs):
        message = "kernels leave other values in managed or pinned memory, which the host may read"
        yield Observation(gap=gap("other-reads", message, _MEANT))
