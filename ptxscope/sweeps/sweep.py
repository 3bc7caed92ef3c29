"""`sweep`: pairs x architectures x GPUs, doing only what is missing or out of date."""

import contextlib
import fnmatch
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.hardware import descriptions
from ptxscope.hardware.architectures import DEFAULT_ARCH, normalise, runs_on
from ptxscope.options import Options
from ptxscope.results import Sweep
from ptxscope.support.files import write_atomically
from ptxscope.support.words import suggestion
from ptxscope.sweeps import runners, tasks
from ptxscope.sweeps.corpus import Pair, bundled, find_pairs
from ptxscope.sweeps.pair_task import PairTask
from ptxscope.sweeps.tasks import Machine
from ptxscope.toolchain.cache import digest

_NOT_IN_A_RESULT = (
    "arch",
    "gpu",
    "cache",
    "time_identical",
    "jobs",
    "progress",
    "triton_python",
    "device",
    "run",
    "run_timeout",
    "run_steps",
    "run_memory",
    "max_recorded",
)


def sweep(
    corpus: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    pairs: str | Sequence[str] = (),
    scheduler: str | None = None,
    **options: Any,
) -> Sweep:
    """Runs `diff` over a corpus, or the bundled one, and stores it. See docs/reference/api.md."""
    given, folder = Options.of(options), Path(out)
    chosen = tasks.for_tasks(given)
    root = Path(corpus).absolute() if corpus else bundled()
    found = _matching(find_pairs(root), [pairs] if isinstance(pairs, str) else pairs, root)
    write_atomically(folder / "records" / ".keep", b"")  # fail now if nothing can be stored
    with contextlib.closing(runners.runner_for(scheduler, chosen)) as runner:
        done = runners.resume(list(_tasks(found, chosen, runner.machines)), runner, folder, given)
    return Sweep(out=str(out), pairs=len(found), **done._asdict())


def _matching(pairs: list[Pair], patterns: Sequence[str], root: Path) -> list[Pair]:
    names = [pair.name for pair in pairs]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise PtxscopeError(
                f"{root}: no pair matches {pattern!r}; {suggestion(pattern, names)}"
            )
    return [p for p in pairs if not patterns or any(fnmatch.fnmatch(p.name, x) for x in patterns)]


def _tasks(pairs: list[Pair], options: Options, machines: list[Machine]) -> Iterator[PairTask]:
    gpus = {name: gpu.arch for machine in machines for name, gpu in machine.gpus.items()}
    archs = dict.fromkeys(map(normalise, options.arch or [*gpus.values()] or [DEFAULT_ARCH]))
    values = options.keywords().items()
    device = options.device and descriptions.find(options.device).numbers
    settings = digest(
        device, [(name, str(value)) for name, value in values if name not in _NOT_IN_A_RESULT]
    )
    for pair in pairs:
        try:
            files = pair.files(options)
        except (PtxscopeError, OSError):
            files = {}  # the task meets the same error, and records it
        names = (os.path.relpath(name, pair.folder) for name in files)
        inputs = digest(*names, *files.values())
        for arch in pair.architectures(list(archs)):
            fitting = [name for name, own in gpus.items() if own == arch.rstrip("af")]
            fitting = fitting or [name for name, own in gpus.items() if runs_on(arch, own)]
            for gpu in fitting if fitting and not options.static else [None]:
                yield PairTask(pair, arch, gpu, options, inputs, settings)
