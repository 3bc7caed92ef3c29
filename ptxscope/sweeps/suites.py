"""Kernel-suite records: a row for each kernel, with its shape, precision, best time and TFLOP/s."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.results import Bound, Section
from ptxscope.speed import roofline
from ptxscope.support import documents
from ptxscope.support.files import read_text
from ptxscope.support.words import show_shape
from ptxscope.sweeps.records import Record

Positive = Annotated[float, msgspec.Meta(gt=1e-12, lt=1e30)]
Quantity = Annotated[float, msgspec.Meta(ge=0, lt=1e30)]
# The units that a GEMM of each precision runs on, and the bytes of an element.
_PRECISIONS = {
    "fp64": ("f64", 8),
    "fp32": ("f32", 4),
    "tf32": ("tensor_tf32", 4),
    "fp16": ("tensor_f16", 2),
    "bf16": ("tensor_bf16", 2),
    "fp8": ("tensor_fp8", 1),
    "int8": ("tensor_int8", 1),
}
_RATE_SLACK = 1e-3  # the stated TFLOP/s is rounded too
_FEWEST_DECIMALS = 3  # that a time was written with; JSON drops trailing zeros
_SHORT = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


class SuiteEntry(msgspec.Struct, kw_only=True):
    kernel: str
    timestamp_utc: str | None = None
    arch: str | None = None
    shape: str | None = None
    precision: str | None = None
    best_ms: Positive | None = None
    tflops: Quantity | None = None
    source_artifact: str | None = None
    # ptxscope's own, since its kernels are not all GEMMs.
    group: str | None = None
    flops: Quantity | None = None
    bytes: Quantity | None = None


class Suite(msgspec.Struct, kw_only=True):
    title: str | None = None
    updated_utc: str | None = None
    campaign: str | None = None
    hardware_class: str | None = None
    rows: list[SuiteEntry]


def read(path: Path) -> Suite:
    try:
        document = msgspec.json.decode(read_text(path))
    except (msgspec.DecodeError, RecursionError) as error:
        raise PtxscopeError(
            f"{path}: {error}; give a sweep's folder or a kernel-suite file"
        ) from None
    return documents.convert(document, Suite, path)


def _work(entry: SuiteEntry) -> tuple[float | None, float | None]:
    """FLOPs, and the least traffic: for a GEMM, each matrix once."""
    sizes = re.fullmatch(
        r"(\d{1,9})[x×](\d{1,9})[x×](\d{1,9})", (entry.shape or "").lower().replace(" ", "")
    )
    if entry.group or not sizes:
        return entry.flops and round(entry.flops), entry.bytes and round(entry.bytes)
    m, n, k = map(int, sizes.groups())
    width = _PRECISIONS.get((entry.precision or "").lower())
    return 2 * m * n * k, width[1] * (m * k + k * n + m * n) if width else None


def _check(entry: SuiteEntry, flops: float | None) -> str:
    """Checks the stated TFLOP/s against the time, allowing for the rounding of both."""
    if entry.tflops is None or not (flops and entry.best_ms):
        return "not stated" if entry.tflops is None else "cannot be checked"
    decimals = len(f"{entry.best_ms:.9f}".rstrip("0").partition(".")[2])
    slack = 0.5 * 10 ** -max(decimals, _FEWEST_DECIMALS)
    low, high = (flops / 1e9 / max(entry.best_ms + step, 1e-12) for step in (slack, -slack))
    agrees = (1 - _RATE_SLACK) * low <= entry.tflops <= (1 + _RATE_SLACK) * high
    return "agrees" if agrees else "DISAGREES"


def _likeness(entry: SuiteEntry) -> tuple[str, ...]:
    """The key that groups comparable rows; empty if the row has no shape or precision."""
    if not (entry.shape and entry.precision):
        return ()
    return entry.group or "", entry.shape.lower(), entry.precision.lower()


def _placed(entry: SuiteEntry, device: DeviceDescription) -> Bound | None:
    (flops, moved), units = _work(entry), _PRECISIONS.get((entry.precision or "").lower())
    if not (units and flops and moved and entry.best_ms):
        return None
    return roofline.achieved(roofline.bound(device, {units[0]: flops}, moved), 1e3 * entry.best_ms)


def _row(entry: SuiteEntry, best_ms: float | None) -> dict[str, Any]:
    (flops, moved), time = _work(entry), entry.best_ms
    return {
        "kernel": entry.kernel,
        "shape": entry.shape,
        "precision": entry.precision,
        "ms": time,
        "x best": time / best_ms if time and best_ms else None,
        "TFLOP/s": flops / time / 1e9 if flops and time else None,
        "stated": entry.tflops,
        "check": _check(entry, flops),
        "FLOP/byte": flops / moved if flops and moved else None,
    }


def analyse(
    suite: Suite, name: str, device: DeviceDescription | None
) -> tuple[Section, list[tuple[str, Bound]]]:
    """The table, and each row's place on the device's roofline."""
    best_ms: dict[tuple[str, ...], float | None] = {}  # by likeness; the sort puts it first
    rows, points = [], []
    for entry in sorted(suite.rows, key=lambda e: (_likeness(e) or ("~",), e.best_ms or math.inf)):
        likeness = _likeness(entry)
        rows.append(_row(entry, best_ms.setdefault(likeness, entry.best_ms) if likeness else None))
        if device:
            placed = _placed(entry, device)
            rows[-1]["limit"] = placed and placed.limit
            rows[-1]["share of bound"] = placed and placed.share_of_bound
            if placed:
                points.append((f"{entry.shape} {entry.precision}", placed))
    where = (
        f"The bound is for {device.name}." if device else "--device places the rows on a roofline."
    )
    note = f"Times are as recorded in {name}. A group has one shape and precision. {where}"
    title = " on ".join(filter(None, [suite.campaign or suite.title or name, suite.hardware_class]))
    return Section(key="suite", title=title, rows=tuple(rows), note=note), points


def export(records: Iterable[Record]) -> Suite:
    timed = list(_entries(records))
    if not timed:
        raise PtxscopeError("the sweep has no timings to export; sweep on a machine with a GPU")
    return Suite(
        title="ptxscope sweep",
        updated_utc=max(entry.timestamp_utc or "" for _, entry in timed),
        hardware_class=", ".join(dict.fromkeys(gpu for gpu, _ in timed)),
        rows=[entry for _, entry in timed],
    )


def _entries(records: Iterable[Record]) -> Iterator[tuple[str, SuiteEntry]]:
    for record in records:
        for kernel in record.result.kernels if record.result else ():
            for speed in kernel.speed:
                shape = speed.shape or {}
                text = show_shape(shape) or "fixed"
                text = "{M}x{N}x{K}".format(**shape) if set(shape) == set("MNK") else text
                placed = next((each for each in kernel.rooflines if each.shape == shape), None)
                for side, word in (("old", "correct"), ("new", "buggy")):
                    if not (timing := getattr(speed, side)) or not timing.min_us:
                        continue
                    bound = getattr(placed, side, None)
                    entry = SuiteEntry(
                        kernel=f"{record.pair}/{word}/{kernel.name}",
                        timestamp_utc=record.finished,
                        arch=record.arch.replace("_", ""),
                        shape=text,
                        precision=_SHORT.get(speed.dtype or "", speed.dtype),
                        best_ms=timing.min_us / 1e3,
                        tflops=bound and bound.flops / timing.min_us / 1e6,
                        group=f"{record.pair}/{kernel.name} on {record.gpu}",
                        flops=bound and bound.flops,
                        bytes=bound and bound.bytes,
                    )
                    yield record.gpu or "", entry
