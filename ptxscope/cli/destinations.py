"""No flag that writes a file may replace one of the command's inputs."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError

_WRITING = {
    "output": "-o",
    "save_witness": "--save-witness",
    "sarif": "--sarif",
    "junit": "--junit",
}
_NAMING_NO_FILE = ("form", "kernel", "fail_on", "show", "arch", "against", *_WRITING)
_INPUT_ENDINGS = (
    ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".inl", ".ptx", ".py",
    ".toml",
)  # fmt: skip
_INPUT_NAMES = ("compile_commands.json", "Makefile", "CMakeLists.txt")
_STORED = re.compile(rb'\{\s*"format":')  # a baseline, or a sweep's record
_HEAD_BYTES = 4096


def check(parameters: Mapping[str, Any]) -> None:
    """Raises if an output flag names an input. It runs first, so that no work is lost."""
    targets = {flag: parameters[name] for name, flag in _WRITING.items() if parameters.get(name)}
    written = {flag: os.path.realpath(path) for flag, path in targets.items()}
    if len(set(written.values())) < len(written):
        raise PtxscopeError(
            f"{targets['-o']}: {' and '.join(targets)} both name it; give two files"
        )
    named = set(map(os.path.realpath, _words(parameters)))
    for flag, real in written.items():
        path = targets[flag]
        is_redrafted = parameters.get("force") and path.suffix.lower() == ".toml"
        is_input = real in named or (
            flag != "--save-witness" and not is_redrafted and _is_no_report(path)
        )
        if is_input and os.path.isfile(real):
            raise PtxscopeError(f"{path}: {flag} would overwrite this input; name another file")


def _words(parameters: Mapping[str, Any]) -> Iterator[str]:
    """Yields each word that could name a file, also inside `REV:path::kernel` or a command."""
    for name, given in parameters.items():
        for value in given if isinstance(given, tuple | list) else [given]:
            if name not in _NAMING_NO_FILE and isinstance(value, str | Path):
                yield from filter(None, [str(value), *re.split(r"""[\s,:=;<'"]""", str(value))])


def _is_no_report(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    is_named_so = path.suffix.lower() in _INPUT_ENDINGS or path.name in _INPUT_NAMES
    return is_named_so or b"\0" in head or bool(_STORED.match(head))
