"""The two sides of `--against` compile each unchanged file once, and never run the other's code."""

import os
import shutil
from pathlib import Path

import pytest

import ptxscope
from ptxscope.host.compiles import objects, twins
from ptxscope.toolchain import tools
from tests.support import commit_all

PROJECT = {
    ".gitignore": "*.o\n*.d\napp\n",
    "include/gain.h": "#define GAIN 2\n",
    "scale.cu": """#include "gain.h"
__global__ void scale(float* y) { y[threadIdx.x] *= GAIN; }
void launch_scale(float* y) { scale<<<1, 32>>>(y); }
""",
    "main.cu": """void launch_scale(float* y);
__global__ void fill(float* y) { y[threadIdx.x] = threadIdx.x; }
int main() { float* y; cudaMalloc(&y, 128); fill<<<1, 32>>>(y); launch_scale(y); }
""",
    "Makefile": """test: main.o scale.o
\t$(NVCC) -arch=sm_80 $^ -o app && ./app
%.o: %.cu
\t$(NVCC) -arch=sm_80 -Iinclude -MMD -MP -c $< -o $@
-include *.d
""",
}
# nvcc's host compiler, which is given an object file to write once for each real compile.
COUNTING = """#!/bin/sh
case "$*" in *" -c "*.cudafe1.cpp*) echo "$*" | grep -o '[a-z]*[.]cudafe1[.]cpp' >> {log};; esac
exec g++ "$@"
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_only_what_changed_is_compiled_twice(tmp_path, monkeypatch):
    write(root := tmp_path / "project", PROJECT)
    commit_all(root)
    (compiler := tmp_path / "g++").write_text(COUNTING.format(log=(log := tmp_path / "log")))
    compiler.chmod(0o700)
    monkeypatch.chdir(root)
    monkeypatch.setenv("NVCC_CCBIN", str(compiler))
    monkeypatch.setenv("NVCC", str(tools.find_nvcc().path))  # so not by the PATH

    def review():
        log.write_text("")
        result = ptxscope.diff(".", against="HEAD", run="make", estimate=False, search=False)
        compiled = sorted(each.partition(".")[0] for each in log.read_text().split())
        return {each.name: each for each in result.kernels}, compiled

    Path("include/gain.h").write_text("#define GAIN 3\n")
    kernels, compiled = review()
    assert compiled == ["main", "scale", "scale"]
    assert (kernels["fill"].code, kernels["scale"].outputs.verdict) == ("identical", "differ")
    assert kernels["scale"].outputs.witness.new == 1.5 * kernels["scale"].outputs.witness.old

    Path("include/gain.h").write_text("#define GAIN 4\n")  # make knows of it by our rule file
    kernels, compiled = review()
    assert compiled == ["scale"]
    assert kernels["scale"].outputs.witness.new == 2 * kernels["scale"].outputs.witness.old


SOURCE = {
    "a.cpp": '#include "a.h"\nint value() { return VALUE; }\n',
    "inc/a.h": "#define VALUE 1\n",
}


@pytest.fixture
def share(tmp_path, monkeypatch):
    """Whether the copy may use an object file of the working tree's, each with these changes."""

    def share(in_both=None, today=None, in_copy=None, flags=()):
        copy, repository = tmp_path / "copy", tmp_path / "repository"
        for root, own in ((copy, in_copy), (repository, today)):
            write(root, SOURCE | (in_both or {}) | (own or {}))
        monkeypatch.chdir(copy)
        words = ["-c", f"-I{copy}/first", f"-I{copy}/inc", *(e.format(copy) for e in flags)]
        job = objects.Compile(shutil.which("g++"), words, f"{copy}/a.cpp", str(tmp_path / "none"))
        made = twins.shared(job, twins.Trees(str(copy), str(repository)))
        assert not made or os.fsencode(copy) not in made.content
        return bool(made)

    return share


MESSAGE = '#define VALUE __builtin_printf("%s:%d", __FILE__, __LINE__)\n'
PROBE = '#if __has_include("b.h")\n#define VALUE 1\n#else\n#define VALUE 2\n#endif\n'


@pytest.mark.parametrize(
    ("changes", "is_shared"),
    [
        ({}, True),
        ({"today": {"inc/other.h": "int other();"}}, True),
        ({"in_both": {"inc/a.h": MESSAGE}}, True),
        ({"in_copy": {"first/a.h": "#define VALUE 2\n"}}, True),  # today's is yet to be generated
        ({"today": {"inc/a.h": "#define VALUE 2\n"}}, False),
        ({"today": {"first/a.h": "#define VALUE 2\n"}}, False),
        ({"today": {"first/b.h": ""}, "in_copy": {"first/a.h": "#define VALUE 2\n"}}, False),
        ({"in_both": {"inc/a.h": PROBE}, "today": {"inc/b.h": ""}}, False),
        ({"in_both": {"inc/a.h": "#define VALUE __builtin_puts(__FILE__)\n"}}, False),
        ({"flags": ['-DDATA="{}/inc"']}, False),
    ],
)
def test_an_object_is_shared_only_if_both_sides_would_compile_the_same(share, changes, is_shared):
    assert share(**changes) == is_shared


def test_a_header_that_comes_to_shadow_another_ends_an_entry(tmp_path, monkeypatch):
    write(tmp_path, SOURCE)
    monkeypatch.chdir(tmp_path)
    words = "-c", "-Ifirst", f"-I{tmp_path}", f"-I{tmp_path}/inc", "a.cpp"
    job, _ = objects.parse([shutil.which("g++"), *words], "/none")
    job.keep(job.identity(), job.run(), started=2**63)
    assert job.recall(job.identity())
    write(tmp_path, {"first/a.h": "#define VALUE 2\n"})
    assert not job.recall(job.identity())
