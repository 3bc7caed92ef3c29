"""The files that some sources name, found without compiling them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ptxscope.inputs.database import PATH_FLAG
from ptxscope.support.files import decode, read_bytes

_NAMED_FILE = re.compile(r"""#\s*include\s*["<](.+?)[">]|["']([^"'\n]+\.(?:npy|cuh|h|hpp))["']""")
_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?import\s+\(?([\w., ]+)", re.MULTILINE)


def files(starts: Iterable[Path], include: Sequence[str], flags: Iterable[str]) -> dict[str, bytes]:
    """The content of each, by absolute path."""
    words = iter(flags)
    named = [flag[2] or next(words, "") for flag in map(PATH_FLAG.fullmatch, words) if flag]
    paths = (os.environ.get(name, "") for name in ("CPATH", "PYTHONPATH"))
    folders = [*include, *named, *":".join(paths).split(":")]
    queue = list(starts)
    found: dict[str, bytes] = {}
    for path in queue:
        if (name := os.path.abspath(path)) not in found and os.path.isfile(path):
            found[name] = read_bytes(path)
            for relative in _mentions(path, decode(found[name])):
                queue += (Path(f, relative) for f in (str(path.parent), *folders) if f)
    return found


def _mentions(path: Path, text: str) -> Iterator[str]:
    """Relative paths that the file may mean; most will not exist."""
    yield from (header or quoted for header, quoted in _NAMED_FILE.findall(text))
    for package, names in _IMPORT.findall(text) if path.suffix.lower() == ".py" else ():
        up = "../" * max(len(package) - len(package.lstrip(".")) - 1, 0)
        base = package.strip(".").replace(".", "/")
        for name in ("", *re.findall(r"[\w.]+", names)):
            module = up + os.path.join(base, name.replace(".", "/")).rstrip("/")
            yield from (f"{module}.py", os.path.join(module, "__init__.py"))
