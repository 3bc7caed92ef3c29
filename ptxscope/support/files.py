"""Reading files as people save them, and writing them whole or not at all."""

import contextlib
import io
import json
import os
import re
from pathlib import Path

from ptxscope.errors import PtxscopeError

MAX_TEXT_BYTES = 256 << 20
_read: set[str] = set()  # real paths


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if not path.is_file():
            problem = "not a regular file" if path.exists() else "no such file"
            raise PtxscopeError(f"{path}: {problem}; check the path")
        if path.stat().st_size > limit:
            raise PtxscopeError(f"{path}: larger than the limit of {limit >> 20} MB; split it")
        _read.add(os.path.realpath(path))
        return path.read_bytes()
    except OSError as error:
        raise PtxscopeError(f"{path}: cannot read it ({error.strerror})") from None


def was_read(path: Path) -> bool:
    """Whether this process has read the file as an input."""
    return os.path.realpath(path) in _read


def find_file(folder: Path, name: str) -> Path | None:
    """Ignores letter case, since the file may come from Windows or macOS."""
    if os.path.isfile(folder / name):
        return folder / name
    with contextlib.suppress(OSError):
        alike = (path for path in folder.iterdir() if path.name.lower() == name.lower())
        return min(filter(Path.is_file, alike), default=None)
    return None


def is_environment(folder: Path) -> bool:
    """Whether it is a virtual environment or one of conda's."""
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def decode(data: bytes) -> str:
    """Text with Unix line ends, from UTF-8 or UTF-16. Other bytes become U+FFFD."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    text = decode(read_bytes(path, limit))
    if "\0" in text.rstrip("\0"):
        raise PtxscopeError(f"{path}: holds binary data, not text; check that it is the right file")
    return text.rstrip("\0")  # NVRTC ends its PTX with a NUL


def read_source(path: Path) -> bytes:
    """Reads CUDA or Python source. Neither nvcc nor Python takes UTF-16."""
    if b"\0" in (data := read_bytes(path)):
        raise PtxscopeError(f"{path}: is UTF-16 or binary data; save it as UTF-8")
    return data


def check_storable(path: Path | str) -> None:
    """JSON has no way to hold a name that is not UTF-8."""
    if re.search("[\ud800-\udfff]", str(path)):
        raise PtxscopeError(f"{path}: the name is not UTF-8, so it cannot be stored; rename it")


def write_atomically(path: Path, data: bytes) -> None:
    """A reader, or a run after a kill, sees the old content or the new, never a part."""
    try:
        if path.exists() and not path.is_file():  # /dev/stdout, a pipe
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise PtxscopeError(
            f"{path}: cannot write it ({error.strerror}); choose another place"
        ) from None
