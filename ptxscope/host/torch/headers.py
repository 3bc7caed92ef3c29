"""Lighter headers to try in place of PyTorch's, which take nearly all of a compile's time."""

import re
from collections.abc import Iterator
from pathlib import Path

from ptxscope.toolchain.pytorch import HEADERS

_BINDS = r"PYBIND11_|\b(py|pybind11)::"
_NEEDS_ALL = r"\btorch::(nn|autograd)::"
_VARIANT = r"(_symint)?(_outf?|_)?$"  # of an operator, in that operator's header
_NEEDS_LISTS = r"\b(device_of|cat|stack)\("
_BINDINGS = "#include <torch/csrc/Exceptions.h>\n#include <torch/csrc/utils/pybind.h>\n"
# Bindings in a header of the user's would compile, and then take no tensor.
_NO_BINDINGS = "#pragma GCC poison pybind11 PYBIND11_MODULE\n"


def choices(source: Path, folder: Path) -> Iterator[list[str]]:
    """Yields the flags for each set of headers, the lightest first.

    It writes headers for this source in the folder.
    """
    text = source.read_text(errors="replace")
    if re.search(_NEEDS_ALL, text):
        return
    names = sorted({re.sub(_VARIANT, "", each, count=1) for each in re.findall(r"\w+", text, re.A)})
    operators = (f"<ATen/ops/{name}.h>" for name in names)
    (folder / "ptxscope_operators.h").write_text(
        "".join(f"#if __has_include({each})\n#include {each}\n#endif\n" for each in operators)
    )
    binds = re.search(_BINDS, text)
    lists = "#include <ATen/DeviceGuard.h>\n" if re.search(_NEEDS_LISTS, text) else ""
    (folder / "ptxscope_extras.h").write_text(lists + (_BINDINGS if binds else _NO_BINDINGS))
    yield [f"-I{HEADERS / 'bare'}", f"-I{folder}"]
    if source.suffix == ".cu" and not binds:
        yield [f"-I{HEADERS / 'light'}"]
