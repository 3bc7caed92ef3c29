"""The commands over a corpus, or over a kernel's variants: sweep and report."""

from pathlib import Path
from typing import Any

import click

from ptxscope.cli import flags
from ptxscope.cli.output import complain, conclude, emit, format_of, progress_bar, write
from ptxscope.errors import PtxscopeError

_MOST_ERRORS = 3  # variants tend to fail alike


@click.command(cls=flags.CompilingCommand)
@click.argument("corpus", metavar="[CORPUS|SOURCE]", required=False, type=flags.PATH)
@click.option("--out", required=True, type=flags.PATH, metavar="DIR", help="Where records go.")
@click.option("--pair", "pairs", multiple=True, metavar="GLOB", help="Only the pairs that match.")
@click.option("--variants", type=flags.PATH, metavar="FILE", help="Sets of parameters for SOURCE.")
@click.option("--sample", type=int, metavar="N", help="Only N of them, picked by --seed.")
@flags.launch
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@flags.compiling
@flags.gating
@flags.running
@flags.output()
def sweep(
    corpus: Path | None,
    variants: Path | None,
    form: str | None,
    output: Path | None,
    fail_on: tuple[str, ...],
    **options: Any,
) -> int:
    """Run diff over a corpus of pairs, or estimate a kernel's variants, and store the results.

    A pair is a folder with correct.cu and buggy.cu, or .py. The default corpus is the bundled one.
    Variants are listed in CSV, a Kernel Tuner cache or T4 results.
    Run it again to resume: only what is missing or out of date is done.

    \b
    Examples:
      ptxscope sweep --out results --arch sm_80,sm_90
      ptxscope sweep gemm.cu --variants tiles.csv --device h100-sxm5 --out tuned
    """
    if variants:
        if not corpus or fail_on or options.pop("pairs"):
            raise PtxscopeError("--variants needs a SOURCE, and takes neither --pair nor --fail-on")
        return _sweep_variants(corpus, variants, form, output, options)
    if options.pop("sample") is not None or (corpus and corpus.is_file()):
        raise PtxscopeError("a sweep of one source, or a --sample, needs --variants FILE")
    from ptxscope.gate import fail_on as gate
    from ptxscope.report.sweeps import of_sweep
    from ptxscope.results import OUTCOMES_WORST_FIRST
    from ptxscope.sweeps import records
    from ptxscope.sweeps.sweep import sweep as run

    gates = gate.parse(fail_on)
    with progress_bar() as progress:
        result = run(corpus, progress=progress, joint="slower" in gates, **options)
    emit(result, of_sweep(result), form, output)
    stored = (records.read(Path(path)).result for path in result.records if gates)
    diffs = list(filter(None, stored))
    kernels = [kernel for each in diffs for kernel in each.kernels]
    # A command's results, and an edit that no kernel was compiled from, belong to a whole pair.
    wholes = (each.outputs for each in diffs if each.outputs)
    whole = min(wholes, key=lambda each: OUTCOMES_WORST_FIRST.index(each.outcome), default=None)
    return conclude(kernels, gates, result.errors, whole)


def _sweep_variants(
    source: Path, variants: Path, form: str | None, output: Path | None, options: dict[str, Any]
) -> int:
    from ptxscope.report.variants import of_sweep
    from ptxscope.sweeps.variants.sweep import sweep_variants

    with progress_bar() as progress:
        result = sweep_variants(source, variants, progress=progress, **options)
    emit(result, of_sweep(result), form, output)
    errors = list(result.errors[:_MOST_ERRORS])
    if more := len(result.errors) - len(errors):
        errors.append(f"{more:,} more failed; `ptxscope report` lists them")
    return conclude([], [], errors)


@click.command(cls=flags.Command)
@click.argument("paths", metavar="DIR|FILE...", nargs=-1, required=True, type=flags.PATH)
@click.option("--figures", type=flags.PATH, metavar="DIR", help="Draw the figures, as SVG and PNG.")
@click.option("--all", "everything", is_flag=True, help="Cut nothing.")
@flags.device
@flags.output("csv", "suite")
def report(
    paths: tuple[Path, ...],
    figures: Path | None,
    everything: bool,
    device: str | None,
    form: str | None,
    output: Path | None,
) -> None:
    """Merge sweeps, and say where the signals agree. Rank any variants.

    A FILE holds kernel-suite records; --format suite writes a timed sweep as one.

    \b
    Example:
      ptxscope report results-a100 results-h100 -o report.html
    """
    from ptxscope.report.data import to_csv, to_json
    from ptxscope.report.sweeps import of_report
    from ptxscope.sweeps import analysis, reports, suites
    from ptxscope.sweeps.variants.analysis import flat_rows as variant_rows

    found = reports.compile_report(paths, device)
    match format_of(form, output):
        case "csv":
            own = [
                row for each in found.report.sections if each.key == "suite" for row in each.rows
            ]
            own += (row for tuning in found.tunings for row in variant_rows(tuning))
            write(to_csv(analysis.flat_rows(found.merged) + own), output)
        case "suite":
            write(to_json(suites.export(found.merged.records)), output)
        case "html":
            from ptxscope.report import agreement

            write(agreement.page(found), output)
        case _:
            emit(found.report, of_report(found.report, everything), form, output)
    if figures:
        from ptxscope.report import agreement
        from ptxscope.report.figures import save

        drawn = dict(agreement.drawings(found))
        for name, figure in drawn.items():
            save(figure, figures, name)
        complain(f"figures in {figures}: {', '.join(drawn) or 'none, with no data for any'}")
