"""Everyday pull requests under the default rules: right ones pass, and wrong ones do not."""

import pytest

from ptxscope.toolchain import tools
from tests import support
from tests.cli.in_process import cli, cli_json
from tests.support import commit_all, git

KERNEL = """__global__ void twice(float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] *= 2;
}"""
LAUNCH = """grid = 1
block = 32
args = [{ name = "y", dtype = "float32", shape = 20 }, { name = "n", dtype = "int32", value = 20 }]
"""
WRONG = KERNEL.replace("2;", "3;")
OTHER = KERNEL.replace("twice", "other")
MOVED = {"a.cu": None, "a.launch.toml": None, "b.launch.toml": LAUNCH}


@pytest.fixture
def repo(reused_path):
    (reused_path / "ptxscope.toml").write_text('sources = ["*.cu"]')
    apply(reused_path, {"a.cu": KERNEL, "a.launch.toml": LAUNCH})
    commit_all(reused_path)
    return reused_path


def apply(repo, files):
    for name, text in files.items():
        (repo / name).unlink() if text is None else (repo / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "status", "words"),
    [
        ({"b.cu": OTHER, "b.launch.toml": LAUNCH}, 0, "alone, it runs with no fault"),
        ({"b.cu": OTHER.replace("<", "<="), "b.launch.toml": LAUNCH}, 1, "out of bounds"),
        ({"a.cu": None, "b.cu": "__global__ void empty() {}"}, 0, "1 removed"),
        (MOVED | {"b.cu": KERNEL}, 0, "1 kernel: 1 identical"),
        (MOVED | {"b.cu": WRONG}, 1, "the outputs differ"),
        (MOVED | {"b.cu": WRONG.replace("twice", "twice_v2")}, 2, "on one side only"),
        (MOVED | {"b.cu": WRONG, "ptxscope.toml": 'sources = ["b.cu"]'}, 1, "the outputs differ"),
        ({"a.cu": WRONG + OTHER, "a.launch.toml": LAUNCH + 'kernel = "other"'}, 1, "differ"),
        (
            {
                "a.cu": KERNEL.replace("int n", "size_t n"),
                "a.launch.toml": LAUNCH.replace("int32", "uint64"),
            },
            0,
            "bit for bit",
        ),
    ],
    ids=[
        "added",
        "added with a fault",
        "removed",
        "moved",
        "moved and broken",
        "moved, renamed and broken",
        "moved from under the pattern",
        "launch retargeted",
        "widened",
    ],
)
def test_a_change(repo, files, status, words):
    apply(repo, files)
    assert words in cli("check", "--against", "main", "--cpu", cwd=repo, status=status).stdout


def test_an_untouched_kernel_holds_nothing_up_and_takes_one_line(repo):
    unknown = '__device__ int sm() { int v; asm("mov.u32 %0, %%smid;" : "=r"(v)); return v; }\n'
    apply(repo, {"a.cu": unknown + KERNEL.replace("2;", "sm();")})
    commit_all(repo)
    (kernel,) = cli_json("check", "--against", "main", "--cpu", cwd=repo)["kernels"]
    assert kernel["outputs"]["verdict"] == "not_run"
    git(repo, "checkout", "-q", "HEAD~1")
    assert "identical  twice" in cli("check", "--against", "HEAD", "--cpu", cwd=repo).stdout


def test_a_base_that_has_moved_on(repo):
    apply(repo, {"a.cu": WRONG})
    commit_all(repo)
    git(repo, "checkout", "-qb", "mine", "HEAD~1")
    assert "--against main..." in cli("check", "--against", "main", cwd=repo, status=1).stdout
    cli("check", "--against", "main...", cwd=repo)


def test_a_revision_in_the_place_of_a_file(repo):
    for words in (["diff", "main", "a.cu"], ["check", "main"]):
        assert "--against main" in cli(*words, cwd=repo, status=2).stderr


def test_a_baseline_shows_no_unknown_block_size(repo):
    cli("check", "--update", cwd=repo)
    apply(repo, {"a.cu": WRONG})
    shown = cli("check", cwd=repo, status=2).stdout
    assert "--update" in shown and "None" not in shown


def test_a_second_check_compiles_nothing_and_leaves_no_copy(repo, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    nvcc, log = scratch / "nvcc", scratch / "log"
    nvcc.write_text(f'#!/bin/sh\necho "$1" >> {log}\nexec "{tools.find_nvcc().path}" "$@"\n')
    nvcc.chmod(0o755)
    env = {"PTXSCOPE_NVCC": str(nvcc), "TMPDIR": str(scratch)}
    for _ in range(2):
        support.cli("check", "--against", "main", "--static", cwd=repo, env=env)
        assert log.read_text().count("-cubin") == 2
    assert set(scratch.iterdir()) == {nvcc, log}


def test_a_changed_kernel_with_no_launch_passes_only_if_a_guess_agrees(repo):
    other = OTHER.replace("threadIdx.x", "blockIdx.x * blockDim.x + threadIdx.x")
    apply(repo, {"a.cu": f"{KERNEL}\n{other}", "a.launch.toml": LAUNCH + 'kernel = "twice"'})
    commit_all(repo)
    apply(repo, {"a.cu": f"{KERNEL}\n{other.replace('2;', '-2;')}"})
    report = cli("check", "--against", "main", "--annotate", cwd=repo, status=2)
    assert "::error title=ptxscope%3A outputs,file=a.cu,line=4::with a guessed" in report.stderr
    diff = "diff", "--against", "main", "a.cu"
    rulings = cli(*diff, "--fail-on", "outputs", cwd=repo, status=2).stderr
    assert "other (sm_80): with a guessed launch, the outputs differ" in rulings
    assert cli(*diff, cwd=repo).stdout.startswith("unknown: other")
    apply(repo, {"a.cu": f"{KERNEL}\n{other.replace('2;', '2 + (n < 0);')}"})
    assert cli_json("check", "--against", "main", cwd=repo)["outcome"] == "passed"


@pytest.mark.parametrize(("kernel", "status"), [(KERNEL, 2), (WRONG, 1)], ids=["right", "wrong"])
def test_a_file_that_does_not_compile_costs_only_its_own_report(repo, kernel, status):
    waiver = 'waivers = [{ kernel = "other", rule = "fp64", reason = "meant" }]'
    config = f'sources = ["*.cu"]\n{waiver}'
    apply(repo, {"a.cu": kernel, "b.cu": OTHER.replace("2;", "typo;"), "ptxscope.toml": config})
    done = cli("check", "--against", "main", "--annotate", cwd=repo, status=status)
    assert "twice" in done.stdout and '"typo" is undefined' in done.stdout
    assert "passed" not in done.stdout and "no longer needed" not in done.stdout
    assert "::error title=ptxscope::b.cu" in done.stderr
