"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import gc
import io
import os
import sys
from typing import NoReturn

import click

from ptxscope.cli import gate, interrupts, kernels, machine, programs, streams, sweeps
from ptxscope.cli.output import complain
from ptxscope.errors import PtxscopeError
from ptxscope.support import collector
from ptxscope.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="ptxscope")
def commands() -> None:
    """Reviews a change to a GPU kernel: its compiled code, its outputs and its speed.

    \b
    Example:
      ptxscope diff old.cu new.cu
    """


for command in (
    kernels.diff,
    kernels.inspect,
    kernels.init,
    programs.run,
    programs.verify,
    gate.check,
    sweeps.sweep,
    sweeps.report,
    kernels.roofline,
    machine.devices,
    machine.doctor,
):
    commands.add_command(command)


def main() -> NoReturn:
    gc.set_threshold(collector.YOUNG_OBJECTS)
    # As NumPy loads, each of its idle threads would spin for 2^28 cycles before it slept.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    streams.guard()
    try:
        with interrupts.as_keyboard_interrupt():
            status = commands.main(prog_name="ptxscope", standalone_mode=False)
            sys.stdout.flush()
    except PtxscopeError as error:
        complain(f"ptxscope: {error}")
        status = 2
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        complain(usage.getvalue().rstrip())
        status = 2
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except streams.ReaderGone:
        status = 141
    except Exception:
        # Python's own status for this is 1, which a script would read as a tripped gate.
        sys.excepthook(*sys.exc_info())
        complain("ptxscope: this is a bug in ptxscope; please report it with the inputs")
        status = 2
    gc.freeze()  # spares a last collection over everything that was loaded
    sys.exit(status or 0)
