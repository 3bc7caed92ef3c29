"""The command for CI."""

import sys
from pathlib import Path
from typing import Any

import click

from ptxscope.cli import flags
from ptxscope.cli.output import emit, format_of, progress_bar, write
from ptxscope.errors import PtxscopeError


@click.command(cls=flags.CompilingCommand)
@click.argument("stray", required=False, metavar="")
@click.option("--against", metavar="REV", help="Compare with this git revision, not the baseline.")
@click.option("--update", is_flag=True, help="Write the baseline.")
@click.option(
    "--config", type=flags.PATH, metavar="FILE", help="Default: ptxscope.toml, here or above."
)
@click.option("--annotate", is_flag=True, help="Print GitHub's line annotations to standard error.")
@flags.everything
@flags.compiling
@flags.recording
@flags.benchmarking
@flags.running
@flags.estimating
@flags.output("sarif")
@flags.also_as("sarif", "SARIF, for code scanning")
def check(
    stray: str | None,
    config: Path | None,
    update: bool,
    annotate: bool,
    everything: bool,
    form: str | None,
    output: Path | None,
    sarif: Path | None,
    **options: Any,
) -> int:
    """Gate a repository by the rules in its ptxscope.toml.

    Exits with 1 if a rule fails, and with 2 if one cannot be judged.

    \b
    Example:
      ptxscope check --against origin/main
    """
    from ptxscope.gate import check as gate
    from ptxscope.options import Options
    from ptxscope.report import checks
    from ptxscope.report.sarif import of_check as to_sarif
    from ptxscope.results import STATUSES

    if stray:
        raise PtxscopeError(
            f"check takes its files from ptxscope.toml; did you mean --against {stray}?"
        )
    with progress_bar() as progress:
        result = gate.check(config, Options.of(options | {"progress": progress}), update)
    form = format_of(form, output, sarif=".sarif")
    if form == "sarif":
        write(to_sarif(result), output)
    elif form == "html" and not update:
        from ptxscope.report import html

        write(html.of_check(result), output)
    else:
        emit(result, checks.of_check(result, everything), form, output)
    if sarif:
        write(to_sarif(result), sarif)
    if annotate:
        sys.stderr.write(checks.annotations(result))
    return STATUSES[result.outcome]
