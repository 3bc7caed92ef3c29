"""The commands that run a user's code on the emulator: run and verify."""

import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ptxscope.cli import flags
from ptxscope.cli.output import emit, format_of, write
from ptxscope.errors import PtxscopeError

if TYPE_CHECKING:
    from ptxscope.results import ProgramRun

_SECONDS_BETWEEN_LINES = {True: 0.1, False: 15}  # on a terminal, and in a log


class _ProgressLine:
    """One line that is rubbed out again, since the program writes to the same terminal."""

    def __init__(self) -> None:
        self.is_terminal, self.due = sys.stderr.isatty(), 0.0

    def __call__(self, done: int, total: int, name: str) -> None:
        from ptxscope.report.document import printable

        if done == total:
            self.clear()
        elif (now := time.monotonic()) >= self.due:
            self.due = now + _SECONDS_BETWEEN_LINES[self.is_terminal]
            line = printable(f"ptxscope: {done:,} of {total:,} blocks of {name}")
            width = shutil.get_terminal_size().columns - 1
            self._write(f"\r\x1b[K{line[:width]}" if self.is_terminal else f"{line[:200]}\n")

    def clear(self) -> None:
        if self.is_terminal and self.due:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)


@click.command(cls=flags.Command, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--device", metavar="NAME|FILE", help="The GPU that it sees. Default: an A100.")
@click.option("--arch", metavar="sm_80", help="Default: the device's.")
@click.option("-I", "include", multiple=True, metavar="DIR", help="An include folder, for a .cu.")
@click.option("-D", "define", multiple=True, metavar="NAME=VALUE", help="A macro, for a .cu.")
@click.option("--flags", "nvcc_flags", default="", metavar="FLAGS", help="More for nvcc.")
@click.option("--no-cache", "cache", flag_value=False, default=True, help="Compile afresh.")
@click.option("-j", "--jobs", type=int, metavar="N", help="Cores for a launch. Default: all.")
@click.option("--max-steps", type=float, metavar="N", help="For one launch. Default: 1e12.")
@click.option("--max-memory", type=int, metavar="MB", help="For one launch. Default: half of all.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For the command. Default: none.")
@click.option(
    "--bench", "is_bench", is_flag=True, help="Estimate large launches, and check a part."
)
@click.option(
    "--max-recorded", type=int, metavar="MB", help="Of inputs, for --bench. Default: 1024."
)
@flags.everything
@flags.output("junit")
@flags.also_as("junit", "JUnit XML, with a test for each kernel")
def run(
    command: tuple[str, ...],
    nvcc_flags: str,
    is_bench: bool,
    everything: bool,
    form: str | None,
    output: Path | None,
    junit: Path | None,
    **options: Any,
) -> int:
    """Run a program with the emulator as its GPU, and check every launch.

    A .cu file as the command is built first. Exits with 1 if the program fails or a kernel faults,
    and with 2 if a launch could not be run, or there was none.

    \b
    Example:
      ptxscope run -- pytest tests/test_norm.py
      ptxscope run -I include -- reduce.cu 4096
    """
    from ptxscope.host import command_runs
    from ptxscope.options import Options
    from ptxscope.report.junit import of_program as to_junit
    from ptxscope.report.programs import of_program
    from ptxscope.results import STATUSES

    try:
        options["flags"] = shlex.split(nvcc_flags)
    except ValueError as error:
        raise PtxscopeError(f"--flags: {error}; check its quotes") from None
    progress = _ProgressLine()
    chosen = Options.of(options | {"run_timeout": options["timeout"], "progress": progress})
    form = format_of(form, output, junit=".xml")
    is_text = form == "text"
    # A summary that another program will read has standard output to itself.
    streams = command_runs.Streams(stdout=None if is_text or output else sys.stderr.fileno())

    def summarise(result: "ProgramRun") -> int:
        progress.clear()
        if is_text and not output:
            print()
        if form == "junit":
            write(to_junit(result), output)
        else:
            emit(result, of_program(result, everything or form == "html"), form, output)
        if junit:
            write(to_junit(result), junit)
        return STATUSES[result.outcome]

    try:
        if is_bench:
            from ptxscope.review import bench_run

            return summarise(bench_run.run(command, chosen, streams))
        return summarise(command_runs.run(command, chosen, streams))
    except command_runs.Interrupted as interrupted:
        summarise(interrupted.result)
        raise


@click.command(cls=flags.Command)
@click.argument("reference", type=flags.PATH)
@click.argument("candidate", type=flags.PATH)
@click.option("-D", "define", multiple=True, metavar="NAME=VALUE", help="A module-level size.")
@click.option("--rtol", type=float, metavar="X", help="Default: by the result's type.")
@click.option("--keep-sizes", is_flag=True, help="Search the data, and no other sizes.")
@click.option("--forward-only", is_flag=True, help="Leave its own backward unchecked.")
@click.option("--search", type=int, metavar="N", help="More inputs to try. Default: 100.")
@click.option("--seed", type=int, metavar="N", help="Seeds weights and inputs. Default: 0.")
@click.option("--device", metavar="NAME|FILE", help="The GPU that it sees. Default: an A100.")
@click.option("--arch", metavar="sm_80", help="Default: the device's.")
@click.option("--triton-python", metavar="PYTHON", help="Whose Triton and PyTorch to use.")
@click.option("--no-cache", "cache", flag_value=False, default=True, help="Compile afresh.")
@click.option("-j", "--jobs", type=int, metavar="N", help="Cores for a launch. Default: all.")
@click.option("--max-steps", type=float, metavar="N", help="To run a launch whole. Default: 4e9.")
@click.option("--max-memory", type=int, metavar="MB", help="Default: half of all.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For all of it. Default: none.")
@flags.estimating
@flags.everything
@flags.output()
def verify(
    reference: Path,
    candidate: Path,
    everything: bool,
    form: str | None,
    output: Path | None,
    **options: Any,
) -> int:
    """Check a PyTorch module with custom kernels against a plain one.

    REFERENCE defines Model, get_inputs and get_init_inputs, and CANDIDATE defines ModelNew. Exits
    with 0 if it passed, 1 if it failed, and 2 if that is unknown.

    \b
    Example:
      ptxscope verify softmax.py softmax_triton.py -D batch_size=8
    """
    from ptxscope.report.verification import of_verification
    from ptxscope.results import STATUSES
    from ptxscope.review.verification.verify import verify

    progress = _ProgressLine()
    result = verify(reference, candidate, progress=progress, **options)
    progress.clear()
    emit(
        result,
        of_verification(result, everything or format_of(form, output) == "html"),
        form,
        output,
    )
    return STATUSES[result.outcome]
