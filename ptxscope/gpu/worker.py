"""The process that owns one GPU: `python -m ptxscope.gpu.worker ORDINAL PIPE_DESCRIPTOR`."""

import os
import sys
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from ptxscope.gpu import libcuda
from ptxscope.gpu.messages import (
    Failure,
    Heartbeat,
    ListGpus,
    Probe,
    RunOnce,
    RunOnFiles,
    TimePair,
)
from ptxscope.support.processes import end_with


def main() -> NoReturn:
    ordinal, pipe = int(sys.argv[1]), Connection(int(sys.argv[2]))
    end_with(os.getppid())
    try:
        _serve(ordinal, pipe)
    except EOFError:
        pass
    except Exception as error:
        pipe.send(_failure(error))
    # PyCUDA aborts a process that ends with its context pushed, and a faulted one cannot be popped.
    os._exit(0)


def _failure(error: Exception) -> Failure:
    if fault := libcuda.fault():
        return Failure(fault, is_fault=True)
    message = str(error).strip() or type(error).__name__
    # PyCUDA's own MemoryError does not derive from Python's, and its import may be what failed.
    if isinstance(error, MemoryError) or type(error).__name__ == "MemoryError":
        return Failure(f"{message}; use a smaller shape")
    return Failure(message)


def _serve(ordinal: int, pipe: Connection) -> None:
    import pycuda.driver as cuda

    from ptxscope.gpu import device

    context: Any = None
    pool: dict[Any, device.Region] = {}
    while True:
        request = pipe.recv()
        if isinstance(request, ListGpus) and libcuda.sees_no_gpu():
            pipe.send([])
            continue
        cuda.init()
        if isinstance(request, ListGpus):
            pipe.send([device.describe(each) for each in range(cuda.Device.count())])
            continue
        context = context or cuda.Device(ordinal).make_context(cuda.ctx_flags.MAP_HOST)
        pipe.send(Heartbeat("started"))
        if isinstance(request, RunOnce):
            pipe.send(device.LoadedKernel(request.kernel, request.seed, {}).run())
        elif isinstance(request, RunOnFiles):
            pipe.send(device.run_on_files(request, pool))
        elif isinstance(request, Probe):
            from ptxscope.gpu import probe_kernels

            pipe.send(probe_kernels.measure(device.describe(ordinal)))
        elif isinstance(request, TimePair):
            from ptxscope.gpu.timing import Timer

            gpu = device.describe(ordinal)
            pipe.send(Timer(request, gpu, lambda text: pipe.send(Heartbeat(text))).measure())


if __name__ == "__main__":
    main()
