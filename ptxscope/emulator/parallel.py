"""Splits a long launch by its blocks, so that each part can run on a core of its own."""

import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from ptxscope.emulator.lowering.program import Op

T = TypeVar("T")
Progress = Callable[[int], None]  # given the blocks done
_LEAST_WORK = 1 << 22  # threads times operations: a few thousandths of a second


def _ties_blocks(op: Op) -> bool:
    """An atomic whose result nobody reads does not; see core/execution/merging.cpp."""
    is_update = op.name.startswith("atom.") and not op.results
    is_strong = op.order != "weak" and op.space != "shared"
    return (is_strong and not is_update) or op.name in ("malloc", "free", "clock")


def parts_of(
    ops: Sequence[Op], threads: int, blocks: int, cluster: int, workers: int
) -> list[range]:
    """Places in the launch. There are none if it is short, or its blocks may work together."""
    count = min(workers, blocks // cluster)
    if count < 2 or blocks * threads * len(ops) < _LEAST_WORK or any(map(_ties_blocks, ops)):
        return []
    edges = [blocks // cluster * part // count * cluster for part in range(count + 1)]
    return [range(start, end) for start, end in itertools.pairwise(edges)]


def side_by_side(
    parts: Sequence[range], work: Callable[[range, Progress], T], progress: Progress
) -> list[T]:
    stop, finished = threading.Event(), dict.fromkeys(parts, 0)

    def work_on(part: range) -> T:
        def report(done: int) -> None:
            if stop.is_set():
                raise CancelledError
            finished[part] = done
            progress(sum(finished.values()))

        return work(part, report)

    with ThreadPoolExecutor(len(parts)) as pool:
        try:
            return list(pool.map(work_on, parts))
        finally:
            stop.set()
