"""The commands over a corpus: sweep and report."""

from pathlib import Path
from typing import Any

import click

from ptxscope.cli import flags
from ptxscope.cli.output import complain, conclude, emit, format_of, progress_bar, write


@click.command(cls=flags.CompilingCommand)
@click.argument("corpus", required=False, type=flags.PATH)
@click.option("--out", required=True, type=flags.PATH, metavar="DIR", help="Where records go.")
@click.option("--pair", "pairs", multiple=True, metavar="GLOB", help="Only the pairs that match.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@flags.compiling
@flags.gating
@flags.running
@flags.output()
def sweep(
    corpus: Path | None,
    form: str | None,
    output: Path | None,
    fail_on: tuple[str, ...],
    **options: Any,
) -> int:
    """Run diff over a corpus of pairs, and store the results.

    A pair is a folder with correct.cu and buggy.cu, or .py. The default corpus is the bundled one.
    Run it again to resume: only what is missing or out of date is done.

    \b
    Example:
      ptxscope sweep --out results --arch sm_80,sm_90
    """
    from ptxscope.gate import fail_on as gate
    from ptxscope.report.sweeps import of_sweep
    from ptxscope.sweeps import records
    from ptxscope.sweeps.sweep import sweep as run

    gates = gate.parse(fail_on)
    with progress_bar() as progress:
        result = run(corpus, progress=progress, joint="slower" in gates, **options)
    emit(result, of_sweep(result), form, output)
    stored = (records.read(Path(path)).result for path in result.records if gates)
    kernels = [kernel for each in stored if each for kernel in each.kernels]
    return conclude(kernels, gates, result.errors)


@click.command()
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
    """Merge sweeps, and say where the signals agree.

    A FILE holds kernel-suite records; --format suite writes a timed sweep as one.

    \b
    Example:
      ptxscope report results-a100 results-h100 -o report.html
    """
    from ptxscope.report.data import to_csv, to_json
    from ptxscope.report.sweeps import of_report
    from ptxscope.sweeps import analysis, reporting, suites

    found = reporting.compile_report(paths, device)
    match format_of(form, output):
        case "csv":
            own = [
                row for each in found.report.sections if each.key == "suite" for row in each.rows
            ]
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
