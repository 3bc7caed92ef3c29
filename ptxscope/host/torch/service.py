"""Gives a command's Python processes the client, and answers it and PyTorch's backend."""

import json
import os
from pathlib import Path

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import (
    DEFAULT_ARCH,
    MULTIPROCESSORS,
    capability,
    reserved_shared_bytes,
)
from ptxscope.host.cudart.calls import call
from ptxscope.host.device import toolkit
from ptxscope.host.device.errors import CudaError
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.environment import joined
from ptxscope.host.session import Doubt, Session
from ptxscope.host.torch import backend_build, kernels, launches, messages, tensors  # noqa: F401 (`tensors` adds calls)

_STARTUP = Path(__file__).with_name("startup")
_REQUESTS = msgspec.json.Decoder(messages.Request)
_SETTINGS = {
    # These would give something other than the compiled kernel with its source lines.
    "TRITON_INTERPRET": "0",
    "TRITON_DISABLE_LINE_INFO": "0",
    # TorchScript would fuse operations into code for a real GPU.
    "PYTORCH_JIT": "0",
    # torch.compile must compile and launch its kernels through the Triton that we serve.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",
    "TORCHINDUCTOR_USE_EXPERIMENTAL_BENCHMARKER": "0",
    # A test that runs ptxscope is none of the command's.
    "PYTEST_CURRENT_TEST": "",
}


def environment(session: Session) -> dict[str, str]:
    return _SETTINGS | {
        "PYTHONPATH": joined(os.pathsep, str(_STARTUP), os.environ.get("PYTHONPATH")),
        "PTXSCOPE_COMPILED": str(session.folder / "triton"),
        # A real GPU must not find what was built for this one.
        "TORCH_EXTENSIONS_DIR": str(session.folder / "extensions"),
        "TORCHINDUCTOR_CACHE_DIR": str(session.folder / "inductor"),
        "PTXSCOPE_GPU": json.dumps(_description(session)),
    }


def _description(session: Session) -> dict[str, object]:
    numbers, version = session.device.numbers, capability(session.arch)
    multiprocessor = MULTIPROCESSORS.get(version, MULTIPROCESSORS[capability(DEFAULT_ARCH)])
    shared_bytes = multiprocessor.shared_kb << 10
    return {
        "name": f"NVIDIA {session.device.driver_name or session.device.name}",
        "capability": version,
        "multiprocessors": int(numbers.get("SM_count", 1)),
        "multiprocessor_threads": multiprocessor.threads,
        "multiprocessor_shared_bytes": shared_bytes,
        "block_shared_bytes": shared_bytes - reserved_shared_bytes(session.arch),
        "registers": 1 << 16,
        "memory_bytes": int(numbers.get("DRAM_capacity", 0)),
        "cache_bytes": int(numbers.get("SRAM_capacity", 0)),
        "kilohertz": round(numbers["freq_GHz"] * 1e6),
        "bytes_per_cycle": numbers["DRAM_byte_per_cycle"],
    }


@call("ptxscopeAsk", needs_context=False)
def ask(runtime: Runtime, text: int, size: int, reply: int) -> int:
    """Gives the size of the reply, or 0 for none."""
    request = _REQUESTS.decode(runtime.process.read(text, size))
    try:
        answer = _answer(runtime, request)
    except PtxscopeError as error:
        runtime.session.refuse(str(error), runtime.process.caller)
        answer = {"error": str(error)}
    except CudaError as failure:
        answer = {"error": f"CUDA error: {toolkit.error_text(failure.error)}"}
    if not answer:
        return 0
    runtime.process.write(reply, encoded := msgspec.json.encode(answer))
    return len(encoded)


def _answer(runtime: Runtime, request: messages.Request) -> object:
    session = runtime.session
    match request:
        case messages.Recall():
            return kernels.recall(request, session.options.compiling.cache)
        case messages.Keep():
            kernels.keep(request, session.options.compiling.cache)
        case messages.Measure():
            return kernels.measure(request, session.arch)
        case messages.Define():
            return launches.define(runtime, request)
        case messages.Generalise():
            launches.generalise(runtime, request)
        case messages.LaunchRequest():
            return (error := launches.launch(runtime, request)) and {"error": error}
        case messages.Install():
            return backend_build.install(request, session)
        case messages.LeftOut() if session.checks_tuning:
            words = f"PTXSCOPE_AUTOTUNE=first left out configurations of `{request.kernel}`"
            session.note(words)
            words += (
                f" that the old side lacks, or has in another form, such as {request.configuration}"
            )
            session.doubt(Doubt(words, "unset it", "", request.digest, kind="never-compiled"))
        case messages.Refuse():
            session.refuse(request.message, request.caller)
    return None
