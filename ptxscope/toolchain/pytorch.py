"""The flags that PyTorch's own build gives a CUDA extension, found without importing PyTorch."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path

from ptxscope.support.files import read_text
from ptxscope.toolchain import tools

HEADERS = Path(__file__).with_name("include")  # that PyTorch's own need, and that may be missing
_HEADER = re.compile(r"(torch|ATen|c10|pybind11)/.*|Python\.h")
_FIND = (
    "import importlib.util, json, sysconfig; "
    "print(json.dumps([importlib.util.find_spec('torch').origin, sysconfig.get_path('include')]))"
)
# The macros choose between overloads, so they are part of what an extension's code means.
_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "-DTORCH_API_INCLUDE_EXTENSION_H",
    "-DTORCH_EXTENSION_NAME=extension",
    "--expt-relaxed-constexpr",
)


def provides(header: str) -> bool:
    return bool(_HEADER.fullmatch(header))


def extension_flags(python: str, given: Sequence[str]) -> tuple[str, ...] | None:
    """The user's flags among PyTorch's. None if that interpreter has no PyTorch."""
    if not (found := _installation(python)):
        return None
    package, python_headers = found
    folders = [
        package / "include",
        package / "include/torch/csrc/api/include",
        python_headers,
        *sorted(package.parent.glob("nvidia/*/include")),  # ATen/cuda includes cuBLAS's headers
        HEADERS,
    ]
    has_standard = any(flag.startswith(("-std", "--std")) for flag in given)
    chosen = [] if has_standard else [standard(package)]
    searched = (word for folder in folders for word in ("-isystem", str(folder)))
    return (*_FLAGS, *chosen, *given, *searched)


@functools.cache
def _installation(python: str) -> tuple[Path, Path] | None:
    done = tools.run([python, "-c", _FIND], Path(python).parent)
    if done.returncode:
        return None
    origin, python_headers = json.loads(done.stdout.splitlines()[-1])
    return Path(origin).parent, Path(python_headers)


def standard(package: Path) -> str:
    """The `-std=` flag of this PyTorch release, which only its build script states."""
    script = read_text(package / "utils/cpp_extension.py")
    return max(re.findall(r"-std=c\+\+\d\d", script), default="-std=c++17")
