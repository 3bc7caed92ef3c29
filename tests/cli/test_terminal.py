"""Help, colour and Ctrl-C."""

import os
import pty
import signal
import subprocess
import sys
import threading
import time

import click
import pytest

from ptxscope.cli import commands
from ptxscope.toolchain import tools
from tests.support import cli, pair

PTXSCOPE = [sys.executable, "-m", "ptxscope"]


@pytest.mark.parametrize("name", commands.commands)
def test_help_has_an_example_that_parses(name):
    command = commands.commands[name]
    examples = [
        line.split()[2:] for line in command.help.splitlines() if f"  ptxscope {name}" in line
    ]
    assert examples
    for words in examples:
        command.make_context(name, words)
    assert "Example:" in command.get_help(click.Context(command))


@pytest.mark.parametrize(("setting", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_told_not_to(setting, is_coloured):
    reader, writer = pty.openpty()
    env = os.environ | {"NO_COLOR": setting, "TERM": "xterm"}
    subprocess.run([*PTXSCOPE, "devices"], stdout=writer, env=env, check=True)
    shown = os.read(reader, 1 << 16)
    os.close(reader), os.close(writer)
    assert b"GB/s" in shown and (b"\x1b[" in shown) == is_coloured


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_nothing_behind(tmp_path, sign):
    (scratch := tmp_path / "tmp").mkdir()
    (compiler := tmp_path / "g++").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exit\necho $$ >> {tmp_path}/started\nexec sleep 600\n'
    )
    compiler.chmod(0o755)
    (report := tmp_path / "report.md").write_text("before")
    process = subprocess.Popen(
        [*PTXSCOPE, "diff", *pair("gelu"), "--arch=80,90", "-o", report, "--", "-ccbin", compiler],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    while not (tmp_path / "started").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(sign)
    assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 130
    started = ",".join((tmp_path / "started").read_text().split())
    states = subprocess.run(["ps", "-o", "stat=", "-p", started], capture_output=True).stdout
    assert all(state.startswith(b"Z") for state in states.split())
    assert not list(scratch.iterdir()) and report.read_text() == "before"


def test_a_report_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (pair("gelu")[0], "would overwrite")):
        assert message in cli("diff", "absent.cu", "absent.cu", "-o", path, status=2).stderr


def test_an_interrupt_also_stops_the_tool_that_a_thread_starts_next():
    started = threading.Event()

    def work():
        started.set()
        return [tools.run(["sleep", "30"]).returncode for _ in range(2)]

    with pytest.raises(KeyboardInterrupt), tools.threads(1) as pool:
        future = pool.submit(work)
        started.wait()
        raise KeyboardInterrupt
    assert future.result() == [-signal.SIGKILL] * 2
