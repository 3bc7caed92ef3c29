"""`doctor`: what was found on this machine, and how to mend what is missing."""

import os
from collections.abc import Callable, Iterator

from ptxscope.errors import PtxscopeError
from ptxscope.gpu import discovery
from ptxscope.results import Checkup, Probe
from ptxscope.support import scratch
from ptxscope.toolchain import cache, tools
from ptxscope.toolchain.nvcc import compile_file


def examine() -> Checkup:
    probes = [
        _probe("nvcc", lambda: _located(tools.find_nvcc())),
        _probe("host compiler", tools.host_compiler),
        _probe("nvdisasm", lambda: _located(tools.find_newest("nvdisasm"))),
        _probe("cuobjdump", lambda: _located(tools.find_newest("cuobjdump"))),
    ]
    can_compile = probes[0].ok and probes[1].ok
    if can_compile:
        probes.append(_probe("test compile", _compile_a_kernel))
    probes.append(_cache_probe())
    return Checkup(probes=(*probes, *_gpu_probes(tools.find_nvcc() if can_compile else None)))


def _probe(name: str, look: Callable[[], str]) -> Probe:
    try:
        return Probe(name=name, ok=True, detail=look(), needed_for="code")
    except PtxscopeError as error:
        return Probe(name=name, ok=False, detail=str(error), needed_for="code")


def _cache_probe() -> Probe:
    folder = cache.folder().absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    problem = None
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        problem = f"{folder} cannot be written, so nothing is kept; set PTXSCOPE_CACHE"
    elif damaged := cache.damaged():
        problem = f"{damaged[0]} is damaged; delete it, or let `ptxscope run` build it again"
    return Probe(name="cache", ok=not problem, detail=problem or str(folder), needed_for="nothing")


def _located(tool: tools.Tool) -> str:
    return f"{'.'.join(map(str, tool.version))} at {tool.path}"


def _compile_a_kernel() -> str:
    nvcc = tools.find_nvcc()
    archs = tools.architectures(nvcc)
    with scratch.folder() as temporary:
        (source := temporary / "probe.cu").write_text("__global__ void probe() {}\n")
        compile_file(source, archs[0], (), nvcc, use_cache=False)
    return f"works; targets {', '.join(archs)}"


def _gpu_probes(nvcc: tools.Tool | None) -> Iterator[Probe]:
    def probe(name: str, problem: str | None, found: str) -> Probe:
        return Probe(name=name, ok=not problem, detail=problem or found, needed_for="speed")

    survey = discovery.survey()
    yield probe("PyCUDA", None if discovery.has_pycuda() else discovery.NO_PYCUDA, "installed")
    if not survey.driver:
        missing = (
            "no NVIDIA driver (libcuda.so.1); install one, or start the container with --gpus all"
        )
        yield probe("driver", missing, "")
        return
    too_old = discovery.too_old(survey.driver, nvcc.version[0]) if nvcc else None
    yield probe("driver", too_old, "supports CUDA {}.{}".format(*survey.driver))
    if survey.problem and discovery.has_pycuda():
        yield probe("GPU", survey.problem, "")
    for gpu in survey.gpus:
        unknown = nvcc and gpu.arch not in tools.architectures(nvcc)
        problem = (
            f"{nvcc} cannot build for {gpu.name} ({gpu.arch}); set PTXSCOPE_NVCC to one that can"
        )
        found = f"{gpu.name}, {gpu.arch}, {gpu.multiprocessors} SMs, {gpu.memory_bytes >> 20} MB"
        yield probe(f"GPU {gpu.ordinal}", problem if unknown else None, found)
