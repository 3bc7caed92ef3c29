"""`ptxscope run`: its summary and status, repeated launches, and programs that end badly."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tracemalloc

import pytest

from ptxscope.host import command_runs, session
from ptxscope.options import Options
from ptxscope.report import html, markdown, text
from ptxscope.report.programs import of_program
from ptxscope.results import STATUSES
from tests.host.building import PROGRAMS, executable, line_with
from tests.support import cli

SOURCE = PROGRAMS / "habits.cu"


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    return executable(SOURCE, tmp_path_factory.mktemp("habits"))


@pytest.fixture
def run(tmp_path):
    """Gives the result, and what the program printed."""

    def run(*command, **options):
        with (tmp_path / "log").open("wb") as log:
            streams = command_runs.Streams(stdout=log, stderr=log)
            result = command_runs.run(list(map(str, command)), Options.of(options), streams)
        return result, (tmp_path / "log").read_text()

    return run


def by_name(result):
    return {each.name: each for each in result.kernels}


def is_running(process):
    return os.path.exists(f"/proc/{process}")


@pytest.mark.quick
def test_a_repeat_is_not_run_again_and_a_change_is(run, habits):
    result, printed = run(habits, "repeats")
    kernels = by_name(result)
    assert STATUSES[result.outcome] == 0
    assert dict(re.findall(r"(\w+)=(\S+)", printed)) == {
        "total": "256",
        "counted": "276",
        "after_a_kernel": "4",
        "after_the_host": "0",
        "managed": "6",
    }
    assert (kernels["twice"].launches, kernels["twice"].repeats) == (25, 19)
    assert kernels["total"].repeats == 18  # its result is written again after each memset
    assert kernels["count"].repeats == 0
    assert printed.count("hello</b> from 7") == 20 and kernels["greet"].repeats == 19


def test_a_repeat_that_reads_little_of_a_large_buffer(run, habits):
    result, printed = run(habits, "sparse")
    assert by_name(result)["twice"].repeats == 8 and "sparse=2" in printed


def test_the_summary_places_each_fault_note_and_idle_line(run, habits):
    result, _ = run(habits, "faults")
    twice, flag = by_name(result)["twice"], by_name(result)["flag"]
    (fault,) = twice.faults
    assert (STATUSES[result.outcome], result.ending.status) == (1, 0)
    assert (fault.kind, fault.thread, fault.block) == ("out-of-bounds", (0, 0, 0), (1, 0, 0))
    assert (fault.line, fault.count) == (line_with(SOURCE, "reads x"), 3)
    assert fault.caller.endswith(f"habits.cu:{line_with(SOURCE, 'the faulty launch')}")
    assert [each.line for each in twice.never_ran] == [line_with(SOURCE, "never runs")]
    assert not flag.faults and "benign race" in flag.notes[0]
    blocks = list(of_program(result))
    for page in text.render(blocks), markdown.render(blocks), html.page("run", blocks):
        for words in "out of bounds", "2 later launches", "1 line never ran", "means nothing":
            assert words in page
    assert "n &lt; 0" not in text.render(blocks) and '"a negative' not in html.page("run", blocks)


def test_json_has_standard_output_to_itself(habits):
    done = cli("run", "--format", "json", "--", habits, "repeats")
    assert json.loads(done.stdout)["ending"] == {"how": "exited", "status": 0, "signal": None}
    assert "total=256" in done.stderr


def test_memory_does_not_grow_with_the_launches(run, habits):
    def peak(rounds):
        tracemalloc.start()
        try:
            result, _ = run(habits, "many", rounds)
            assert by_name(result)["twice"].launches == rounds + 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    run(habits, "many", 1)  # loads what is loaded once
    assert peak(400) < peak(70) + 100_000


def test_a_crash_keeps_the_launches_before_it(run, habits):
    result, _ = run(habits, "crashes")
    assert (STATUSES[result.outcome], result.ending.signal) == (1, "SIGSEGV")
    assert by_name(result)["twice"].launches == 1


def test_a_launch_past_its_budget_is_no_verdict(run, habits):
    result, _ = run(habits, "hangs", max_steps=1e6)
    (problem,) = by_name(result)["churn"].not_run
    assert STATUSES[result.outcome] == 2 and "--max-steps" in problem.message


def test_a_long_launch_shows_progress(run, habits, monkeypatch):
    monkeypatch.setattr(session, "_QUIET_SECONDS", 0)
    shown = []
    run(habits, "hangs", max_steps=1e8, progress=lambda *said: shown.append(said))
    assert (0, 1, "churn") in shown and shown[-1] == (1, 1, "churn")


def test_a_timeout_stops_even_a_program_that_ignores_sigterm(run):
    result, printed = run("sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait", run_timeout=1)
    assert (STATUSES[result.outcome], result.ending.how) == (1, "timed_out")
    assert not any(map(is_running, printed.split()))


def test_a_forked_daemon_is_stopped(run, habits):
    result, printed = run(habits, "forks")
    assert STATUSES[result.outcome] == 0 and "stopped 1 process" in result.notes[0]
    assert not any(map(is_running, re.findall(r"child=(\d+)", printed)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_leaves_a_report_and_no_process(habits, tmp_path, tmp_path_factory, number):
    empty_cache = tmp_path_factory.mktemp("cache")  # the report must need no tool
    command = "sh", "-c", f"echo $$; exec '{habits}' hangs"
    with subprocess.Popen(
        [sys.executable, "-m", "ptxscope", "run", "--", *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path), "PTXSCOPE_CACHE": str(empty_cache)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        program = process.stdout.readline().strip()
        assert "blocks of churn" in process.stderr.readline()
        process.send_signal(number)
        report, errors = process.communicate(timeout=120)
    while number == signal.SIGKILL and is_running(program):  # the supervisor is reaping it
        time.sleep(0.05)
    assert not is_running(program) and "Traceback" not in errors
    if number == signal.SIGINT:
        assert process.returncode == 130 and not list(tmp_path.iterdir())
        assert "was interrupted" in report and re.search("`churn`.* was still running", report)


def test_a_failing_command_fails_the_run(run):
    result, _ = run("sh", "-c", "exit 3")
    assert (STATUSES[result.outcome], result.ending.status, result.kernels) == (1, 3, ())


def test_a_missing_program_is_named():
    assert "no-such-program: cannot run it" in cli("run", "no-such-program", status=2).stderr
