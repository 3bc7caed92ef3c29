"""What the counters and the estimate add to a diff."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from ptxscope.sweeps.corpus import bundled, find_pairs
from studies.benchmarks.timers import PTXSCOPE, Row, cpu_seconds, run

_EVERY = 16  # of the corpus's pairs, one in this many is timed
_MATMUL = "tiled_matmul_missing_barrier"


def _added(words: list[object], cache: Path) -> tuple[float, float]:
    """The seconds with the estimate and without. The first time, nvdisasm is not yet cached."""
    command = [*PTXSCOPE, "diff", *words]
    run(*command, "--no-estimate", cache=cache)
    without = cpu_seconds(lambda: run(*command, "--no-estimate", cache=cache))
    return cpu_seconds(lambda: run(*command, cache=cache)), without


def estimates(scratch: Path) -> Iterator[Row]:
    found = find_pairs(bundled())
    pairs = [each for each in found if not (each.about().arch or each.about().run)][::_EVERY]
    times = [
        _added([each.side("correct"), each.side("buggy")], scratch / "cache") for each in pairs
    ]
    added = [ours - peer for ours, peer in times]
    ours, peer = (statistics.median(each) for each in zip(*times, strict=True))
    yield Row(
        f"`diff` on {len(pairs)} corpus pairs, against `--no-estimate`, medians",
        f"{ours:.2f} s",
        f"{peer:.2f} s",
        f"adds {statistics.median(added):.2f} s; at most {max(added):.2f} s",
        "≤ 1 s",
    )
    folder = bundled() / _MATMUL
    (launch := scratch / "large.toml").write_text(
        (folder / "launch.toml").read_text().replace("1024", "4096")
    )
    sides = [folder / "correct.cu", folder / "buggy.cu"]
    ours, peer = _added([*sides, "--launch", launch], scratch / "other")
    name = "The same for a 4,096³ matmul"
    yield Row(name, f"{ours:.2f} s", f"{peer:.2f} s", f"adds {ours - peer:.2f} s", "≤ 5 s")
