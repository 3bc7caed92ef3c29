"""Writes the table in docs/evaluation.md, or prints the parts named on the command line."""

import compileall
import gc
import os
import platform
import sys
import tempfile
from pathlib import Path

import pandas as pd

import ptxscope
from ptxscope.toolchain import tools
from studies.benchmarks import emulator, estimate, programs, reviews, static, throughput
from studies.tables import markdown_table, publish

PARTS = (
    static.diff,
    static.sweeps,
    static.libraries,
    static.parsing,
    static.scaling,
    emulator.peers,
    emulator.limits,
    throughput.atomics,
    throughput.assorted,
    emulator.growth,
    emulator.corpus,
    estimate.estimates,
    reviews.gross_difference,
    reviews.tenfold,
    reviews.builds,
    programs.tiny_launches,
    programs.launches,
)


def main() -> None:
    compileall.compile_dir(Path(ptxscope.__file__).parent, quiet=1)  # as pip does on install
    rows = []
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            gc.collect()
            with tempfile.TemporaryDirectory() as scratch:
                rows += list(part(Path(scratch)))
            print(part.__name__, "done", file=sys.stderr)
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    machine = (
        f"Measured on {cores}, with Python {platform.python_version()} and {tools.find_nvcc()}."
    )
    table = markdown_table(pd.DataFrame(rows)).strip().replace("\\`", "`")  # the names hold code
    results = f"{machine}\n\n{table}\n"
    print(results)
    if not sys.argv[1:]:
        publish("benchmarks", results)


if __name__ == "__main__":
    main()
