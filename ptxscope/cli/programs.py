"""The command that takes a program: run."""

import os
import subprocess
import tempfile
from pathlib import Path

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
def run(command: tuple[str, ...]) -> int:
    """Run a program with the emulator as its GPU.

    \b
    Example:
      ptxscope run -- pytest tests/test_norm.py
    """
    from ptxscope.hardware import descriptions
    from ptxscope.host.server import serving
    from ptxscope.host.session import Session
    from ptxscope.options import Options

    with tempfile.TemporaryDirectory(prefix="ptxscope-") as folder:
        session = Session(Options(), descriptions.find("a100"), "sm_80", Path(folder))
        with serving(session) as environment:
            status = subprocess.call(command, env=os.environ | environment)
    return session.status or int(status != 0)
