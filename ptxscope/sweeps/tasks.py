"""What any sweep hands out, and the machines that do it."""

import datetime
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.gpu.discovery import Survey
from ptxscope.gpu.messages import Gpu
from ptxscope.hardware import descriptions
from ptxscope.options import Options
from ptxscope.review.diff import survey_for
from ptxscope.support.files import write_atomically
from ptxscope.sweeps.records import FORMAT, Stamp
from ptxscope.toolchain import tools, triton
from ptxscope.version import __version__

R_co = TypeVar("R_co", bound=Stamp, covariant=True)
R = TypeVar("R", bound=Stamp)


class Machine(NamedTuple):
    tools: str
    survey: Survey

    @property
    def gpus(self) -> dict[str, Gpu]:
        """The GPUs by name. The second of a kind is `NAME #2`."""
        seen: Counter[str] = Counter()
        named = {}
        for gpu in self.survey.gpus:
            seen[gpu.name] += 1
            named[gpu.name + (f" #{seen[gpu.name]}" if seen[gpu.name] > 1 else "")] = gpu
        return named


class Task(Protocol[R_co]):
    """The work behind one record."""

    @property
    def gpu(self) -> str | None:
        """The one that it needs."""

    @property
    def label(self) -> str:
        """The task's name, in the progress bar and before its error."""

    @property
    def inputs(self) -> str:
        """A digest of the files that go in."""

    @property
    def settings(self) -> str:
        """A digest of the options that shape the result."""

    def path_in(self, out: Path) -> Path:
        """Where its record is stored."""

    def perform(self, machine: Machine) -> R_co:
        """Never raises for its input's own faults: they go into the record."""

    def portable(self, machine: Machine) -> Callable[[], R_co]:
        """The same work, carrying its files, for a machine that has none of them."""


def this_machine(options: Options) -> Machine:
    nvcc = tools.find_nvcc()
    found = triton.installation(triton.interpreter(options.compiling.triton_python))
    added = [os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND")]
    words = [f"ptxscope {__version__}", f"nvcc {'.'.join(map(str, nvcc.version))}", *added]
    words.append(found and f"Triton {found.split()[0]}")
    return Machine(", ".join(filter(None, words)), survey_for(options))


def for_tasks(options: Options) -> Options:
    """Options that mean the same in any process and working folder."""
    return options.replace(
        progress=None,
        run=None,
        device=options.device and str(descriptions.find(options.device).path.absolute()),
        include=[os.path.abspath(each) for each in options.compiling.include],
        launch=options.launch and options.launch.absolute(),
    )


def moved(path: str | Path, root: Path) -> Path:
    return root / str(path).lstrip(os.sep)


def unpack(files: dict[str, bytes], root: Path, options: Options) -> Options:
    """Copies a task's files under `root`, and points the options at the copies."""
    for name, content in files.items():
        if not moved(name, root).exists():
            write_atomically(moved(name, root), content)
    return options.replace(
        include=[str(moved(folder, root)) for folder in options.compiling.include],
        launch=options.launch and moved(options.launch, root),
        device=options.device and str(moved(options.device, root)),
    )


def explained(failure: Exception, subject: Path) -> str:
    if isinstance(failure, PtxscopeError):
        return str(failure)
    return f"{subject}: a bug in ptxscope ({failure!r}); please report it"


def stamp(task: Task[R], machine: Machine, error: str | None) -> dict[str, Any]:
    """The fields that every record has."""
    return {
        "format": FORMAT,
        "inputs": task.inputs,
        "settings": task.settings,
        "tools": machine.tools,
        "error": error,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds"),
    }


def _in_json(folder: str) -> bytes:
    return msgspec.json.encode(folder + os.sep)[1:-1]


def relative_to(folder: Path, record: R, options: Options) -> R:
    """Makes a record's paths relative, so that it means the same on any machine.

    They start below `folder`, or at `triton/` for those into Triton's own package. A result gives
    each absolutely, or as a `path` from the working folder.
    """
    roots = [folder]
    if found := triton.installation(triton.interpreter(options.compiling.triton_python)):
        roots.append(Path(found.split(maxsplit=1)[1]).parents[1])
    prefixes = {str(path) for root in roots for path in (root.absolute(), root.resolve())}
    forms = [re.escape(_in_json(each)) for each in sorted(prefixes - {os.sep}, reverse=True)]
    forms.append(rb'(?<=path":")' + re.escape(_in_json(os.path.relpath(folder))))
    data = re.sub(b"|".join(forms), b"", msgspec.json.encode(record))
    return msgspec.json.decode(data, type=type(record))
