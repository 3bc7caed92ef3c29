"""Talks to a GPU worker. One that hangs or dies is replaced on the next request."""

import contextlib
import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from ptxscope.gpu.messages import Failure, Gpu, Heartbeat

START_SECONDS = 120  # to import PyCUDA and make a context, which no kernel can be blamed for
_LONGEST_POLL = 2e6  # seconds; poll(2) counts milliseconds in 32 bits


class Worker:
    def __init__(self, ordinal: int, timeout: float = START_SECONDS) -> None:
        self.ordinal, self.timeout = ordinal, timeout
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self.cancelled = False

    def ask(self, request: object, on_progress: Callable[[str], None] = lambda _: None) -> Any:
        """The worker's reply, or a Failure."""
        if self.cancelled:
            return Failure("interrupted")
        process, pipe = self._running or self._start()
        with contextlib.suppress(OSError):  # if it has ended, its last reply says why
            pipe.send(request)
        reply = _receive(process, pipe, max(self.timeout, START_SECONDS))
        while isinstance(reply, Heartbeat):
            on_progress(reply.text)
            reply = _receive(process, pipe, self.timeout)
        if isinstance(reply, Failure):
            self.stop()
        return reply

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        settings = {
            # Either would wait for the kernel that holds the queue, which waits for us.
            "CUDA_MODULE_LOADING": "EAGER",
            "CUDA_LAUNCH_BLOCKING": "0",
            # The timer's kernels are PTX, and those under test are cubins alone.
            "CUDA_DISABLE_PTX_JIT": "0",
            "CUDA_FORCE_PTX_JIT": "0",
        }
        ours, theirs = Pipe()
        with theirs:
            arguments = map(str, (self.ordinal, theirs.fileno()))
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ptxscope.gpu.worker", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | settings,
            )
        self._running = process, ours
        return process, ours

    def stop(self) -> None:
        # The pipe closes with its last reference, since another thread may still be reading it.
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].wait()

    def cancel(self) -> None:
        """Stops it for good; safe to call from another thread."""
        self.cancelled = True
        self.stop()


def _receive(process: subprocess.Popen[bytes], pipe: Connection, seconds: float) -> Any:
    try:
        if pipe.poll(min(seconds, _LONGEST_POLL)):
            return pipe.recv()
    except (EOFError, OSError):
        return Failure(f"the GPU worker ended with status {process.wait()}")
    return Failure(f"timed out after {seconds:g} s; if it is only slow, raise --timeout")


@contextlib.contextmanager
def exclusive(gpu: Gpu) -> Iterator[None]:
    """Keeps every other ptxscope on this machine off the GPU, whatever it calls it."""
    name = "".join(filter(str.isalnum, gpu.pci_bus_id))
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    path = Path(folder, f"ptxscope-gpu-{name}.lock")
    with contextlib.suppress(FileExistsError):  # perhaps another user's, and not ours to write
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
