"""`ptxscope run` on programs that use PyTorch and Triton. The longer ones are in programs/."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT

PROGRAMS = Path(__file__).with_name("programs")
PYTEST = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"
OLD_TRITON = next(ROOT.glob("build/triton-3.0.0/lib/*/site-packages"), None)


@pytest.fixture(scope="session", autouse=True)
def private_triton_cache(tmp_path_factory):
    os.environ["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))


@pytest.fixture
def run(tmp_path):
    """Gives the summary, and what the program printed."""

    def run(*command, flags=(), cwd=PROGRAMS, status=0, env=None):
        summary = tmp_path / "summary.json"
        words = "-m", "ptxscope", "run", "-o", summary, *flags, "--", *command
        env = os.environ | (env or {})
        done = subprocess.run(
            [sys.executable, *map(str, words)], capture_output=True, text=True, cwd=cwd, env=env
        )
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(summary.read_text()), done.stdout

    return run


def script(text):
    return sys.executable, "-c", f"import torch, triton; from kernels import *\n{text}"


def by_name(summary):
    return {each["name"]: each for each in summary["kernels"]}


def test_a_correct_projects_tests_pass_with_no_fault(run):
    summary, printed = run(*PYTEST, "correct.py")
    assert " passed" in printed and "skipped" not in printed
    assert {"scale", "add_up", "widen", "double_each"} <= by_name(summary).keys()
    assert any(name.startswith("triton_poi_fused_add") for name in by_name(summary))  # compiled


def test_each_fault_has_its_line_and_its_test(run):
    summary, printed = run(*PYTEST, "faulty.py", status=1)
    lines = (PROGRAMS / "faulty.py").read_text().split("\n")
    for kernel, kind, remark, test in [
        ("unmasked", "out-of-bounds", "# overruns", "test_overrun"),
        ("accumulate", "unwritten", "# reads what is there", "test_unwritten"),
        ("shift", "race", "# races", "test_overlap"),
        ("spill", "out-of-bounds", "# leaves its view", "test_view"),
        ("gather", "unwritten", "# reads between its rows", "test_read_outside_a_view"),
        ("follow", "out-of-bounds", "# was freed", "test_freed"),
        ("insist", "assert", "# fails", "test_assert"),
    ]:
        (fault,) = by_name(summary)[kernel]["faults"]
        assert fault["kind"] == kind and lines[fault["line"] - 1].endswith(remark)
        called, _, line = fault["caller"].rpartition(":")
        assert called == f"faulty.py::{test} at faulty.py" and kernel in lines[int(line) - 1]
    assert [(each["kind"], each["caller"].split()[0]) for each in summary["faults"]] == [
        ("refused", "faulty.py::test_grid"),
        ("race", "faulty.py::test_side_stream_starts_early"),
        ("race", "faulty.py::test_freed_while_a_side_stream_reads_it"),
        ("race", "faulty.py::test_recorded_for_the_wrong_stream"),
        ("race", "faulty.py::test_updated_while_a_side_stream_writes_it"),
        ("race", "faulty.py::test_pinned_is_read_before_its_copy_ends"),
        ("race", "faulty.py::test_pinned_is_written_before_its_copy_ends"),
        ("race", "faulty.py::test_side_stream_is_not_waited_for"),
    ]
    assert "1 failed, 14 passed" in printed
    assert "`x`'s storage outside every view" in by_name(summary)["gather"]["faults"][0]["message"]


def test_dependents_wait_and_cooperative_grids_fit(run):
    summary, _ = run(sys.executable, "dependents.py", flags=["--arch", "sm_90"], status=1)
    lines = (PROGRAMS / "dependents.py").read_text().split("\n")
    found = [
        (each["kind"], lines[int(each["caller"].rpartition(":")[2]) - 1].partition("# ")[2])
        for each in summary["faults"]
    ]
    assert found == [
        ("race", "never waits"),
        ("race", "loads too early"),
        ("refused", "does not fit"),
    ]


def test_pytorch_answers_as_on_an_h100(run):
    _, printed = run(sys.executable, "answers.py", flags=["--arch", "sm_90"], status=2)
    assert printed.startswith((PROGRAMS / "answers-h100.txt").read_text())


def test_every_kind_of_empty_tensor_is_unwritten(run):
    summary, _ = run(sys.executable, "unwritten.py", status=1)
    (fault,) = by_name(summary)["scale"]["faults"]
    assert (fault["kind"], fault["count"]) == ("unwritten", 8)
    assert fault["caller"].startswith("kernels.py:") and " from unwritten.py:" in fault["caller"]


def test_unwritten_elements_are_followed_through_pytorchs_operations(run):
    summary, _ = run(sys.executable, "laundered.py", status=1)
    lines = enumerate((PROGRAMS / "laundered.py").read_text().split("\n"), 1)
    expected = [f"laundered.py:{n}" for n, line in lines if line.endswith("# faults")]
    assert [each["caller"] for each in summary["faults"]] == expected
    assert ["graph" in each for each in summary["notes"] if "unwritten" in each] == [False, True]
    assert sum(each["count"] for each in by_name(summary)["scale"]["faults"]) == 2
    assert summary["ending"]["status"] == 0


def test_a_python_with_no_ptxscope_and_a_cache_filled_from_another_folder(run, tmp_path):
    venv.create(tmp_path / "env")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    (folder := tmp_path / "a copy é").mkdir()
    shutil.copy(PROGRAMS / "kernels.py", folder / "renamed.py")
    (folder / "test_it.py").write_text(
        "import importlib.util, unittest, torch, renamed\n"
        "class It(unittest.TestCase):\n"
        "    def test_short(self):\n"
        "        assert not importlib.util.find_spec('ptxscope')\n"
        "        renamed.scaled(torch.ones(256).cuda(), y=torch.ones(128).cuda())\n"
    )
    run(*script("scaled(torch.ones(256).cuda())"))
    python = tmp_path / "env/bin/python"
    command = "env", "-C", folder, python, "-m", "unittest"
    summary, _ = run(*command, cwd=ROOT, status=1, env={"PYTHONPATH": ""})
    (fault,) = by_name(summary)["scale"]["faults"]
    assert summary["ending"]["status"] == 0
    assert Path(fault["path"]).name == "renamed.py" and "tl.store" in fault["source"]
    assert fault["caller"].startswith("test_it.It.test_short at renamed.py:")


def test_a_python_that_uses_neither_library_loads_little_and_keeps_its_sitecustomize(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'the user'")
    program = "import sitecustomize, sys; print(sitecustomize.OWNER, *sys.modules)"
    command, env = [sys.executable, "-c", program], {"PYTHONPATH": str(tmp_path)}
    alone = subprocess.check_output(command, env=os.environ | env, text=True)
    _, printed = run(*command, env=env, status=2)
    assert printed.startswith("the user")
    added = set(printed.split()) - set(alone.split())
    assert added <= {"ptxscope_kernels", "faulthandler", "_signal"}


def test_the_device_is_the_one_asked_for_and_what_it_lacks_fails_the_run(run):
    program = """
print(torch.cuda.get_device_name(), torch.cuda.get_device_capability())
try:
    foreign = type("Foreign", (), {"dtype": torch.float32, "data_ptr": lambda self: 4096})()
    scale[(1,)](foreign, foreign, 1, 2.0, 128)
except RuntimeError:
    pass
"""
    summary, printed = run(*script(program), flags=["--device", "h100-sxm5"], status=2)
    assert "H100" in printed and "(9, 0)" in printed and summary["ending"]["status"] == 0
    assert "unknown size" in summary["not_run"][0]["message"]


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_descriptors_clusters_and_specialised_warps(run, arch):
    summary, printed = run(*PYTEST, "hopper.py", flags=["--arch", arch])
    assert "4 passed" in printed and len(summary["kernels"]) == 4


def test_an_autotuner_can_stop_at_the_first_and_leaves_no_choice_on_the_disk(run):
    program = """
configs = [triton.Config({"BLOCK": size}) for size in (128, 64, 32)]
x = torch.ones(32).cuda()
triton.autotune(configs, ["n"], cache_results=True)(scale)[(1,)](x, x.clone(), 32, 2.0)
"""
    for choice, launches in [("", 4), ("first", 2)]:
        summary, _ = run(*script(program), env={"PTXSCOPE_AUTOTUNE": choice})
        assert by_name(summary)["scale"]["launches"] == launches
    assert not list(Path(os.environ["TRITON_CACHE_DIR"]).rglob("*.autotune.json"))


@pytest.mark.skipif(not OLD_TRITON, reason="`make test` installs the oldest Triton")
def test_the_oldest_triton(run):
    program = "print(triton.__version__, scaled(torch.ones(1).cuda(), 3).item())"
    assert "3.0.0 3.0\n" in run(*script(program), env={"PYTHONPATH": f"{OLD_TRITON}:{ROOT}"})[1]


def test_a_kernel_is_recalled_unless_a_constant_in_another_module_changed(run, tmp_path):
    (tmp_path / "gain.py").write_text("""
import sys, torch, triton, triton.language as tl
from unittest import mock
from triton.backends.nvidia.compiler import CUDABackend as Backend
import kernels

kernels.GAIN = tl.constexpr(int(sys.argv[1]))

@triton.jit
def gain(y):
    tl.store(y, kernels.GAIN)

with mock.patch.object(Backend, "make_cubin", autospec=True, side_effect=Backend.make_cubin) as made:
    gain[(1,)](y := torch.zeros(1).cuda())
print(y.item(), made.call_count)
""")
    env = {"PYTHONPATH": str(PROGRAMS), "TRITON_CACHE_DIR": str(tmp_path / "mine")}
    printed = [run(sys.executable, tmp_path / "gain.py", gain, env=env)[1] for gain in (2, 3, 2)]
    assert [each.strip() for each in printed] == ["2.0 1", "3.0 1", "2.0 0"]
    assert not (tmp_path / "mine").exists()
