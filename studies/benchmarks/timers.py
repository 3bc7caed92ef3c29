"""What the benchmarks share."""

import os
import re
import resource
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PTXSCOPE = [sys.executable, "-m", "ptxscope"]


class Row(NamedTuple):
    benchmark: str
    ours: str
    peer: str
    result: str
    target: str


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median, with all that it starts. A busy machine moves it less than the clock."""

    def now() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def once() -> float:
        start = now()
        work()
        return now() - start

    return statistics.median(once() for _ in range(repeats))


def run(*words: object, cache: Path | None = None, cwd: Path | None = None) -> int:
    """Runs a command; gives its own peak memory in MB, without that of the tools it starts."""
    env = os.environ | ({"PTXSCOPE_CACHE": str(cache)} if cache else {})
    command, peak = list(map(str, words)), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env, cwd=cwd) as process:
        ended = os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 0.05)[0]:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
        os.close(ended)
    assert process.returncode == 0, words
    return peak >> 10


def ratio(name: str, ours: float, peer: float, target: str) -> Row:
    return Row(name, f"{ours:.2f} s", f"{peer:.2f} s", f"{ours / peer:.2f}x", target)
