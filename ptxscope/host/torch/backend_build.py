"""Builds the backend for one installation of PyTorch, once, and a CUDA_HOME for its extensions."""

import re
import shlex
import sys
import threading
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.host.cudart import library
from ptxscope.host.device import toolkit
from ptxscope.host.session import Session
from ptxscope.host.torch.messages import Install
from ptxscope.support import scratch
from ptxscope.support.files import read_text
from ptxscope.toolchain import cache, pytorch, tools

BACKEND_FILE = "libptxscope-torch.so"
_STAND_INS = ("libc10_cuda.so", "libtorch_cuda.so")  # empty, as the backend has their functions
_SOURCES = Path(__file__).with_name("backend")
_PURE_METHOD = re.compile(r"virtual ((?:[^;{}]|{[\d, ]*})*?\)(?:\s+const)?)\s*=\s*0;")
_ADDRESS_TAKER = re.compile(r"_ZNK2at10TensorBase\d+(?:const_|mutable_)?data_ptrI\w+")
# What only some releases have: a macro for each, with the header that tells, and how.
_FEATURES = {
    "HAS_ACCELERATOR_ERROR": ("c10/util/Exception.h", "AcceleratorError"),
    "LINKS_STREAM_METHODS": ("c10/cuda/CUDAStream.h", "bool query() const;"),
}
_lock = threading.Lock()  # a command's processes may all start at once


def install(request: Install, session: Session) -> dict[str, object]:
    with _lock:
        runtime = Path(request.libraries)
        folder = _backend(request, runtime, session.folder)
        home = session.folder / f"home-{folder.name}"
        if not home.exists():
            _make_home(home, [folder, runtime], session)
    major, minor = divmod(toolkit.version() // 10, 100)
    return {
        "backend": str(folder / BACKEND_FILE),
        "stand_ins": [str(folder / each) for each in _STAND_INS],
        "home": str(home),
        "version": f"{major}.{minor}",
    }


def _backend(request: Install, runtime: Path, fallback: Path) -> Path:
    paths = [*sorted(_SOURCES.iterdir()), library.SOURCES / "client.h"]
    sources = {path.name: path.read_text() for path in paths}
    release = request.version, request.commit, request.uses_cxx11_abi
    key = cache.digest(sources, release, tools.host_compiler(), Path(__file__).read_bytes())
    return library.cached(f"torch-{key[:16]}", lambda: _built(request, runtime), fallback)


def prepare(package: Path, place: Path) -> list[str]:
    """Writes what is generated for this PyTorch. Gives the compiler's flags, and then the file."""
    declared = (
        f"-D{macro}"
        for macro, (header, text) in _FEATURES.items()
        if text in read_text(package / "include" / header)
    )
    (place / "allocator_methods.inc").write_text(_allocator_methods(package / "include"))
    listed = tools.run(["nm", "-D", "--defined-only", str(package / "lib/libtorch_cpu.so")]).stdout
    takers = (f"PTXSCOPE_NOTES_VIEW({each})\n" for each in _ADDRESS_TAKER.findall(listed))
    (place / "address_takers.inc").write_text("".join(takers))
    # As one file, since PyTorch's headers take most of the time. clang's analyser knows the name.
    parts = (f'#include "{path}"\n' for path in sorted(_SOURCES.glob("*.cpp")))
    (whole := place / "UnifiedSource.cpp").write_text("".join(parts))
    others = place, package / "include", pytorch.HEADERS, toolkit.include_folder()
    folders = f"-I{library.SOURCES}", *(f"-isystem{each}" for each in others)
    return [pytorch.standard(package), *declared, *folders, str(whole)]


def _built(request: Install, runtime: Path) -> dict[str, bytes]:
    package = Path(request.package)
    with scratch.folder() as place:
        flags = [
            *("-O1", "-w", f"-D_GLIBCXX_USE_CXX11_ABI={request.uses_cxx11_abi:d}"),
            *prepare(package, place),
            *(f"-L{package / 'lib'}", "-lc10", "-ltorch_cpu"),
            *(str(runtime / each) for each in (toolkit.RUNTIME_FILE, library.CLIENT_FILE)),
        ]
        try:
            library.link(place, BACKEND_FILE, *flags)
        except PtxscopeError as error:
            first = re.search(r".*error.*", str(error))
            raise PtxscopeError(
                f"{package}: ptxscope's backend does not build against PyTorch {request.version} "
                f"({first[0] if first else error}); install a release that its manual names"
            ) from None
        for each in _STAND_INS:
            library.link(place, each, "-xc++", "/dev/null")
        return {each.name: each.read_bytes() for each in place.glob("lib*")}


def _allocator_methods(headers: Path) -> str:
    """A body that raises, for each pure method of this release's CUDAAllocator."""
    paths = (
        headers / "c10/core/CachingDeviceAllocator.h",
        headers / "c10/cuda/CUDACachingAllocator.h",
    )
    text = re.sub(r"//.*", "", "".join(read_text(each) for each in paths if each.exists()))
    classes = re.findall(r"^\w+ [\w ]*(?:Device|CUDA)Allocator :.*?^};", text, re.M | re.S)
    body = """{ TORCH_CHECK_NOT_IMPLEMENTED(false, "ptxscope's allocator has no ", __func__); }"""
    return "".join(f"{each} override {body}\n" for each in _PURE_METHOD.findall("".join(classes)))


def _make_home(home: Path, libraries: list[Path], session: Session) -> None:
    """Makes a CUDA_HOME with our libraries, whose compilers are compiler_wrapper.py."""
    for name in ("bin", "lib64"):
        (home / name).mkdir(parents=True)
    (home / "include").symlink_to(toolkit.include_folder())
    for each in (path for folder in libraries for path in folder.glob("lib*")):
        (home / "lib64" / each.name).symlink_to(each)
    use_cache = str(int(session.options.compiling.cache))
    settings = session.arch, use_cache, str(session.folder)
    for name, real in (("nvcc", tools.find_nvcc().path), ("g++", tools.host_compiler_path())):
        words = (
            sys.executable,
            "-P",
            "-m",
            "ptxscope.host.torch.compiler_wrapper",
            *settings,
            str(real),
        )
        (script := home / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        script.chmod(0o700)
