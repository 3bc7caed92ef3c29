"""Regenerates the four tables and two figures of Sarkar (2026), arXiv 2607.02541.

    make paper [SWEEP=DIR]

Static columns are computed from the bundled Triton pairs, under the paper's Triton 3.0.0 and the
installed one. Times come from SWEEP if given, and otherwise from the published table.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import ptxscope
from ptxscope.errors import PtxscopeError
from ptxscope.report import figures, markdown
from ptxscope.report.document import Block, Heading, Paragraph
from ptxscope.report.sweeps import of_section
from ptxscope.results import KernelDiff, Section
from ptxscope.support.files import write_atomically
from ptxscope.sweeps import analysis, frames, records

PUBLISHED = pd.read_csv(Path(__file__).with_name("published.csv"), comment="#", index_col="pair")
GPUS = {
    "RTX 3060": "sm_86",
    "A10": "sm_86",
    "L40S": "sm_89",
    "A100 SXM4": "sm_80",
    "H100 NVL": "sm_90",
}
ARCHS = sorted(set(GPUS.values()))
MAIN_ARCH = GPUS["RTX 3060"]
CREDIT = "PUBLISHED figures from Sarkar (2026), arXiv 2607.02541; not measured by ptxscope."

Static = dict[str, dict[tuple[str, str], KernelDiff]]  # compiler -> (pair, arch) -> result


def published_timings() -> pd.DataFrame:
    return frames.timings_frame(
        {
            "pair": pair,
            "item": pair,
            "gpu": gpu,
            "code": row["class"],
            "delta_pct": row[gpu],
            "ptx_unpredicated": row["d_instrs"],
            "ptx_registers": row["d_regs"],
        }
        for gpu in GPUS
        for pair, row in PUBLISHED.iterrows()
    )


def swept_timings(folder: Path) -> pd.DataFrame:
    timings = analysis.one_timing_each(frames.merge([folder]).timings)
    timings = timings[timings["pair"].isin(["triton_" + pair for pair in PUBLISHED.index])]
    if timings.empty:
        raise PtxscopeError(f"{folder}: has no timings of the paper's Triton pairs; sweep on a GPU")
    return timings.assign(item=timings["pair"].str.removeprefix("triton_"))


def compile_pairs(out: Path, pythons: list[str]) -> Static:
    static: Static = {}
    for number, python in enumerate(pythons):
        pairs = ["triton_" + pair for pair in PUBLISHED.index]
        done = ptxscope.sweep(
            out=out / f"sweep-{number}", pairs=pairs, arch=ARCHS, static=True, triton_python=python
        )
        if done.errors:
            raise PtxscopeError(done.errors[0])
        for record in (records.read(Path(path)) for path in done.records):
            assert record.result and record.paper
            results = static.setdefault(record.result.new_compiler, {})
            results[record.paper, record.arch] = record.result.kernels[0]
    return static


def _deltas(
    kernel: KernelDiff, names: tuple[str, str] = ("ptx_registers", "ptx_unpredicated")
) -> str:
    return " / ".join(f"{kernel.delta[name]:+}".replace("+0", "0") for name in names)


def _published_deltas(row: Any) -> str:
    return f"{row['d_regs']:+} / {row['d_instrs']:+}".replace("+0", "0")


def table_1(static: Static, swept: Path | None) -> Section:
    timed: dict[object, Any] = {}
    for record in records.read_all(swept) if swept else ():
        if record.result and record.pair.startswith("triton_"):
            timed.setdefault(
                record.paper, next((s for s in record.result.kernels[0].speed if s.old), None)
            )
    rows = []
    for pair, row in PUBLISHED.dropna().iterrows():
        for word, side in (("correct", "old"), ("buggy", "new")):
            cells: dict[str, Any] = {"kernel": f"{pair} ({word})"}
            cells["published"] = f"{row[f'{word}_regs']:.0f} / {row[f'{word}_instrs']:.0f} / 0"
            for compiler, results in static.items():
                own = getattr(results[str(pair), MAIN_ARCH], side)
                cells[compiler] = (
                    f"{own.ptx_registers} / {own.ptx_unpredicated} / {own.ptx_local_accesses}"
                )
            cells["published ms"] = row[f"{word}_ms"]
            if speed := timed.get(pair):
                cells[f"measured ms, {speed.gpu}"] = getattr(speed, side).median_us / 1000
            rows.append(cells)
    note = f"PTX registers / unpredicated instructions / local accesses, for {MAIN_ARCH}."
    return analysis.section("table_1", "Table 1. Each kernel", rows, note, "")


def table_2(static: Static, grid: pd.DataFrame, source: str) -> Section:
    rows = []
    for pair, row in PUBLISHED.iterrows():
        cells = {"pair": pair, "published": f"{row['class']} {_published_deltas(row)}"}
        for compiler, results in static.items():
            kernel = results[str(pair), MAIN_ARCH]
            cells[compiler] = f"{kernel.code} {_deltas(kernel)}"
        rows.append(cells | {f"Δperf%, {grid.columns[0]}": grid.iloc[:, 0].get(pair)})
    note = f"Verdict, Δregisters / Δinstructions, for {MAIN_ARCH}. Times: {source}"
    return analysis.section("table_2", "Table 2. Paired deltas", rows, note, "")


def table_3(static: Static) -> Iterator[Section]:
    for compiler, results in static.items():
        rows = []
        for pair, row in PUBLISHED.iterrows():
            kernels = {arch: results[str(pair), arch] for arch in ARCHS}
            in_ptx = " or ".join(dict.fromkeys(map(_deltas, kernels.values())))
            in_sass = {
                f"SASS {a}": _deltas(k, ("registers", "sass_instructions"))
                for a, k in kernels.items()
            }
            rows.append(
                {"pair": pair, "published": _published_deltas(row), "PTX": in_ptx, **in_sass}
            )
        note = "Δregisters / Δinstructions. The paper's are in PTX, and equal on its five GPUs."
        yield analysis.section(
            "table_3", f"Table 3. Static deltas across GPUs, {compiler}", rows, note, ""
        )


def table_4(grid: pd.DataFrame, source: str) -> Section:
    rows = [{"pair": pair, **row} for pair, row in grid.round(1).to_dict("index").items()]
    return analysis.section("table_4", "Table 4. Δperf% on each GPU", rows, source, "")


def regenerate(out: Path, pythons: list[str], swept: Path | None) -> str:
    timings = swept_timings(swept) if swept else published_timings()
    source = "Measured by ptxscope sweep." if swept else CREDIT
    static = compile_pairs(out, pythons)
    grid = analysis.timing_grid(timings)
    first_gpu = timings[timings["gpu"] == grid.columns[0]]
    figures.save(figures.scatter(first_gpu, "ptx_unpredicated", source), out, "figure-1")
    figures.save(figures.heat_map(grid, source), out, "figure-2")
    blocks: list[Block] = [
        Heading("The paper, regenerated"),
        Paragraph(f"Columns named published: {CREDIT}"),
    ]
    tables = [
        table_1(static, swept),
        table_2(static, grid, source),
        *table_3(static),
        table_4(grid, source),
    ]
    for section in (*tables, analysis.correlations(timings), analysis.concordance(timings)):
        blocks += of_section(section)
    text = markdown.render(
        [*blocks, Paragraph(f"The last two tables use Table 4's times. {source}")]
    )
    write_atomically(out / "tables.md", text.encode())
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old-python", required=True, help="an interpreter with Triton 3.0.0")
    parser.add_argument("--sweep", type=Path, help="take the times from this sweep")
    parser.add_argument("--out", type=Path, default=Path("out/paper"))
    given = parser.parse_args()
    try:
        print(regenerate(given.out, [given.old_python, sys.executable], given.sweep))
    except PtxscopeError as error:
        parser.exit(2, f"{error}\n")
    print(f"The tables and figures are in {given.out}")


if __name__ == "__main__":
    main()
