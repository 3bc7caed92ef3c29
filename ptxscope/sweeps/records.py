"""What a sweep stores: one JSON file for each pair, architecture and GPU."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from ptxscope.errors import PtxscopeError
from ptxscope.gate import diff as gated
from ptxscope.outputs.labels import Label
from ptxscope.outputs.observations import Observation, SideFault, gap
from ptxscope.results import Diff, KernelDiff, Outputs
from ptxscope.support.files import read_text, write_atomically
from ptxscope.toolchain.cache import digest

FORMAT = 1
T = TypeVar("T")


class Stamp(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a record that says whether it is still current."""

    format: int
    inputs: str = ""  # a digest of the files that went in
    settings: str = ""  # and of the options that shape a result
    tools: str = ""  # ptxscope's release and the compilers, on the machine that did the work
    error: str | None = None
    finished: str = ""  # UTC, ISO 8601


class Record(Stamp, frozen=True, kw_only=True):
    pair: str
    arch: str
    gpu: str | None = None
    label: str | None = None
    labelled_by: str | None = None
    change: str | None = None
    paper: str | None = None
    result: Diff | None = None


def path_of(out: Path, pair: str, arch: str, gpu: str | None) -> Path:
    return out / "records" / file_name(".".join(filter(None, (pair, arch, gpu))))


def file_name(name: str) -> str:
    """A file name that any file system takes, and that no other `name` maps to."""
    safe = re.sub(r"[^a-z0-9_.-]+", "-", name.lower())[:150].lstrip(".")
    return f"{safe}{'' if safe == name else '.' + digest(name)[:8]}.json"


def write(path: Path, record: Stamp) -> None:
    write_atomically(path, msgspec.json.encode(record) + b"\n")


def is_current(path: Path, inputs: str, settings: str, tools: set[str]) -> bool:
    """Whether a stored record can be reused. A failure cannot, as its cause may have passed."""
    try:
        stamp = _decode(path, Stamp)
    except PtxscopeError:  # absent or damaged
        return False
    _check_format(stamp, path)
    is_alike = (stamp.inputs, stamp.settings) == (inputs, settings) and stamp.tools in tools
    return is_alike and not stamp.error


def read(path: Path) -> Record:
    """Releases before 0.3 stored no outcomes, so those are worked out from their verdicts."""
    record = read_as(path, Record)
    if not record.result or read_as(path, _Outcome).result.get("outcome"):
        return record
    kernels = tuple(replace(each, outputs=_with_outcome(each)) for each in record.result.kernels)
    return replace(record, result=gated.judged(replace(record.result, kernels=kernels)))


class _Outcome(msgspec.Struct):
    result: dict[str, msgspec.Raw]


def _with_outcome(kernel: KernelDiff) -> Outputs:
    stored = kernel.outputs
    is_open = stored.verdict == "not_run" and kernel.code in ("semantic", "structural", "codegen")
    seen = Observation(
        label=Label(is_guessed=stored.launch == "guessed"),
        values=stored.verdict if stored.verdict in ("same", "differ") else stored.values,
        fault=SideFault(stored.side or "new", None, "") if stored.verdict == "fault" else None,
        gap=gap("not-run", stored.reason or "it was not run", "sweep again") if is_open else None,
        right=stored.right,
    )
    return replace(stored, outcome=seen.outcome, gaps=seen.gaps)


def read_as(path: Path, kind: type[T]) -> T:
    _check_format(_decode(path, Stamp), path)
    return _decode(path, kind)


def stored_in(out: Path) -> list[Path]:
    return sorted((out / "records").glob("*.json"))


def read_all(out: Path) -> Iterator[Record]:
    if not (paths := stored_in(out)):
        raise PtxscopeError(f"{out}: holds no sweep; make one with `ptxscope sweep --out DIR`")
    return map(read, paths)


def _decode(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(read_text(path), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise PtxscopeError(f"{path}: damaged ({error}); delete it and sweep again") from None


def _check_format(stamp: Stamp, path: Path) -> None:
    if stamp.format > FORMAT:
        raise PtxscopeError(f"{path}: is in format {stamp.format}, from a newer ptxscope; upgrade")
