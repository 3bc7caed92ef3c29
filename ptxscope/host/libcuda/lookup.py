"""Finding the driver's calls by name, and turning away those who want its private tables."""

import collections
import functools
import mmap
import re
from pathlib import Path

from ptxscope.host.cudart import library
from ptxscope.host.cudart.api import cuda_12
from ptxscope.host.cudart.calls import Int, call
from ptxscope.host.device import toolkit
from ptxscope.host.device.errors import Error, ProgramStopped, require
from ptxscope.host.device.runtime import PER_THREAD_STREAM, Runtime
from ptxscope.inputs import binaries

_PER_THREAD = 2  # a flag of the search
_FOUND, _UNKNOWN, _TOO_NEW = range(3)
_RUNTIME_MARK = b"cudaErrorInsufficientDriver"  # in each file that has the runtime linked in


@functools.cache
def _releases() -> dict[str, list[int]]:
    """Maps each call to the releases that changed its signature.

    Each change gave it the next `_v` suffix.
    """
    found = collections.defaultdict(set)
    text = toolkit.header_text("cudaTypedefs.h")
    for name, release in re.findall(r"\*\s*PFN_(\w+?)_v(\d{4,})\)", text):
        found[name].add(int(release))
    return {name: sorted(releases) for name, releases in found.items()}


def _address(runtime: Runtime, name: str, release: int, flags: int) -> tuple[int, int]:
    """Returns a call's address and the search's status.

    A call that we lack is found, and stops the program if it is made.
    """
    if not (revision := sum(each <= release for each in _releases().get(name, [0]))):
        return 0, _TOO_NEW
    symbol = name if revision == 1 else f"{name}_v{revision}"
    endings = ("_ptsz", "_ptds", "") if flags & _PER_THREAD else ("",)
    file = runtime.string(library.DRIVER_FILE)
    found = (runtime.process.locate(file, runtime.string(symbol + each)) for each in endings)
    address = next(filter(None, found), 0)
    return address, _FOUND if address else _UNKNOWN


@call("cuGetProcAddress_v2", "cudaGetDriverEntryPointByVersion", needs_context=False)
def look_up(
    runtime: Runtime, name: int, result: int, release: Int, flags: int, status: int
) -> None:
    flags = flags or (_PER_THREAD if runtime.default_stream == PER_THREAD_STREAM else 0)
    address, outcome = _address(runtime, runtime.process.load_string(name), release, flags)
    runtime.process.store_words(result, address)
    if status:
        runtime.process.store_int(status, outcome)


@call("cuGetProcAddress", needs_context=False)
def look_up_with_no_status(
    runtime: Runtime, name: int, result: int, release: Int, flags: int
) -> None:
    look_up(runtime, name, result, release, flags, 0)
    require(runtime.process.load_words(result, 1)[0], Error.NOT_FOUND)


@call("cudaGetDriverEntryPoint", needs_context=False)
def entry_point(runtime: Runtime, name: int, result: int, flags: int, status: int) -> None:
    release = cuda_12.VERSION if runtime.is_cuda_12 else toolkit.version()
    look_up(runtime, name, result, release, flags, status)


def _has_runtime(path: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(_RUNTIME_MARK) >= 0


@call("cuGetExportTable", needs_context=False)
def private_table(runtime: Runtime, result: int) -> int:
    """Refuses a private table.

    NVRTC and nvJitLink do without, as where there is no GPU. NVIDIA's runtime cannot.
    """
    runtime.process.store_words(result, 0)
    files = [each for each in runtime.callers.binaries() if Path(each).is_file()]
    if not (files and _has_runtime(files[0])):
        return Error.NOT_FOUND
    is_shared = Path(files[0]).name.startswith("libcudart")
    user = Path(files[min(is_shared, len(files) - 1)])
    advice = (
        "has NVIDIA's CUDA runtime linked in, statically or by an RPATH; build it again under "
        "`ptxscope run`, or with `nvcc -cudart shared` (in CMake, "
        "CMAKE_CUDA_RUNTIME_LIBRARY=Shared). If it is not yours to build, use a GPU"
    )
    if binaries.has_kernels(user):
        runtime.session.refuse(f"{user}: {advice}", runtime.callers.outermost())
        raise ProgramStopped
    # With nothing to launch it is a probe, as CMake builds and runs one, and may do without a GPU.
    runtime.session.note(f"{user.name} was told that there is no GPU, since it {advice}")
    return Error.NO_DEVICE
