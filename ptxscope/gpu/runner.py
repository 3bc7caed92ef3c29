"""Runs and times pairs of kernels on one GPU, from the parent process."""

from collections.abc import Callable
from pathlib import Path

from ptxscope.gpu.client import Worker
from ptxscope.gpu.messages import Failure, Gpu, Loadable, RunOnce, TimePair
from ptxscope.outputs.judging import Run, Trial
from ptxscope.results import Speed
from ptxscope.toolchain import tools
from ptxscope.toolchain.nvcc import compile_file


def helper_cubin(gpu: Gpu, use_cache: bool) -> bytes:
    source = Path(__file__).with_name("helpers.cu")
    return compile_file(source, gpu.arch, (), tools.find_nvcc(), use_cache).cubin


def trial(worker: Worker, old: Loadable, new: Loadable, seed: int) -> Trial:
    return Trial((old.plan, new.plan), (_run(worker, old, seed), _run(worker, new, seed)), seed)


def _run(worker: Worker, kernel: Loadable, seed: int) -> Run:
    reply: Run | Failure = worker.ask(RunOnce(kernel, seed))
    if isinstance(reply, Failure):
        return Run(fault=_explained(reply)) if reply.is_fault else Run(skipped=_explained(reply))
    return reply


def time_pair(worker: Worker, request: TimePair, on_progress: Callable[[str], None]) -> Speed:
    reply: Speed | Failure = worker.ask(request, on_progress)
    if isinstance(reply, Failure):
        return Speed(verdict="not_measured", reason=_explained(reply))
    return reply


def _explained(failure: Failure) -> str:
    if "out of memory" in failure.message or "Unable to allocate" in failure.message:
        return f"{failure.message}; use a smaller shape"
    return (
        failure.message.partition(" failed: ")[2]
        if failure.is_fault and " failed: " in failure.message
        else failure.message
    )
