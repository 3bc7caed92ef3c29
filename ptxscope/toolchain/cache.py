"""A bounded cache on disk that many processes can share and any can be killed over."""

import contextlib
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import write_atomically

T = TypeVar("T")
FORMAT = 1  # part of every key: raise it when the meaning of an entry changes
DEFAULT_MEGABYTES = 2048
_DIGEST_BYTES = 32
# The folder may hold the user's files too. The second is `write_atomically`'s, left by a kill.
_OWN_NAME = re.compile(r"\d+-[0-9a-f]{64}\.entry|\.[0-9a-f]{16}\.partial")
_COPIES = "inline"
_MANIFEST = "ptxscope-digests.json"


def folder() -> Path:
    if moved := os.environ.get("PTXSCOPE_CACHE"):
        return Path(moved)
    import platformdirs

    return platformdirs.user_cache_path("ptxscope")


def digest(*parts: object) -> str:
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        state.update(b"%d:" % len(data))
        state.update(data)
    return state.hexdigest()


def _path(key: str) -> Path:
    return folder() / f"{FORMAT}-{digest(key)}.entry"


def load(key: str, kind: type[T]) -> T | None:
    """Reads an entry. Gives None if it is absent or damaged, so that the caller rebuilds it."""
    try:
        data = _path(key).read_bytes()
        if hashlib.sha256(data[_DIGEST_BYTES:]).digest() != data[:_DIGEST_BYTES]:
            return None
        value = msgspec.msgpack.decode(data[_DIGEST_BYTES:], type=kind)
    except (OSError, msgspec.DecodeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(_path(key))  # eviction takes the least recently used
    return value


def store(key: str, value: object) -> None:
    limit = _limit()
    # A cache that cannot be written costs time, never the result.
    with contextlib.suppress(PtxscopeError, OSError, UnicodeError):
        payload = msgspec.msgpack.encode(value)
        write_atomically(_path(key), hashlib.sha256(payload).digest() + payload)
        _evict(limit)


def lasting_copy(source: Path) -> Path:
    """At a path that its name and content decide. It is evicted as an entry is."""
    content = source.read_bytes()
    copy = folder().absolute() / _COPIES / digest(content)[:16] / source.name
    try:
        if not (copy.is_file() and copy.read_bytes() == content):
            write_atomically(copy, content)
        os.utime(copy.parent)  # a new date on the file would make its builds look stale
    except (PtxscopeError, OSError):
        return source
    return copy


def store_files(place: Path, files: Mapping[str, bytes]) -> None:
    """Stores files that other programs read. Their digests go in a manifest beside them."""
    for name, content in files.items():
        write_atomically(place / name, content)
    digests = {name: digest(content) for name, content in files.items()}
    write_atomically(place / _MANIFEST, msgspec.json.encode(digests))


def is_whole(place: Path) -> bool:
    """Whether a folder holds just what `store_files` put there."""
    try:
        digests = msgspec.json.decode((place / _MANIFEST).read_bytes(), type=dict[str, str])
        return all(digest((place / name).read_bytes()) == each for name, each in digests.items())
    except (OSError, msgspec.DecodeError):
        return False


def damaged() -> list[Path]:
    return [each.parent for each in folder().glob(f"*/{_MANIFEST}") if not is_whole(each.parent)]


def _limit() -> int:
    text = os.environ.get("PTXSCOPE_CACHE_MB") or str(DEFAULT_MEGABYTES)
    try:
        return int(float(text) * 2**20)
    except (ValueError, OverflowError):
        raise PtxscopeError(f"PTXSCOPE_CACHE_MB is {text!r}; give a number of megabytes") from None


def _evict(limit: int) -> None:
    entries = []
    for entry in os.scandir(folder()):
        if _OWN_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for copy in folder().glob(f"{_COPIES}/{'[0-9a-f]' * 16}/*.cu"):
        with contextlib.suppress(FileNotFoundError):
            entries.append((copy.parent.stat().st_mtime_ns, copy.stat().st_size, str(copy)))
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        if path.endswith(".cu"):
            with contextlib.suppress(OSError):
                Path(path).parent.rmdir()
        excess -= size
