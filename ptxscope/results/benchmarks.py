"""What `--bench` gives: the time of each kernel's launches together, and of them all."""

from typing import Literal

from msgspec import Struct


class BenchSide(Struct, frozen=True, kw_only=True):
    launches: int = 0
    left_out: int = 0  # those among them that have no time
    total_us: float = 0  # of the rest


class BenchKernel(Struct, frozen=True, kw_only=True):
    name: str
    old: BenchSide | None  # None under `run`
    new: BenchSide
    delta_pct: float | None = None  # None unless the sides' totals are of the same work
    doubts: tuple[str, ...] = ()  # why launches are left out, and what their times rest on


class Benchmark(Struct, frozen=True, kw_only=True):
    """A benchmark's times on one architecture. Measured and estimated ones are never added."""

    arch: str
    basis: Literal["measured", "estimated"]
    device: str
    kernels: tuple[BenchKernel, ...]
    old: BenchSide | None
    new: BenchSide
    delta_pct: float | None = None
    notes: tuple[str, ...] = ()
