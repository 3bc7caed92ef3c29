"""The little of the driver's API that build tools use to ask which GPU there is."""

from pathlib import Path

from ptxscope.host.cuda.api.devices import require_device
from ptxscope.host.cuda.calls import CudaError, Error, Int, Stop, call, lacking
from ptxscope.host.cuda.runtime import Runtime
from ptxscope.inputs import binaries


@call("cuInit", needs_context=False)
def initialise(runtime: Runtime) -> None:
    """There is nothing to start."""


@call("cuDeviceGet", needs_context=False)
def device(runtime: Runtime, result: int, number: Int) -> None:
    require_device(number)
    runtime.process.store_int(result, 0)


@call("cuGetProcAddress", "cuGetProcAddress_v2", needs_context=False)
def look_up(runtime: Runtime, name: int) -> None:
    """The first call that NVIDIA's own runtime makes. The rest go through private tables."""
    file = runtime.callers.current_file()
    if file == str(runtime.process.program) and runtime.modules.functions:  # it uses ours
        raise lacking(runtime.process.load_string(name))
    advice = (
        "has NVIDIA's CUDA runtime linked in, statically or by an RPATH; build it again under "
        "`ptxscope run`, or with `nvcc -cudart shared` (in CMake, "
        "CMAKE_CUDA_RUNTIME_LIBRARY=Shared)"
    )
    if runtime.modules.functions or binaries.has_kernels(Path(file)):
        runtime.session.refuse(f"{file}: {advice}")
        raise Stop
    # With nothing to launch it is a probe, as CMake builds and runs one, and may do without a GPU.
    runtime.session.note(f"{Path(file).name} was told that there is no GPU, since it {advice}")
    raise CudaError(Error.NO_DEVICE)
