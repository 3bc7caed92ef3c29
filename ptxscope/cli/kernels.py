"""The commands that take kernels: diff, inspect, init and roofline."""

from pathlib import Path
from typing import Any

import click

from ptxscope.cli import flags
from ptxscope.cli.output import (
    complain,
    conclude,
    emit,
    format_of,
    progress_bar,
    write,
)
from ptxscope.errors import PtxscopeError


@click.command(cls=flags.CompilingCommand)
@click.argument("old")
@click.argument("new", required=False)
@flags.sides
@flags.compiling
@flags.describing
@flags.recording
@flags.benchmarking
@flags.running
@flags.estimating
@click.option("--profiles", metavar="OLD.csv,NEW.csv", help="Show Nsight Compute's exports too.")
@click.option("--save-witness", type=flags.PATH, metavar="FILE", help="Save a failing run as .npz.")
@flags.output()
def diff(
    old: str,
    new: str | None,
    form: str | None,
    output: Path | None,
    everything: bool,
    fail_on: tuple[str, ...],
    **options: Any,
) -> int:
    """Compare two versions: code, outputs and speed.

    An input is CUDA source, PTX, a Triton file, a binary, a folder, or REV:path.

    --fail-on takes outputs, stricter, slower, likely-slower, change, logic, a code verdict, and
    regression or one of its rules: spills, local-memory, occupancy, unlaunchable, fp64,
    narrower-access, lost-readonly, lost-tensor-core, lost-barrier, uncoalesced, bank-conflicts,
    lost-precision, nondeterministic, lost-pipelining and compiler-warning.

    \b
    Example:
      ptxscope diff old.cu new.cu --arch sm_80,sm_90 --fail-on regression,outputs
      ptxscope diff --against main src/gemm.cu
      ptxscope diff --against main ops/norm.py --run "pytest tests/test_norm.py"
      ptxscope diff --against main ops/norm.py --bench "python bench_norm.py"
    """
    from ptxscope.gate import diff as gated
    from ptxscope.gate import fail_on as gate
    from ptxscope.report import reviews

    gates = gate.parse(fail_on)
    options |= {"joint": "slower" in gates, "detail": format_of(form, output) == "html"}
    with progress_bar() as progress:
        result = gated.diff(old, new, fail_on=gates, progress=progress, **options)
    if options["detail"]:
        from ptxscope.report import html

        write(html.of_diff(result), output)
    else:
        emit(result, reviews.of_diff(result, everything), form, output)
    if options["save_witness"] and not any(
        k.outputs.verdict in ("differ", "fault") for k in result.kernels
    ):
        complain(f"{options['save_witness']}: not written, as no run failed")
    return conclude(result.kernels, gates, result.errors, result.outputs)


@click.command(cls=flags.CompilingCommand)
@click.argument("source", metavar="INPUT")
@flags.compiling
@flags.describing
@click.option("--static", is_flag=True, help="Run nothing: no counters, and no `reference`.")
@flags.emulating
@click.option("--save-witness", type=flags.PATH, metavar="FILE", help="Save a failing run as .npz.")
@flags.output()
def inspect(
    source: str,
    form: str | None,
    output: Path | None,
    everything: bool,
    fail_on: tuple[str, ...],
    **options: Any,
) -> int:
    """List one input's kernels, numbers and findings.

    A kernel with a launch file is run for its counters, and checked against any `reference`.

    \b
    Example:
      ptxscope inspect kernels.cu --arch sm_90 --block 128 --fail-on spills
    """
    from ptxscope.gate import fail_on as gate
    from ptxscope.report.inspections import of_inspection
    from ptxscope.review.inspect import inspect as inspected

    gates = gate.parse(fail_on, (*gate.FINDING_GATES, "outputs"))
    result = inspected(source, **options)
    everything |= format_of(form, output) == "html"
    emit(result, of_inspection(result, everything), form, output, result.errors)
    return conclude(result.kernels, gates, result.errors)


@click.command(cls=flags.CompilingCommand)
@click.argument("source", metavar="INPUT")
@flags.compiling
@flags.recording
@click.option("-o", "--output", type=flags.PATH, metavar="FILE", help="Write the draft here.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def init(source: str, output: Path | None, force: bool, **options: Any) -> None:
    """Draft a launch file from a kernel's signature, or from a command's launches.

    \b
    Example:
      ptxscope init saxpy.cu -o saxpy.launch.toml
      ptxscope init norm.py --run "pytest test_norm.py" -o norm.launch.toml
    """
    from ptxscope.options import Options
    from ptxscope.review.init import draft_launch

    if output and output.is_file() and output.stat().st_size and not force:
        raise PtxscopeError(f"{output}: exists already; name another file, or add --force")
    chosen = Options.of(options)
    if not chosen.program.run:
        return write(draft_launch(source, chosen), output, force)
    from ptxscope.review import init_recorded

    beside = None if str(output) == "-" else output
    write(init_recorded.draft_launch(source, chosen, beside), output, force)


@click.command(cls=flags.CompilingCommand)
@click.argument("source", metavar="INPUT")
@flags.compiling
@flags.launch
@flags.running
@flags.output()
def roofline(source: str, form: str | None, output: Path | None, **options: Any) -> int:
    """Give a kernel's least time on a device, and what sets it.

    On a GPU of that name it is timed too. Exits with 2 if its FLOPs and bytes could not be had.

    \b
    Example:
      ptxscope roofline corpus/softmax/correct.cu --device a100
    """
    from ptxscope.report.hardware import of_rooflines
    from ptxscope.review import diff as review

    with progress_bar() as progress:
        result = review.roofline(source, progress=progress, **options)
    emit(result, of_rooflines(result), form, output)
    return 2 if any(each.reason for kernel in result.kernels for each in kernel.rooflines) else 0
