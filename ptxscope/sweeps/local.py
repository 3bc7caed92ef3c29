"""Runs a sweep's tasks in processes on this machine."""

import itertools
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait

from ptxscope.errors import PtxscopeError
from ptxscope.options import Options
from ptxscope.ptx.parser import load_parser
from ptxscope.support.processes import end_with
from ptxscope.sweeps.tasks import Machine, R, Task, this_machine


class Local:
    def __init__(self, options: Options) -> None:
        self.workers = options.workers
        self.machines = [this_machine(options)]

    def close(self) -> None:
        pass

    def run(self, tasks: Sequence[Task[R]]) -> Iterator[tuple[Task[R], R]]:
        if self.workers == 1 or len(tasks) < 2:
            yield from ((task, task.perform(self.machines[0])) for task in tasks)
            return
        load_parser()  # once, for all the forks
        others = set(multiprocessing.active_children())
        # Forking is safe, as this process never starts CUDA, and needs no `__main__` guard.
        context = multiprocessing.get_context("fork")
        waiting = iter(tasks)
        with ProcessPoolExecutor(self.workers, context, end_with, (os.getpid(),)) as pool:
            try:
                running: dict[Future[R], Task[R]] = {}
                while True:
                    for task in itertools.islice(waiting, 2 * self.workers - len(running)):
                        running[pool.submit(_perform, task, self.machines[0])] = task
                    if not running:
                        return
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        yield running.pop(future), future.result()
            except BrokenExecutor:
                raise PtxscopeError(
                    "a sweep worker was killed, perhaps for memory; run the sweep again to resume, "
                    "with a smaller -j"
                ) from None
            finally:
                for child in set(multiprocessing.active_children()) - others:
                    child.terminate()


def _perform(task: Task[R], machine: Machine) -> R:
    """Runs a task. SIGTERM unwinds it, so that its compilers are stopped too."""
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        return task.perform(machine)
    except KeyboardInterrupt:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
