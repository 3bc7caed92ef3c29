"""Puts our libraries in a command's way, and answers the calls of each process that loads them."""

import contextlib
import functools
import os
import re
import shutil
import socket
from typing import NamedTuple

from ptxscope.compare.host.library import CUDA_REQUEST
from ptxscope.errors import PtxscopeError
from ptxscope.host.cudart import api, library  # noqa: F401 (importing `api` fills CALLS)
from ptxscope.host.cudart.calls import (
    CUDA_12,
    BlasStatus,
    EntryPoint,
    Library,
    entry_point_of,
    lacking,
    plain_name,
)
from ptxscope.host.device import toolkit
from ptxscope.host.device.errors import CudaError, Error, ProgramStopped, RangeError, require
from ptxscope.host.device.process import BadAddress, CudaProcess, CudaRequest
from ptxscope.host.device.runtime import LEGACY_STREAM, PER_THREAD_STREAM, Runtime
from ptxscope.host.environment import joined
from ptxscope.host.session import Session
from ptxscope.toolchain import tools

_BEFORE_INIT = ("cuInit", "cuDriverGetVersion", "cuGet")  # the starts of calls that need none
# The driver has fewer errors than the runtime, and otherwise numbers them alike.
_DRIVER_ERRORS = {
    Error.INVALID_CONFIGURATION: Error.INVALID_VALUE,
    Error.INVALID_PITCH_VALUE: Error.INVALID_VALUE,
    Error.INVALID_CHANNEL_DESCRIPTOR: Error.INVALID_VALUE,
    Error.INVALID_FILTER_SETTING: Error.INVALID_VALUE,
    Error.INVALID_DEVICE_FUNCTION: Error.INVALID_RESOURCE_HANDLE,
}
_RAND_NOT_INITIALIZED, _RAND_LAUNCH_FAILURE = 101, 201
# Room for the thread-local data of most programs; client/static_tls.h gives others more.
_TUNABLES = "glibc.rtld.optional_static_tls=8192"
# Lines for the host's calls, and an abort once a copy has overrun a function's arrays.
# With DWARF 5, addr2line names the wrong file for a template; and a tail call would hide its line.
_HOST_FLAGS = (
    "-Xcompiler -gdwarf-4,-g1,-fno-optimize-sibling-calls -Xcompiler -fstack-protector-strong"
)
_is_request = functools.cache(CUDA_REQUEST.fullmatch)


def environment(session: Session) -> dict[str, str]:
    """Returns the variables that load our libraries, and make nvcc link to them and keep lines."""
    try:
        folder = str(library.folder(session.options.compiling.include, session.folder))
    except PtxscopeError as error:  # a command that uses no CUDA library can still run
        session.note(f"CUDA programs cannot run: {error}")
        return {}

    own = os.environ.get
    wheels = [] if shutil.which("nvcc") else tools.wheel_folders()
    headers = [str(each.parent / "include") for each in wheels]  # for files that g++ compiles
    return {
        "PATH": joined(":", own("PATH", os.defpath), *map(str, wheels)),
        "C_INCLUDE_PATH": joined(":", own("C_INCLUDE_PATH"), *headers),
        "CPLUS_INCLUDE_PATH": joined(":", own("CPLUS_INCLUDE_PATH"), *headers),
        "PTXSCOPE_LIBRARIES": folder,
        "LD_LIBRARY_PATH": joined(":", folder, own("LD_LIBRARY_PATH")),
        "LIBRARY_PATH": joined(":", folder, own("LIBRARY_PATH")),
        # The wheels hold no library by a name that CMake looks for.
        "CMAKE_LIBRARY_PATH": joined(":", own("CMAKE_LIBRARY_PATH"), folder if wheels else None),
        "LD_AUDIT": joined(":", f"{folder}/{library.AUDIT_FILE}", own("LD_AUDIT")),
        "GLIBC_TUNABLES": joined(":", _TUNABLES, own("GLIBC_TUNABLES")),
        # The guard makes its calls from a signal's handler.
        "TSAN_OPTIONS": joined(":", "report_signal_unsafe=0", own("TSAN_OPTIONS")),
        # What these hold from an earlier run may have no PTX.
        "NUMBA_CACHE_DIR": str(session.folder / "numba"),
        "PYCUDA_CACHE_DIR": str(session.folder),
        # First, so that the build's own flags outrank them.
        "NVCC_PREPEND_FLAGS": joined(" ", _HOST_FLAGS, own("NVCC_PREPEND_FLAGS")),
        "NVCC_APPEND_FLAGS": joined(" ", own("NVCC_APPEND_FLAGS"), "-cudart shared -lineinfo"),
    }


def serve(connection: socket.socket, session: Session) -> None:
    with contextlib.closing(CudaProcess(connection)) as process:
        runtime = Runtime(process, session)
        runtime.serve_nested = functools.partial(_serve_nested, runtime)
        try:
            while True:
                request = process.next_request()
                runtime.threads.enter(request)
                _serve(runtime, request)
        except PtxscopeError as error:
            session.refuse(str(error), runtime.callers.current())
            process.stop()
        except ProgramStopped:
            process.stop()


def _serve(runtime: Runtime, request: CudaRequest) -> None:
    runtime.guard.suspend()
    result = _answer(runtime, request)
    runtime.guard.update()
    runtime.process.finish(result, runtime.guard.is_up)


def _serve_nested(runtime: Runtime) -> None:
    """Answers a call from within a callback, and leaves the outer call as it was."""
    outer = runtime.call_name, runtime.is_cuda_12, runtime.default_stream
    runtime.threads.hand_over(request := runtime.process.next_request())
    _serve(runtime, request)
    runtime.call_name, runtime.is_cuda_12, runtime.default_stream = outer


class _Symbol(NamedTuple):
    """What the name that a program links to says."""

    call_name: str
    family: Library
    entry_point: EntryPoint | None
    is_cuda_12: bool
    default_stream: int


@functools.cache
def _symbol(linked: str) -> _Symbol:
    name = plain_name(linked)
    return _Symbol(
        re.sub(r"(_v\d)?(@12)?$", "", name),
        Library.of(name),
        entry_point_of(name),
        name.endswith(CUDA_12),
        LEGACY_STREAM if name == linked else PER_THREAD_STREAM,
    )


def _answer(runtime: Runtime, request: CudaRequest) -> int:
    symbol, runtime.thread_id = _symbol(request.name), request.thread
    runtime.call_name, family, call, runtime.is_cuda_12, runtime.default_stream = symbol
    try:
        return _perform(runtime, family, call, request.arguments)
    except CudaError as failure:
        if isinstance(failure, RangeError):
            words = f"out of bounds: {runtime.call_name} {failure.words}"
            runtime.session.fault("out-of-bounds", words, runtime.callers.current())
        elif failure.error != runtime.crash:
            error = toolkit.error_name(failure.error)
            if family == Library.DRIVER:
                names = toolkit.enumerators("cudaError_enum", "cuda.h")
                error = names.get(_status(family, failure.error), error)
            words = f"{runtime.callers.current()}: {runtime.call_name} gave {error}"
            runtime.session.failed_call(words)
        if family == Library.RUNTIME:
            runtime.thread.last_error = failure.error
        return _status(family, failure.error)


def _status(family: Library, error: Error) -> int:
    if family in (Library.BLAS, Library.BLAS_LT):
        return BlasStatus.of(error)
    if family == Library.RAND:
        is_unknown = error == Error.INVALID_RESOURCE_HANDLE
        return _RAND_NOT_INITIALIZED if is_unknown else _RAND_LAUNCH_FAILURE
    return _DRIVER_ERRORS.get(error, error) if family == Library.DRIVER else error


def _perform(runtime: Runtime, family: Library, call: EntryPoint | None, arguments: bytes) -> int:
    if not call:
        raise lacking(runtime.call_name)
    if family == Library.DRIVER:
        is_ready = runtime.contexts.is_initialised or runtime.call_name.startswith(_BEFORE_INIT)
        require(is_ready, Error.NOT_INITIALIZED)
    elif not call.is_deferred:
        runtime.contexts.is_initialised = True
        if call.needs_context:
            runtime.contexts.bind_for_runtime(runtime.thread.contexts)
    if call.needs_context and runtime.has_seen_crash:
        runtime.wait()
    decoded = call.decode(arguments)
    if _is_request(runtime.call_name):
        runtime.callers.log(runtime.session.calls, runtime.call_name, decoded)
    try:
        return call.handler(runtime, *decoded) or 0
    except MemoryError:
        raise CudaError(Error.MEMORY_ALLOCATION) from None
    except BadAddress as bad:
        if not bad.address:  # CUDA checks for a null pointer, and crashes on any other
            raise CudaError(Error.INVALID_VALUE) from None
        raise RangeError(f"{bad.verb} host memory that is unmapped or protected") from None
