"""Regenerates the four tables and two figures of Sarkar (2026), arXiv 2607.02541.

    make paper [SWEEP=DIR]

Static columns are computed from the bundled Triton pairs, under the paper's Triton 3.0.0 and the
installed one. Our times come from the sweeps in studies/sweeps, or from SWEEP, and stand beside the
published ones.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import replace

import ptxscope
from ptxscope.errors import PtxscopeError
from ptxscope.report import figures, markdown
from ptxscope.report.document import Block, Heading, Paragraph
from ptxscope.report.sweeps import of_section
from ptxscope.results import KernelDiff, Section
from ptxscope.support.files import write_atomically
from ptxscope.sweeps import analysis, frames, records
from studies import measured
from studies.tables import PAGE, markdown_table, publish

PUBLISHED = pd.read_csv(Path(__file__).with_name("published.csv"), comment="#", index_col="pair")
GPUS = {
    "RTX 3060": "sm_86",
    "A10": "sm_86",
    "L40S": "sm_89",
    "A100 SXM4": "sm_80",
    "H100 NVL": "sm_90",
}
ARCHS = sorted(set(GPUS.values()))
MAIN_GPU = "RTX 3060"
MAIN_ARCH = GPUS[MAIN_GPU]
PAPERS_DELTAS = ("ptx_registers", "ptx_unpredicated")
SOURCES = "Ours: measured by ptxscope sweep. Published: Sarkar (2026), arXiv 2607.02541."
SHAPES = (
    "Our times are of the kernel alone, at sizes that fill the GPU. The published ones are at "
    "small sizes, and include allocation and copies."
)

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


def of_the_nine(timings: pd.DataFrame) -> pd.DataFrame:
    own = timings[timings["pair"].isin(["triton_" + pair for pair in PUBLISHED.index])]
    if own.empty:
        raise PtxscopeError("the sweep has no timings of the paper's Triton pairs; sweep on a GPU")
    return own.assign(item=own["pair"].str.removeprefix("triton_"))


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


def _deltas(kernel: KernelDiff, names: tuple[str, str] = PAPERS_DELTAS) -> str:
    return " / ".join(f"{kernel.delta[name]:+}".replace("+0", "0") for name in names)


def _published_deltas(row: Any) -> str:
    return f"{row['d_regs']:+} / {row['d_instrs']:+}".replace("+0", "0")


def table_1(static: Static, ours: pd.DataFrame) -> Section:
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
            cells[f"ms, published: {MAIN_GPU}"] = row[f"{word}_ms"]
            for gpu, times in ours.groupby("gpu", sort=False):
                us = times.set_index("item")[f"{side}_us"].get(pair)
                cells[f"ms, ours: {_short(gpu)}"] = us and us / 1000
            rows.append(cells)
    note = f"PTX registers / unpredicated instructions / local accesses, for {MAIN_ARCH}. {SHAPES}"
    return analysis.section("table_1", "Table 1. Each kernel", rows, note, "")


def table_2(static: Static, ours: pd.DataFrame) -> Section:
    rows = []
    for pair, row in PUBLISHED.iterrows():
        cells = {"pair": pair, "published": f"{row['class']} {_published_deltas(row)}"}
        for compiler, results in static.items():
            kernel = results[str(pair), MAIN_ARCH]
            cells[compiler] = f"{kernel.code} {_deltas(kernel)}"
        cells[f"Δperf%, published: {MAIN_GPU}"] = f"{row[MAIN_GPU]:+.1f}"
        for gpu, times in ours.groupby("gpu", sort=False):
            found = (
                f"{each.speed} {each.delta_pct:+.2f} ({each.low_pct:+.2f} to {each.high_pct:+.2f})"
                for each in times[times["item"] == pair].itertuples()
            )
            cells[f"Δperf%, ours: {_short(gpu)}"] = next(found, "-")
        rows.append(cells)
    note = f"Verdict, Δregisters / Δinstructions, for {MAIN_ARCH}. Intervals are 99%."
    return analysis.section("table_2", "Table 2. Paired deltas", rows, note, "")


def static_deltas(static: Static) -> str:
    """The evaluation page's table."""
    rows = (
        {"Δregisters / Δinstructions": pair, "published": _published_deltas(row)}
        | {name: _deltas(results[str(pair), MAIN_ARCH]) for name, results in static.items()}
        for pair, row in PUBLISHED.iterrows()
    )
    return markdown_table(pd.DataFrame(rows))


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


def table_4(grid: pd.DataFrame) -> Section:
    names = [name.replace("\n", " ") for name in grid.columns]
    cells = grid.set_axis(names, axis=1).map("{:+.1f}".format, na_action="ignore")
    rows = [{"pair": pair, **row} for pair, row in cells.to_dict("index").items()]
    return analysis.section("table_4", "Table 4. Δperf% on each GPU", rows, SHAPES, "")


def both_grids(ours: pd.DataFrame) -> pd.DataFrame:
    own = analysis.timing_grid(ours).rename(columns=lambda gpu: f"ours:\n{_short(gpu)}")
    published = analysis.timing_grid(published_timings()).add_prefix("published:\n")
    return pd.concat([own, published], axis=1).sort_index()


def _short(gpu: str) -> str:
    return gpu.removeprefix("NVIDIA ")


def draw(ours: pd.DataFrame, out: Path) -> None:
    """The paper's two figures, with our times beside the published ones."""
    gpu, published = ours["gpu"].iloc[0], published_timings()
    panels = {
        f"ours: {_short(gpu)}, with 99% intervals": ours[ours["gpu"] == gpu],
        f"published: {MAIN_GPU}": published[published["gpu"] == MAIN_GPU],
    }
    title = "Static against measured change, in the paper's nine pairs"
    figures.save(figures.scatter(panels, "ptx_unpredicated", title, SOURCES), out, "figure-1")
    heat_map = figures.heat_map(both_grids(ours), SOURCES, rule_after=ours["gpu"].nunique())
    figures.save(heat_map, out, "figure-2")


def beyond_the_nine(timings: pd.DataFrame, out: Path) -> Iterator[Section]:
    """The same questions on the whole corpus. Figures 3 and 4 are of the first GPU."""
    yield measured.noise(timings)
    for number, (gpu, own) in enumerate(timings.groupby("gpu", sort=False)):
        scored = dict(measured.scores(own))
        yield measured.signal_table(gpu, scored)
        if not number:
            figures.save(figures.corpus_scatter(gpu, own), out, "figure-3")
            figures.save(measured.signal_figure(gpu, scored), out, "figure-4")
    yield analysis.concordance(timings)


def rank_statistics(ours: pd.DataFrame) -> Iterator[Section]:
    for source, timings in (("ours", ours), ("published", published_timings())):
        papers_own = timings.assign(**dict.fromkeys(set(frames.DELTAS) - set(PAPERS_DELTAS)))
        for section in (analysis.correlations(papers_own), analysis.concordance(timings)):
            yield replace(section, title=f"{section.title} (the nine pairs, {source})")


def regenerate(out: Path, pythons: list[str], sweeps: list[Path], page: Path | None = None) -> str:
    timings, provenance = measured.load(sweeps)
    ours = of_the_nine(timings)
    static = compile_pairs(out, pythons)
    if page:
        publish("static-deltas", static_deltas(static), page)
    draw(ours, out)
    sections = [
        provenance,
        table_1(static, ours),
        table_2(static, ours),
        *table_3(static),
        table_4(both_grids(ours)),
        *rank_statistics(ours),
        *beyond_the_nine(timings, out),
    ]
    blocks: list[Block] = [Heading("The paper, regenerated"), Paragraph(SOURCES)]
    blocks += (block for section in sections for block in of_section(section))
    text = markdown.render(blocks, limit=None)
    write_atomically(out / "tables.md", text.encode())
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old-python", required=True, help="an interpreter with Triton 3.0.0")
    parser.add_argument("--sweep", type=Path, help="take our times from this sweep")
    parser.add_argument("--out", type=Path, default=Path("out/paper"))
    given = parser.parse_args()
    try:
        sweeps = [given.sweep] if given.sweep else measured.stored()
        print(regenerate(given.out, [given.old_python, sys.executable], sweeps, PAGE))
    except PtxscopeError as error:
        parser.exit(2, f"{error}\n")
    print(f"The tables and figures are in {given.out}")


if __name__ == "__main__":
    main()
