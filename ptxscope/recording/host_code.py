"""The text of a program's host code, to tell whether a change touches an order that rests on it."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ptxscope.compare.outline import Outlines, Statement
from ptxscope.host.session import Session
from ptxscope.inputs import provenance
from ptxscope.inputs.sources import Sources
from ptxscope.toolchain import cache
from ptxscope.toolchain.nvcc import is_library_file

_FOR_DEVICE = re.compile(r"__global__|__device__|@(?:\w+\.)*jit\b")


def of(session: Session, files: Iterable[str]) -> frozenset[str]:
    """Returns each file's host statements, without comments, strings or spaces, and any `-D`.

    It is empty unless a doubt rests on them. Where no source is found, the programs stand in.
    """
    if not (doubts := [each for each in session.doubts if each.topic]):
        return frozenset()
    paths = {str(path) for each in session.device_code for path in provenance.host_sources(each)}
    paths |= {*files, *(each.caller.rpartition(":")[0] for each in doubts)}
    sources = Sources()
    for path in (each for each in paths if not is_library_file(each)):
        with contextlib.suppress(OSError):
            sources.texts[path] = Path(path).read_text(errors="replace")
    outlines = Outlines(sources)
    texts = ("".join(_host_texts(outlines.of(path).statements)) for path in sources.texts)
    code = frozenset(filter(None, texts)) or frozenset(_digests(session))
    return code.union(each for each in session.options.compiling.flags if each.startswith("-D"))


def _host_texts(statements: Iterable[Statement]) -> Iterator[str]:
    for each in statements:
        header = each.function.statements[0].text.partition("{")[0] if each.function else ""
        if "__host__" in header or not _FOR_DEVICE.search(header):
            indent = each.indent if each.places[0].path.endswith(".py") else ""
            yield f"{indent}{''.join(each.text.split())}"


def _digests(session: Session) -> Iterator[str]:
    for each in session.device_code:
        with contextlib.suppress(OSError):
            yield cache.digest(each.file.read_bytes())
