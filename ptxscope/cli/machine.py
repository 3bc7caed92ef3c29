"""The commands about this machine."""

from pathlib import Path

import click

from ptxscope.cli import flags
from ptxscope.cli.output import emit, write
from ptxscope.errors import PtxscopeError


@click.command(cls=flags.Command)
@flags.output()
def doctor(form: str | None, output: Path | None) -> int:
    """Say which tools and GPUs were found, and how to mend the rest.

    Exits with 2 if a tool that every diff needs is missing. Having no GPU is no error.

    \b
    Example:
      ptxscope doctor
    """
    from ptxscope.cli.doctor import examine
    from ptxscope.report.inspections import of_checkup

    result = examine()
    emit(result, of_checkup(result), form, output)
    return 2 if any(not each.ok and each.needed_for == "code" for each in result.probes) else 0


@click.command(cls=flags.Command)
@click.argument("names", metavar="[NAME|FILE]...", nargs=-1)
@click.option("--probe", is_flag=True, help="Write a device file for a local GPU.")
@click.option("--gpu", metavar="N", help="Which to probe. Default: the first.")
@flags.output()
def devices(
    names: tuple[str, ...],
    probe: bool,
    gpu: str | None,
    form: str | None,
    output: Path | None,
) -> None:
    """List device descriptions and the peaks that they imply.

    \b
    Example:
      ptxscope devices
      ptxscope devices --probe -o mine.yaml
    """
    from ptxscope.hardware import descriptions
    from ptxscope.report.hardware import of_devices
    from ptxscope.results import Devices

    if probe:
        from ptxscope.gpu.probe import describe
        from ptxscope.options import Options
        from ptxscope.review.diff import survey_for

        survey = survey_for(Options.of({"gpu": gpu}))
        if survey.problem:
            raise PtxscopeError(f"--probe: {survey.problem}")
        return write(describe(survey.gpus[0]), output)
    found = [descriptions.find(name) for name in names]
    result = Devices(devices=tuple(each.info() for each in found or descriptions.bundled()))
    emit(result, of_devices(result, with_sources=bool(found)), form, output)
