"""The little of the driver's API that build tools use to ask which GPU there is."""

from ptxscope.errors import PtxscopeError
from ptxscope.host.cuda.api.devices import require_device
from ptxscope.host.cuda.calls import Int, call, lacking
from ptxscope.host.cuda.runtime import Runtime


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
    if runtime.modules.functions:
        raise lacking(runtime.process.load_string(name))
    raise PtxscopeError(
        f"{runtime.process.program}: has NVIDIA's CUDA runtime linked in, statically or by an "
        "RPATH; build it again under `ptxscope run`, or with `nvcc -cudart shared` (in CMake, "
        "CMAKE_CUDA_RUNTIME_LIBRARY=Shared)"
    )
