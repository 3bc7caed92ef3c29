"""Builds the libraries that a program loads in place of NVIDIA's, once, into the cache."""

import ctypes
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.host.cudart.api import cuda_12, rand
from ptxscope.host.cudart.calls import CALLS, CUDA_12, Library, entry_point_of, plain_name
from ptxscope.host.device import toolkit
from ptxscope.support import scratch
from ptxscope.toolchain import cache, tools

CLIENT_FILE = "libptxscope-client.so"
AUDIT_FILE = "libptxscope-audit.so"
DRIVER_FILE = "libcuda.so.1"
_RUNTIME_12_FILE = "libcudart.so.12"
# The last of each name is the one that a linker finds.
FILES = {
    _RUNTIME_12_FILE: Library.RUNTIME,
    toolkit.RUNTIME_FILE: Library.RUNTIME,
    "libcublas.so.12": Library.BLAS,
    "libcublas.so.13": Library.BLAS,
    "libcublasLt.so.12": Library.BLAS_LT,
    "libcublasLt.so.13": Library.BLAS_LT,
    rand.FILE: Library.RAND,
    DRIVER_FILE: Library.DRIVER,
}
_HEADERS = {
    Library.DRIVER: "cuda.h",
    Library.RAND: "curand.h",
    Library.BLAS: "cublas_api.h",
    Library.BLAS_LT: "cublasLt.h",
}
SOURCES = Path(__file__).with_name("client")
_CLIENT_SOURCES = "client.cpp", "heap.cpp", "imports.cpp", "threads.cpp", "touches.cpp"


def folder(included: Sequence[str], fallback: Path) -> Path:
    """Returns the folder of all our libraries.

    `fallback` is where to put them if the cache cannot be written.
    """
    sources = {path.name: path.read_text() for path in sorted(SOURCES.iterdir())}
    names = {each: _call_names(each, included) for each in Library}
    for file, library in FILES.items():
        sources[f"{file}.cpp"] = _entry_points(file, names[library], sources["runtime.cpp"])
    name = "cuda-" + cache.digest(sources, tools.host_compiler(), Path(__file__).read_bytes())[:16]
    return cached(name, lambda: _built(sources), fallback)


def cached(name: str, build: Callable[[], Mapping[str, bytes]], fallback: Path) -> Path:
    """The folder of that name, with the files that `build` gives."""
    for place in (cache.folder().absolute() / name, fallback / name):
        if cache.is_whole(place):
            return place
    files = build()
    try:
        cache.store_files(place := cache.folder().absolute() / name, files)
    except PtxscopeError:
        cache.store_files(place := fallback / name, files)
    return place


def _built(sources: Mapping[str, str]) -> dict[str, bytes]:
    with scratch.folder() as place:
        for file, text in sources.items():
            (place / file).write_text(text)
        # It stays loaded, since it redirects other files' calls to itself.
        link(place, CLIENT_FILE, *_CLIENT_SOURCES, "-O1", "-pthread", "-ldl", "-Wl,-z,nodelete")
        link(place, AUDIT_FILE, "audit.cpp", "-nostdlib", "-ffreestanding", "-fno-stack-protector")
        for file, library in FILES.items():
            # NVIDIA's symbols are versioned by their file's name, but for the driver's.
            flags = [] if library == Library.DRIVER else ["-Wl,--default-symver"]
            flags += ["runtime.cpp"] if library == Library.RUNTIME else []
            link(place, file, f"{file}.cpp", *flags, CLIENT_FILE, "-Wl,-rpath,$ORIGIN")
            shutil.copy(place / file, place / Path(file).stem)  # for the linker's -l
        return {each.name: each.read_bytes() for each in place.glob("lib*")}


def link(place: Path, file: str, *inputs: str) -> None:
    compiler = tools.host_compiler_path()
    flags = ["-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{file}", "-o", file]
    if (done := tools.run([compiler, *flags, *inputs], place)).returncode:
        raise PtxscopeError(f"{compiler} cannot build {file}:\n{done.stderr.strip()}")


def _call_names(library: Library, included: Sequence[str]) -> set[str]:
    """Returns every name that a program may link to. `included` are further folders of headers."""
    if library == Library.RUNTIME:
        listed = tools.run(["nm", "-D", "--defined-only", toolkit.runtime_path()]).stdout
        return set(re.findall(r" T (\w+)", listed))
    text = toolkit.header_text(_HEADERS[library], included)
    found = re.findall(r"\b(cu\w+_v\d\b|cu\w+(?=\())", text)
    per_thread = re.findall(r"__CUDA_API_(PT..)\((\w+)\)", text)
    found += [f"{name}_{ending.lower()}" for ending, name in per_thread]
    return {name for name in found if re.match(rf"{library.value}[A-Z]", name)}


def _entry_points(file: str, listed: set[str], hand_written: str) -> str:
    """Writes a library's entry points.

    Calls that we lack get one too, so that a program which never makes them still runs.
    """
    ending = CUDA_12 if file == _RUNTIME_12_FILE else ""
    own = {name for name in CALLS if Library.of(name) == FILES[file]}
    names = listed | {name.removesuffix(ending) for name in own if ending or CUDA_12 not in name}
    if ending:
        names |= cuda_12.LACKING
        names |= {f"{name}_ptsz" for name in names - listed}
    wanted = sorted(name for name in names if f" {name}(" not in hand_written)
    lines = (_entry_point(name, name + ending) for name in wanted)
    return "\n".join(['#include "client.h"', "using namespace ptxscope;", *lines, ""])


def _entry_point(symbol: str, name: str) -> str:
    call = entry_point_of(plain_name(name))
    parameters, words = [], []
    for n, (kind, width) in enumerate(
        zip(call.parameters, call.widths, strict=True) if call else ()
    ):
        is_real = kind in (ctypes.c_float, ctypes.c_double)
        parameters.append(f"double a{n}" if is_real else f"Value<{width}> a{n}")
        words += [f"bits_of(a{n})"] if is_real else [f"a{n}.words[{at}]" for at in range(width)]
    send = "defer" if call and call.is_deferred else "call"
    body = f'Word all[] = {{{", ".join(words) or 0}}}; return {send}("{name}", all, {len(words)});'
    return f'extern "C" Word {symbol}({", ".join(parameters)}) {{ {body} }}'
