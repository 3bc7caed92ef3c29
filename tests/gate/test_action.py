"""The Action's shell steps, run as a runner would run them."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.support import ROOT, commit_all, git

GUARD, _, INSTALL, CHECK = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
KERNEL = "__global__ void {}(float* y) {{\n  y[threadIdx.x] *= {};\n}}\n"


def run_step(step, folder, **variables):
    env = os.environ | dict.fromkeys(step["env"], "") | variables
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def commit(origin, name, factor):
    (origin / f"{name}.cu").write_text(KERNEL.format(name, factor))
    commit_all(origin)
    return git(origin, "rev-parse", "HEAD").strip()


@pytest.mark.parametrize("checkout", ["merge", "branch"])
def test_only_the_pull_requests_own_change_is_blamed(tmp_path, checkout):
    (origin := tmp_path / "origin").mkdir()
    (origin / "ptxscope.toml").write_text(
        'sources = ["*.cu"]\nrules = { fp64 = "fail", change = "warn" }'
    )
    commit(origin, "mine", "0.1f")
    commit(origin, "theirs", "2.5f")
    git(origin, "branch", "branch")
    base = commit(origin, "theirs", "3.5f")
    commit(origin, "theirs", "4.5f")
    git(origin, "checkout", "-q", "branch")
    head = commit(origin, "mine", "0.1")
    git(origin, "checkout", "-qb", "merge", "main")
    git(origin, "merge", "-q", "--no-edit", "branch")
    git(tmp_path, "clone", "-q", "--depth=1", "-b", checkout, f"file://{origin}", "work")
    (tmp_path / "ptxscope").symlink_to(sys.prefix)
    done = run_step(
        CHECK,
        tmp_path / "work",
        AGAINST=base,
        PULL_BASE=base,
        PULL_HEAD=head,
        PYTHON=sys.executable,
        RUNNER_TEMP=tmp_path,
        GITHUB_STEP_SUMMARY=tmp_path / "summary",
        GITHUB_WORKSPACE=tmp_path / "work",
    )
    assert done.returncode == 1, done.stderr
    assert "::error title=ptxscope%3A fp64,file=mine.cu,line=2::FP64 instructions" in done.stderr
    assert "theirs" not in done.stderr
    assert (tmp_path / "summary").read_text().startswith("**failed**: mine")


@pytest.mark.parametrize(
    ("checkout", "repository", "status"),
    [("main", "own", 2), ("branch", "fork", 2), ("branch", "own", 0), ("merge", "own", 0)],
)
def test_with_secrets_only_the_repositorys_own_branch_is_reviewed(
    tmp_path, checkout, repository, status
):
    commit(tmp_path, "k", "1")
    git(tmp_path, "checkout", "-qb", "branch")
    head = commit(tmp_path, "k", "2")
    git(tmp_path, "checkout", "-qb", "merge", "main")
    git(tmp_path, "merge", "-q", "--no-ff", "--no-edit", "branch")
    git(tmp_path, "checkout", "-q", checkout)
    assert GUARD["if"] == "github.event_name == 'pull_request_target'"
    done = run_step(
        GUARD, tmp_path, PULL_HEAD=head, PULL_REPOSITORY=repository, GITHUB_REPOSITORY="own"
    )
    assert done.returncode == status, done.stderr


@pytest.mark.parametrize("step", [INSTALL, CHECK], ids=["install", "check"])
def test_python_finds_its_library_on_any_runner(tmp_path, step):
    """The programs here start only if the loader would find the library beside them."""
    for folder in ("python/bin", "python/lib", "ptxscope/bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "python/lib/libpython.so").touch()
    for program in ("python/bin/python", "ptxscope/bin/pip", "ptxscope/bin/ptxscope"):
        (tmp_path / program).write_text('#!/bin/sh\ntest -f "${LD_LIBRARY_PATH%%:*}/libpython.so"')
        (tmp_path / program).chmod(0o755)
    assert "PYTHON" in step["env"]
    done = run_step(step, tmp_path, PYTHON=tmp_path / "python/bin/python", RUNNER_TEMP=tmp_path)
    assert done.returncode == 0, done.stderr
