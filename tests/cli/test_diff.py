import codecs
import sys

import pytest

import ptxscope
from ptxscope.toolchain import tools
from tests.cli import in_process
from tests.support import WHEELS, cli, cli_json, pair, write_pair

SOFTMAX, GELU = pair("softmax"), pair("gelu")


@pytest.mark.quick
def test_json_holds_the_contract():
    result = cli_json("diff", *SOFTMAX, "--static", "--arch", "sm_80,90")
    assert result["schema"] == 1
    assert [kernel["arch"] for kernel in result["kernels"]] == ["sm_80", "sm_90"]
    kernel = result["kernels"][0]
    assert (kernel["name"], kernel["code"], kernel["basis"]) == ("softmax", "semantic", "ptx")
    assert kernel["old"]["ptx_instructions"] == kernel["new"]["ptx_instructions"] > 0
    assert (kernel["new"]["shared_bytes"], kernel["new"]["block_threads"]) == (512, 128)
    (change,) = kernel["changes"]
    expected = {
        "kind": "constant",
        "old": "-inf",
        "new": "0",
        "file": "buggy.cu",
        "line": 9,
        "sites": 1,
    }
    assert change.items() >= expected.items()
    assert (kernel["outputs"]["verdict"], kernel["outputs"]["witness"]) == ("not_run", None)
    assert (kernel["speed"][0]["verdict"], kernel["speed"][0]["delta_pct"]) == (
        "not_measured",
        None,
    )


def test_text_fits_a_screen_and_has_no_colour_in_a_pipe():
    text = cli("diff", *SOFTMAX, "--static", "--arch", "sm_80,sm_90").stdout
    assert "constant  -inf -> 0" in text and "sm_80, sm_90" in text and "registers" not in text
    assert len(text.splitlines()) <= 24 and "\x1b" not in text


def test_listings_mark_the_change():
    lines = in_process.cli("diff", *SOFTMAX, "--static", "--show", "ptx,sass").stdout.splitlines()
    marked = [line for line in lines if line.startswith("  !")]
    assert any("0fFF800000" in line and "0f00000000" in line for line in marked)
    assert any("MOV" in line for line in marked)


def test_markdown_to_a_file(tmp_path):
    assert not in_process.cli("diff", *GELU, "--static", "-o", tmp_path / "out.md").stdout
    assert "| code | **structural** |" in (tmp_path / "out.md").read_text()


@pytest.mark.parametrize(
    ("paths", "gates", "status"),
    [
        (SOFTMAX, "logic", 1),
        (SOFTMAX, "structural,regression", 0),
        (GELU, "structural", 1),
        ((GELU[0], GELU[0]), "change", 0),
        (SOFTMAX, "outputs", 2),
        (SOFTMAX, "slower", 2),
        (SOFTMAX, "slower,semantic", 1),
        (SOFTMAX, "sematic", 2),
    ],
)
def test_gates(paths, gates, status):
    done = in_process.cli("diff", *paths, "--static", "--fail-on", gates, status=status)
    assert bool(done.stderr) == bool(status)


def test_files_as_people_save_them(tmp_path):
    folder = tmp_path / "my kernels, café $(touch ran)"
    (folder / "inc").mkdir(parents=True)
    (folder / "inc/gain.h").write_text("#define GAIN 1\n")
    paths = [folder / "old é.cu", folder / "new.CU"]
    for path, source in zip(paths, SOFTMAX, strict=True):
        text = source.read_text() + "#include <gain.h>\n"
        path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    (kernel,) = cli_json("diff", *paths, "--static", "-I", folder / "inc", cwd=tmp_path)["kernels"]
    assert [(c["file"], c["line"], c["source"][-5:]) for c in kernel["changes"]] == [
        ("new.CU", 9, "0.0f;")
    ]
    assert not (tmp_path / "ran").exists()


def test_flags_reach_nvcc(tmp_path):
    paths = write_pair(tmp_path, "__global__ void k(float* y) { *y = *y / «A¦B»; }")
    done = cli(
        "diff",
        *paths,
        "--static",
        "--show",
        "ptx",
        "-DA=y[1]",
        "-D",
        "B=y[1]",
        "--",
        "--use_fast_math",
    )
    assert "identical" in done.stdout and "div.approx" in done.stdout


@pytest.mark.parametrize(
    ("name", "content", "extra", "message"),
    [
        ("absent.cu", None, [], "absent.cu: no such file"),
        (
            "k.cu",
            b"__global__ void k() { oops; }",
            [],
            'k.cu(1): error: identifier "oops" is undefined',
        ),
        ("k.cu", b"int main() {}", [], "no kernels"),
        (
            "k.cu",
            b"__global__ void k() {}",
            ["--arch", "sm_12"],
            "does not know the architecture sm_12",
        ),
        ("k.cu", b"__global__ void k() {}", ["--arch", "ampere"], "unknown architecture 'ampere'"),
        ("k.cu", b"__global__ void k() {}", ["--kernel", "q*"], "no kernel matches"),
        ("k.cu", "__global__ void k() {}".encode("utf-16"), [], "save it as UTF-8"),
        (
            "k.ptx",
            b".version 8.0\n.target sm_80\n.entry k() { ret",
            [],
            "k.ptx:3:17: the PTX ends early",
        ),
        ("k.ptx", b"\x7fPNG\0\0" + bytes(range(256)), [], "k.ptx: holds binary data"),
        ("k.txt", b"", [], "not a kind of file"),
        ("k.cu", b"#include <gain.h>", ["-I", "inclde"], "inclde does not exist"),
    ],
    ids=range(11),
)
def test_bad_input(tmp_path, name, content, extra, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    done = cli("diff", name, name, *extra, status=2, cwd=tmp_path)
    assert message in done.stderr and done.stderr.count("ptxscope: ") == 1 and not done.stdout


def test_an_nvcc_flag_in_the_wrong_place_is_pointed_to_the_right_one():
    assert "'-O3'. Flags for nvcc go after `--`" in cli("diff", *GELU, "-O3", status=2).stderr


def test_missing_tools(tmp_path):
    done = cli("diff", *GELU, status=2, env={"PATH": str(tmp_path)})
    assert "g++ was not found" in done.stderr
    done = cli("diff", *GELU, status=2, env={"PTXSCOPE_NVCC": str(tmp_path / "nvcc")})
    assert "no nvcc there" in done.stderr
    assert "install g++" in cli("doctor", status=2, env={"PATH": str(tmp_path)}).stdout


def test_the_users_toolkit_wins_and_the_wheels_serve_without_one(tmp_path, monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH", "PTXSCOPE_NVCC"):
        monkeypatch.delenv(name, raising=False)
    (own := tmp_path / "nvcc").write_text(f'#!/bin/sh\nexec "{WHEELS}/bin/nvcc" "$@"\n')
    own.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert tools.find_nvcc().path == own
    own.unlink()
    assert tools.find_nvcc().path == WHEELS / "bin/nvcc"


def test_help_imports_nothing_heavy():
    script = "import sys, ptxscope.cli; print(*sys.modules)"
    loaded = tools.run([sys.executable, "-c", script]).stdout.split()
    assert "click" in loaded and not {"numpy", "lark", "pandas", "rich"} & set(loaded)


def test_inputs_that_an_edit_cannot_affect_are_not_counted_as_tried(tmp_path):
    source = """import triton
import triton.language as tl

@triton.jit
def k(y, N: tl.constexpr):
    at = y + tl.arange(0, 32)
    if N == 1:
        tl.store(at, tl.load(at) * «2¦4 * 0.5»)
    else:
        tl.store(at, N)
"""
    launch = """grid = [1]
args = [
  { name = "y", dtype = "float32", shape = [32] },
  { name = "N", constexpr = true, value = "n" },
]
check = [{ n = 1 }, { n = 2 }, { n = 3 }, { n = 4 }]
"""
    paths = write_pair(tmp_path, source, launch, ".py")
    (kernel,) = ptxscope.diff(*paths, search=1, estimate=False, cpu=True).kernels
    assert kernel.outputs.verdict == "same" and 1 <= kernel.outputs.tried < 4


def test_the_total_counts_a_changed_kernel_that_could_not_be_run(tmp_path):
    text = """
    __global__ void kept(float* y) { y[threadIdx.x] = 1; }
    __global__ void edited(volatile float* y) { for (;;) y[0] += «1¦2»; }"""
    launch = 'grid = 1\nblock = 1\nargs = [{ dtype = "float32", shape = 1 }]\n'
    launch += '[[kernels]]\nkernel = "kept"\n[[kernels]]\nkernel = "edited"'
    shown = in_process.cli("diff", *write_pair(tmp_path, text, launch), "--cpu", "--max-steps", 1e4)
    assert "1 run with the same outputs; 1 with a gap" in shown.stdout
