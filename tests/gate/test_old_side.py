"""The old side's run leaves the user's repository, builds and secrets alone."""

import os
import shlex
from pathlib import Path

import pytest

from ptxscope.errors import PtxscopeError
from ptxscope.inputs import git as revisions
from ptxscope.options import Options
from ptxscope.recording import commands
from ptxscope.recording.store import Store
from ptxscope.support.redaction import redacted, redacted_words
from tests.cli.in_process import cli
from tests.support import commit_all, git

PROJECT = {
    "include/gain.h": "#define GAIN 2\n",
    "scale.cu": """#include "gain.h"
__global__ void scale(float* y) { y[threadIdx.x] = GAIN; }
int main() { float* y; cudaMalloc(&y, 128); scale<<<1, 32>>>(y); return cudaDeviceSynchronize(); }
""",
    "Makefile": """OUT ?= .
test: $(OUT)/scale.o
\tnvcc -arch=sm_80 $< -o $(OUT)/app && $(OUT)/app
$(OUT)/scale.o: scale.cu
\tnvcc -arch=sm_80 -Iinclude -c $< -o $@
""",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (root := tmp_path / "project" / "include").mkdir(parents=True)
    monkeypatch.chdir(root := root.parent)
    for name, text in PROJECT.items():
        Path(name).write_text(text)
    commit_all(root)
    return root


def record(command, tree=None):
    side = commands.CommandSide(Path("scale.cu"), tree, (), Path.cwd(), lambda _: True)
    return commands.record(side, Options.of({"run": command}), Store(Path.cwd().parent, 0))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_copy_is_a_repository_of_its_own_even_under_a_hook(project, monkeypatch):
    (inner := project / "vendor").mkdir()
    (inner / "a.h").write_text("//\n")
    commit_all(inner)
    commit_all(project)
    git(project, "tag", "v1")
    (project / "later").touch()
    commit_all(project)
    (project / ".git/hooks").mkdir(exist_ok=True)
    (hook := project / ".git/hooks/post-index-change").write_text(f"#!/bin/sh\nrm {project}/later")
    hook.chmod(0o700)
    before = contents(project)
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/index"))
    asks = "git rev-parse --show-toplevel; git describe --tags --dirty; git -C vendor ls-files"
    with revisions.export("v1", project) as tree:
        found = record(f"{asks}; git tag -d v1 >/dev/null; git rm -qrf include", tree)
        assert found.tail.split() == [str(tree.root), "v1", "a.h"]
    assert found.run.ending.is_success
    assert contents(project) == before


def test_a_shared_build_folder_keeps_nothing_of_the_old_side(project, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "mine.o").write_text("mine")
    Path("include/gain.h").write_text("#define GAIN 3\n")
    with revisions.export("HEAD", project) as tree:
        found = record(
            f"make OUT={out} && cd {out} && cp app ../unseen && ar rc lib.a scale.o", tree
        )
        assert found.run.kernels and not found.stale
        assert os.listdir(out) == ["mine.o"]
        with pytest.raises(PtxscopeError, match="another revision"):
            record(f"{tmp_path}/unseen")


def test_a_relinked_object_that_predates_a_header_is_stale(project):
    (older := project / "gain.old").write_text("#define GAIN 3\n")
    assert record("make").stale == ()
    older.replace("include/gain.h")  # it keeps its date, and has no line of code
    assert record("make").stale == ("include/gain.h",)
    with revisions.export("HEAD", project) as tree, pytest.raises(PtxscopeError, match=r"gain\.h"):
        record(f"{project}/app", tree)


def test_a_launch_file_holds_no_secret(project):
    command = "KEY=hunter2 make -s PASSWORD='hunter2 hunter2'"
    written = cli("init", "scale.cu", "--run", command).stdout
    assert "make -s" in written and "hunter2" not in written


@pytest.mark.parametrize(
    "command",
    [
        "env KEY=hunter2 ./test 4096",
        "env 'KEY=a hunter2' ./test 4096",
        "sh -c 'export HF_TOKEN=\"a hunter2\"; ./test 4096'",
        "./test --api-key hunter2 4096",
        "./test --password=hunter2 -DAPI_KEY=hunter2 4096",
        "./test https://me:hunter2@example.invalid/data 4096",
    ],
)
def test_secrets_are_hidden_and_the_rest_is_kept(command):
    for shown in (redacted(command), " ".join(redacted_words(shlex.split(command)))):
        assert "hunter2" not in shown
    assert "./test" in redacted(command) and "4096" in redacted(command)


def test_each_side_has_its_own_compile_caches(project, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", "mine")
    assert len({"mine", *(record("echo $TORCH_EXTENSIONS_DIR").tail for _ in "ab")}) == 3
