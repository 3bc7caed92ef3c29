"""Runs a benchmark's launches on a real GPU, and brings their results back to the emulated one.

The worker is given each buffer as a file, which is written again only when the buffer has changed.
"""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ptxscope.emulator.device import Allocation, Array
from ptxscope.errors import PtxscopeError
from ptxscope.gpu import requirements, runner
from ptxscope.gpu.client import Worker, exclusive
from ptxscope.gpu.discovery import Survey
from ptxscope.gpu.messages import Gpu, RunOnFiles
from ptxscope.hardware.architectures import runs_on
from ptxscope.host.launches import HostLaunch
from ptxscope.launch.plan import Plan
from ptxscope.launch.side_run import SideRun
from ptxscope.options import RunOptions
from ptxscope.outputs.engines import gpu as engine
from ptxscope.outputs.jobs import Job
from ptxscope.recording.bench.capture import BenchCapture
from ptxscope.support import scratch


@dataclass(eq=False)
class _File:
    path: Path
    writes: int | None  # the host's count, at which it is the buffer's copy; None if it never is
    version: int = 0  # rises with each launch that changes it
    made_by: object = None  # the last launch that could write it, with all that this was given


class RealGpu:
    def __init__(self, gpu: Gpu, survey: Survey, worker: Worker, folder: Path) -> None:
        self.gpu, self._survey, self._worker, self._folder = gpu, survey, worker, folder
        self._files = weakref.WeakKeyDictionary[Allocation, _File]()
        self._numbers = itertools.count()

    def stage(self, capture: BenchCapture) -> Plan:
        """The launch on its buffers as they are now."""
        return capture.whole(functools.partial(self._file_of, capture.launch))

    def forget(self, allocations: Collection[Allocation]) -> None:
        """Drops the GPU's copies of buffers that something else, such as the emulator, wrote."""
        for each in allocations:
            self._files.pop(each, None)

    def is_repeat(self, capture: BenchCapture, outputs: Collection[str]) -> bool:
        """Whether this launch, staged, is the last that wrote those, on unchanged inputs."""
        given, buffers = self._given(capture, outputs), capture.allocations
        return bool(outputs) and all(self._files[buffers[e]].made_by == given for e in outputs)

    def run(
        self, capture: BenchCapture, plan: Plan, outputs: frozenset[str], is_first: bool
    ) -> SideRun:
        """The first of a kind may be found to write more than `outputs`."""
        kernel, device = capture.launch.kernel, capture.device
        loadable, job = requirements.loadable(kernel, plan), Job(kernel, kernel, [], "recorded")
        if why := engine.obstacle(job, self._survey, [self.gpu]) or loadable.obstacle:
            return SideRun(skipped=why)
        run = runner.launch(self._worker, RunOnFiles(loadable, None if is_first else outputs))
        buffers, tables = capture.allocations, {each.name for each in plan.buffers if each.pointers}
        if run.written & tables:
            run.skipped = "it writes pointers, which mean nothing off that GPU"
        if run.fault or run.skipped:
            self.forget(buffers.values())
            return run
        given = self._given(capture, outputs := outputs | run.written)
        for name in outputs - tables:
            allocation, file = buffers[name], self._files[buffers[name]]
            with file.path.open("rb") as stream:
                stream.readinto(allocation.data.data)
            device.mark_written(allocation.address, allocation.data.size)
            file.version, file.made_by = file.version + (name in run.written), given
        return run

    def _given(self, capture: BenchCapture, outputs: Collection[str]) -> object:
        inputs = (self._files[e] for name, e in capture.allocations.items() if name not in outputs)
        return capture.launch.key, [(each.path, each.version) for each in inputs]

    def _file_of(self, launch: HostLaunch, allocation: Allocation, data: Array) -> Path:
        writes = launch.host_writes(allocation) if data is allocation.data else None
        file = self._files.get(allocation)
        if not file or writes is None or file.writes != writes:
            file = self._files[allocation] = _File(self._folder / str(next(self._numbers)), writes)
            weakref.finalize(file, file.path.unlink, missing_ok=True)
            try:
                data.tofile(file.path)
            except OSError as error:
                raise PtxscopeError(
                    f"{self._folder}: cannot pass buffers to the GPU there ({error}); set TMPDIR"
                ) from None
        return file.path


@contextlib.contextmanager
def opened(survey: Survey, arch: str, options: RunOptions) -> Iterator[RealGpu | None]:
    """The first that runs this architecture's code, if any does."""
    gpu = next((each for each in survey.gpus if runs_on(arch, each.arch)), None)
    if not gpu or options.cpu:
        yield None
        return
    worker = Worker(gpu.ordinal, options.timeout)
    with exclusive(gpu), scratch.folder() as folder:
        try:
            yield RealGpu(gpu, survey, worker, folder)
        finally:
            worker.cancel()
