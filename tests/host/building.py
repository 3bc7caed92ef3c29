"""Builds the programs in programs/ against our runtime."""

import shutil
from pathlib import Path

from ptxscope.host import command_runs
from ptxscope.options import Options

PROGRAMS = Path(__file__).with_name("programs")


def executable(source, folder):
    with command_runs.session_for(Options()) as session:
        return Path(shutil.copy(command_runs.built(str(source), session), folder))


def line_with(source, words):
    (number,) = (n for n, text in enumerate(source.read_text().split("\n"), 1) if words in text)
    return number
