"""A real git repository with a CMake CUDA build, gated from end to end."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ptxscope.toolchain import tools
from tests.cli.in_process import cli, cli_json
from tests.support import CORPUS, WHEELS, commit_all, git

FILES = {
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.20)
project(demo CUDA)
add_library(demo STATIC src/kernels.cu)
target_include_directories(demo PRIVATE "include dir" ${CMAKE_BINARY_DIR})
target_compile_definitions(demo PRIVATE WIDTH=80)
set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES 86 CUDA_SEPARABLE_COMPILATION ON)
file(WRITE ${CMAKE_BINARY_DIR}/generated.h "#define OFFSET 0.25f\\n")
""",
    "include dir/tuning.h": "#pragma once\nconstexpr float kGain = 1.5f;\n",
    "src/kernels.cu": """#include <generated.h>
#include <tuning.h>

__global__ void amplify(float* y) {
  y[threadIdx.x] = y[threadIdx.x] * kGain + OFFSET;
  y[threadIdx.x + 32] *= 0.1f;
}

__global__ void __launch_bounds__(256) mix(float* y, int n) {
  float a[WIDTH];
#pragma unroll
  for (int k = 0; k < WIDTH; ++k) a[k] = y[k * n];
#pragma unroll 1
  for (int r = 0; r < n; ++r) {
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) a[k] = a[k] * a[(k + 1) % WIDTH] + 1;
  }
#pragma unroll
  for (int k = 0; k < WIDTH; ++k) y[k * n] = a[k];
}
""",
    "ops/leaky.py": (CORPUS / "triton_leaky_relu/correct.py").read_text(),
    "ops/leaky.launch.toml": (CORPUS / "triton_leaky_relu/launch.toml").read_text(),
    ".gitignore": "build/\n",
    "ptxscope.toml": """sources = ["src/*.cu", "ops/*.py"]
[rules]
regression = "fail"
outputs = "fail"
[[kernels]]
match = "amplify"
rules.semantic = "fail"
""",
}
CUDA_ONLY = 'sources = ["src/*.cu"]\n'
HEADER = ("include dir/tuning.h", "1.5f", "1.75f")
SPILL = ("src/kernels.cu", "(256)", "(1024)")
DOUBLE = ("src/kernels.cu", "0.1f", "0.1")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for name, text in FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    commit_all(root)
    settings = [
        f"-DCMAKE_CUDA_COMPILER={tools.find_nvcc().path}",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    ]
    cmake = shutil.which("cmake", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    env = os.environ | {"LIBRARY_PATH": str(WHEELS / "lib")}
    subprocess.run([cmake, "-B", "build", *settings], cwd=root, check=True, env=env)
    return root


@pytest.fixture
def repo(project):
    git(project, "checkout", "-qf", "-B", "change", "main")
    git(project, "clean", "-qfd")
    return project


def edit(root, name, before, after):
    (root / name).write_text((root / name).read_text().replace(before, after))


def violations(root, *words, status):
    result = cli_json("check", *words, cwd=root, status=status)
    return {(v["state"], v["rule"], v["path"], v["line"]) for v in result["violations"]}


@pytest.mark.quick
def test_a_comment_only_commit_passes_and_nothing_is_touched(repo):
    for name, mark in (("src/kernels.cu", "//"), ("ops/leaky.py", "#")):
        (repo / name).write_text(f"{mark} a comment\n" + (repo / name).read_text())
    git(repo, "commit", "-qam", "comment")
    index = (repo / ".git/index").read_bytes()
    kernels = cli_json("check", "--against", "main", cwd=repo / "src")["kernels"]
    assert {(k["name"], k["code"]) for k in kernels} == {
        (n, "identical") for n in ("amplify", "mix", "leaky_relu")
    }
    assert {k["arch"] for k in kernels if k["input"] == "src/kernels.cu"} == {"sm_86"}
    assert (repo / ".git/index").read_bytes() == index and not git(repo, "status", "--porcelain")


@pytest.mark.parametrize(
    ("change", "rule", "line"),
    [
        (HEADER, "semantic", 2),
        (SPILL, "spills", 9),
        (DOUBLE, "fp64", 6),
        (("ops/leaky.py", "0.01", "0.1"), "outputs", 10),
    ],
    ids=["header", "spill", "double", "triton"],
)
def test_each_fault_fails_and_names_its_line(repo, change, rule, line):
    edit(repo, *change)
    git(repo, "commit", "-qam", "change")
    assert ("fail", rule, change[0], line) in violations(repo, "--against", "main", status=1)


def test_diff_takes_revisions(repo):
    edit(repo, *HEADER)
    for words in (
        ["--against", "HEAD", "kernels.cu"],
        ["HEAD:src/kernels.cu", "kernels.cu", "-p", "../build"],
    ):
        result = cli_json("diff", *words, "--static", "--kernel", "amplify", cwd=repo / "src")
        assert [(c["old"], c["new"], c["line"]) for c in result["kernels"][0]["changes"]] == [
            ("1.5", "1.75", 2)
        ]
    (repo / "src/more.cu").write_text("__global__ void more() {}")
    kernels = cli_json("diff", "--against", "HEAD", "src", "--static", cwd=repo)["kernels"]
    assert [(k["input"], k["code"]) for k in kernels] == [
        ("kernels.cu", "semantic"),
        ("kernels.cu", "identical"),
        ("more.cu", "added"),
    ]


def test_a_baseline_and_every_kind_of_rule(repo):
    (repo / "ptxscope.toml").write_text(CUDA_ONLY + 'rules.change = "fail"')
    assert "--update" in cli("check", cwd=repo, status=2).stderr
    cli("check", "--update", cwd=repo)
    assert len((repo / "ptxscope.baseline.json").read_text().splitlines()) == 4
    edit(repo, "src/kernels.cu", "amplify", "louder")
    assert not violations(repo, status=0)
    edit(repo, *HEADER)
    assert {each[:2] for each in violations(repo, status=1)} == {("fail", "change")}
    edit(repo, *SPILL)
    edit(repo, *DOUBLE)
    (repo / "ptxscope.toml").unlink()
    (repo / "pyproject.toml").write_text(f"""[tool.ptxscope]
{CUDA_ONLY}
deltas.ptx_registers = {{ max_change = 0 }}
rules = {{ regression = "warn", occupancy = "off" }}
limits = {{ registers = 40, spill_store_bytes = {{ max = 0, level = "warn" }} }}
instructions = {{ forbid_sass = ["DMUL"], require_ptx = ["st.global", "fma.*.f32"] }}
kernels = [{{ match = "mix", limits.registers = 64 }}]
waivers = [
  {{ kernel = "louder", rule = "fp64", reason = "needs the precision" }},
  {{ kernel = "mix", rule = "lost-barrier", reason = "long gone" }},
]""")
    assert {each[:2] for each in violations(repo, status=1)} == {
        ("fail", "deltas.ptx_registers"),
        ("fail", "instructions.forbid_sass"),
        ("warn", "spills"),
        ("warn", "limits.spill_store_bytes"),
        ("waived", "fp64"),
    }
    assert (
        "no longer needed: lost-barrier for mix (long gone)"
        in cli("check", cwd=repo, status=1).stdout
    )
    assert "was written for sm_86" in cli("check", "--arch", "sm_80", cwd=repo, status=2).stderr


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('source = ["src/*.cu"]', "unknown key `source`; did you mean `sources`"),
        (CUDA_ONLY + 'rules.spils = "fail"', "did you mean `spills`"),
        (CUDA_ONLY + 'rules.spills = "error"', "rules.spills: unknown value 'error'; use one of"),
        (CUDA_ONLY + "limits.registers = {}", "sets no bound"),
        ('sources = ["source/*.cu"]', "matches no file"),
        (CUDA_ONLY + 'waivers = [{ kernel = "mix", rule = "spills" }]', "`reason` is missing"),
        (CUDA_ONLY + 'kernels = [{ match = "gemm*" }]', "matches no kernel"),
    ],
    ids=range(7),
)
def test_mistakes_in_the_configuration(repo, config, message):
    (repo / "ptxscope.toml").write_text(config)
    assert message in cli("check", "--against", "main", cwd=repo, status=2).stderr


def test_an_unknown_revision_and_a_shallow_clone(repo, tmp_path):
    assert (
        "knows no revision `nope`" in cli("check", "--against", "nope", cwd=repo, status=2).stderr
    )
    git(repo, "commit", "-q", "--allow-empty", "-m", "second")
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{repo}", "clone")
    assert (
        "is a shallow clone"
        in cli("check", "--against", "HEAD~1", cwd=tmp_path / "clone", status=2).stderr
    )


def test_a_baseline_of_format_1_still_holds(tmp_path):
    """The stored fingerprint is of PTX, so it may move only with ptxscope's canonical form."""
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "ptxscope.baseline.json").read_text())
    stored["kernels"][0]["compiler"] = str(tools.find_nvcc())
    (tmp_path / "ptxscope.baseline.json").write_text(json.dumps(stored))
    assert cli_json("check", cwd=tmp_path)["kernels"][0]["code"] in ("identical", "codegen")
