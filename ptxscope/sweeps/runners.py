"""Does those of a sweep's tasks whose records are missing or out of date, and stores them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.options import Options
from ptxscope.sweeps import records
from ptxscope.sweeps.cluster import Cluster
from ptxscope.sweeps.local import Local
from ptxscope.sweeps.tasks import R, Task


class Done(NamedTuple):
    computed: int
    reused: int
    errors: tuple[str, ...]
    records: tuple[str, ...]  # the files, one for each task


def runner_for(scheduler: str | None, options: Options) -> Cluster | Local:
    return Cluster(scheduler, options) if scheduler else Local(options)


def resume(tasks: Sequence[Task[R]], runner: Cluster | Local, out: Path, options: Options) -> Done:
    tools = {machine.tools for machine in runner.machines}

    def is_current(task: Task[R]) -> bool:
        return records.is_current(task.path_in(out), task.inputs, task.settings, tools)

    todo = [task for task in tasks if not (options.compiling.cache and is_current(task))]
    reused, errors = len(tasks) - len(todo), []
    for count, (task, record) in enumerate(runner.run(todo), reused + 1):
        records.write(task.path_in(out), record)
        if record.error:
            errors.append(f"{task.label}: {record.error}")
        if options.progress:
            options.progress(count, len(tasks), task.label)
    paths = tuple(str(task.path_in(out)) for task in tasks)
    return Done(len(todo), reused, tuple(sorted(errors)), paths)
