"""ptxscope's end of the harness: starts it, and asks its two processes for tensors."""

import contextlib
import json
import re
import socket
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.errors import PtxscopeError
from ptxscope.host import command_runs
from ptxscope.host.server import serving
from ptxscope.host.session import Session
from ptxscope.launch.dtypes import RTOLS, numpy_type
from ptxscope.results import Ending
from ptxscope.support.words import cut
from ptxscope.toolchain import triton

_HARNESS = Path(__file__).with_name("harness")
_LONGEST_ERROR = 300
_BUILD_ERROR = re.compile(r"[^/\s]+: (fatal |catastrophic )?error: .*")
# Each input frees tensors and makes others of their sizes. Fresh pages cost more than the work.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
}
_STANDARD_ERROR = 2  # takes what the files print, so that the report has standard output


class Raised(msgspec.Struct):
    """An exception in a user's file."""

    kind: Literal["raised", "missing", "environment"]  # missing: a name that the file must define
    name: str
    text: str
    line: int | None

    def __str__(self) -> str:
        # Triton's error starts with a place, and ends with what is wrong. A build's has a log.
        lines = [line.strip() for line in self.text.splitlines() if line.strip()]
        if found := _BUILD_ERROR.search(self.text):
            lines = [found[0]]
        ends = " ... ".join(
            cut(each, _LONGEST_ERROR) for each in dict.fromkeys(lines[:1] + lines[-1:])
        )
        return f"{self.name}: {ends}" if ends else self.name


class _Header(msgspec.Struct):
    parts: list[tuple[str, str, tuple[int, ...], int]]
    error: Raised | None = None
    parameters: int = 0
    operations: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    has_results: bool = False
    has_backward: bool = False
    marked: tuple[str, ...] = ()  # the inputs that `get_inputs` gives `requires_grad`
    ranges: dict[str, tuple[int, int]] = {}  # of the inputs that `randint` drew, with both ends
    specials: dict[str, list[int]] = {}  # the values that the model sets apart, in each input


class Reply(NamedTuple):
    header: _Header
    tensors: dict[str, Array]

    @property
    def error(self) -> Raised | None:
        return self.header.error


class WorkerEnded(Exception):
    def __init__(self, worker: "Worker") -> None:
        self.worker = worker


class Worker:
    def __init__(self, path: Path, listener: socket.socket) -> None:
        self.path, self._listener = path, listener
        self._stream: Any = None

    def ask(self, request: str, *parts: Array, **arguments: Any) -> Reply:
        message = arguments | {"request": request, "parts": [each.nbytes for each in parts]}
        try:
            if not self._stream:
                with self._listener.accept()[0] as connection:
                    self._stream = connection.makefile("rwb")
            self._stream.write(json.dumps(message).encode() + b"\n")
            for each in parts:
                self._stream.write(each.reshape(-1).view(np.uint8))
            self._stream.flush()
            header = msgspec.json.decode(self._stream.readline(), type=_Header)
            return Reply(header, {part[0]: self._tensor(*part) for part in header.parts})
        except (OSError, EOFError, msgspec.DecodeError):
            raise WorkerEnded(self) from None

    @property
    def has_started(self) -> bool:
        return bool(self._stream)

    def _tensor(self, name: str, dtype: str, shape: tuple[int, ...], size: int) -> Array:
        if dtype not in RTOLS:
            raise PtxscopeError(f"{self.path}: `{name}` is {dtype}, which is not compared; cast it")
        data = np.empty(size, np.uint8)
        if self._stream.readinto(data) < size:
            raise EOFError
        return data.view(numpy_type(dtype)).reshape(shape)

    def close(self) -> None:
        self._listener.close()
        with contextlib.suppress(OSError):
            if self._stream:
                self._stream.close()


def drive(
    session: Session, reference: Path, candidate: Path, work: Callable[[Worker, Worker], None]
) -> tuple[Path, Ending] | None:
    """Calls `work` with both workers. If one ends too soon, gives its file and the ending."""
    python = triton.interpreter(session.options.compiling.triton_python)
    files = {"reference": reference, "candidate": candidate}
    words = [python, _HARNESS, session.folder, *(each.absolute() for each in files.values())]
    with contextlib.ExitStack() as stack:
        environment = _KEEP_FREED_MEMORY | stack.enter_context(serving(session))
        environment["PTXSCOPE_AUTOTUNE"] = "all"  # every kernel of a candidate is new
        workers, listeners = [], []
        for name, path in files.items():
            address = str(session.folder / name)
            listeners.append(
                stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
            )
            workers.append(Worker(path, listeners[-1]))

        def work_and_close() -> None:
            try:
                work(*workers)
            finally:
                for each in workers:
                    each.close()

        # The command is supervised on this thread, where Ctrl-C arrives.
        working = stack.enter_context(ThreadPoolExecutor(1)).submit(work_and_close)
        streams = command_runs.Streams(stdin=subprocess.DEVNULL, stdout=_STANDARD_ERROR)
        try:
            ending = command_runs.supervised(list(map(str, words)), session, environment, streams)
        finally:
            for each in listeners:
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
    try:
        working.result()
    except WorkerEnded as ended:
        if not workers[0].has_started and ending.how == "exited":
            raise PtxscopeError(
                f"{python}: cannot start PyTorch; install torch there, or give --triton-python"
            ) from None
        return ended.worker.path, ending
    return None
