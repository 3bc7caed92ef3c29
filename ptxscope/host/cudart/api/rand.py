"""cuRAND's host API. NVIDIA's own generator for the CPU gives the numbers that a GPU's would."""

import ctypes
import functools
from ctypes import byref, c_double, c_float, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptxscope.errors import PtxscopeError
from ptxscope.host.cudart.calls import Float, Int, call
from ptxscope.host.device import toolkit
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime

FILE = "libcurand.so.10"
_DIMENSIONS = 20_000  # of the quasirandom tables
_loaded = functools.cache(ctypes.CDLL)


@dataclass
class _Generator:
    handle: c_void_p  # NVIDIA's
    is_on_device: bool
    stream: int = 0


def _perform(runtime: Runtime, *arguments: object, name: str = "") -> int:
    """Calls NVIDIA's function of the same name, in this process."""
    folders = runtime.process.library_folders()
    others = [each for each in folders if not any(each.glob("libptxscope-*"))]
    if not (path := toolkit.library_path(FILE, others)):
        raise PtxscopeError(
            f"{FILE} was not found, and gives {runtime.call_name} its numbers; "
            'install it with `pip install "cuda-toolkit[curand]>=13,<14"`'
        )
    return int(_loaded(str(path.resolve()))[name or runtime.call_name](*arguments))


@call("curandCreateGenerator", "curandCreateGeneratorHost")
def create(runtime: Runtime, result: int, kind: Int) -> int:
    generator = _Generator(c_void_p(), is_on_device=not runtime.call_name.endswith("Host"))
    status = _perform(runtime, byref(generator.handle), kind, name="curandCreateGeneratorHost")
    if not status:
        runtime.create(result, generator)
    return status


@call("curandDestroyGenerator")
def destroy(runtime: Runtime, handle: int) -> int:
    return _perform(runtime, runtime.destroy(handle, _Generator).handle)


@call("curandSetStream")
def set_stream(runtime: Runtime, handle: int, stream: int) -> None:
    runtime.find(handle, _Generator).stream = stream


@call("curandGenerateSeeds")
def generate_seeds(runtime: Runtime, handle: int) -> int:
    return _perform(runtime, runtime.find(handle, _Generator).handle)


@call("curandSetPseudoRandomGeneratorSeed", "curandSetGeneratorOffset")
def set_word(runtime: Runtime, handle: int, value: int) -> int:
    return _perform(runtime, runtime.find(handle, _Generator).handle, c_uint64(value))


@call("curandSetGeneratorOrdering", "curandSetQuasiRandomGeneratorDimensions")
def set_int(runtime: Runtime, handle: int, value: Int) -> int:
    return set_word(runtime, handle, value)


def _generate(runtime: Runtime, handle: int, target: int, count: int, *parameters: Any) -> int:
    generator, memory = runtime.find(handle, _Generator), runtime.memory
    size = count * (8 if runtime.call_name.endswith(("Double", "LongLong")) else 4)
    if size:
        memory.checked(target, size, "writes", generator.is_on_device)
    data = np.empty(size, np.uint8)
    arguments = generator.handle, c_void_p(data.ctypes.data), c_size_t(count), *parameters
    if (status := _perform(runtime, *arguments)) or not size:
        return status

    def run() -> None:
        memory.claim(target, size, size, "writes", on_device=True)
        memory.write(target, data)

    if generator.is_on_device:
        runtime.enqueue(generator.stream, QueuedWork(NodeType.KERNEL, run))
    else:
        memory.write(target, data)
    return 0


@call(
    "curandGenerate",
    "curandGenerateLongLong",
    "curandGenerateUniform",
    "curandGenerateUniformDouble",
)
def generate(runtime: Runtime, handle: int, target: int, count: int) -> int:
    return _generate(runtime, handle, target, count)


@call("curandGenerateNormal", "curandGenerateLogNormal")
def normal(runtime: Runtime, handle: int, target: int, count: int, mean: Float, sd: Float) -> int:
    return _generate(runtime, handle, target, count, c_float(mean), c_float(sd))


@call("curandGenerateNormalDouble", "curandGenerateLogNormalDouble")
def doubles(runtime: Runtime, handle: int, target: int, count: int, mean: float, sd: float) -> int:
    return _generate(runtime, handle, target, count, c_double(mean), c_double(sd))


@call("curandGeneratePoisson")
def poisson(runtime: Runtime, handle: int, target: int, count: int, mean: float) -> int:
    return _generate(runtime, handle, target, count, c_double(mean))


def _int_result(runtime: Runtime, result: int, *arguments: int) -> int:
    status = _perform(runtime, *arguments, byref(value := ctypes.c_int()))
    runtime.process.store_int(result, value.value)
    return status


@call("curandGetVersion", needs_context=False)
def version(runtime: Runtime, result: int) -> int:
    return _int_result(runtime, result)


@call("curandGetProperty", needs_context=False)
def version_part(runtime: Runtime, which: Int, result: int) -> int:
    return _int_result(runtime, result, which)


def _table(runtime: Runtime, result: int, words: int, *arguments: int) -> int:
    """Copies one of NVIDIA's tables into the process, once. It has `words` for each dimension."""
    if (key := (runtime.call_name, *arguments)) not in runtime.settings:
        if status := _perform(runtime, byref(table := c_void_p()), *arguments):
            return status
        size = _DIMENSIONS * words * int(runtime.call_name[-2:]) // 8
        runtime.settings[key] = runtime.process.constant(ctypes.string_at(table, size))
    runtime.process.store_words(result, runtime.settings[key])
    return 0


@call("curandGetDirectionVectors32", "curandGetDirectionVectors64", needs_context=False)
def directions(runtime: Runtime, result: int, which: Int) -> int:
    return _table(runtime, result, int(runtime.call_name[-2:]), which)


@call("curandGetScrambleConstants32", "curandGetScrambleConstants64", needs_context=False)
def scrambles(runtime: Runtime, result: int) -> int:
    return _table(runtime, result, 1)
