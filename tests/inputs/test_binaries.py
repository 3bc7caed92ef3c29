import json
import re
import shutil
import subprocess
import sys

import pytest

import ptxscope
from ptxscope.inputs.build import BuildSettings
from ptxscope.inputs.load import Input
from ptxscope.report import markdown, reviews, text
from ptxscope.toolchain import tools
from tests.compare.test_edits import CASES, TEXT
from tests.support import ROOT, WHEELS, cli, nvcc, pair, write_pair

NVJPEG = next((WHEELS / "lib").glob("libnvjpeg.so*"))


def test_nvjpegs_kernels_and_registers_on_every_architecture():
    report = tools.run([tools.find_newest("cuobjdump").path, "-res-usage", NVJPEG]).stdout
    expected = [
        (arch, name, int(registers))
        for arch, body in re.findall(r"arch = (sm_\w+)(.*?)(?=arch = |\Z)", report, re.DOTALL)
        for name, registers in re.findall(r"Function (\S+):\s+REG:(\d+)", body)
    ]
    library = Input(NVJPEG, BuildSettings())
    found = [
        (arch, k.symbol, k.machine.registers)
        for arch in library.architectures
        for k in library.load(arch)
    ]
    assert len(found) > 1000 and sorted(found) == sorted(expected)


@pytest.fixture(scope="module", params=["sm_80", "sm_120"])
def from_sass(request, tmp_path_factory):
    paths = write_pair(tmp_path_factory.mktemp("cubins"), TEXT)
    for path in paths:
        nvcc(
            "-cubin", "-lineinfo", f"-arch={request.param}", path, "-o", path.with_suffix(".cubin")
        )
    return ptxscope.diff(*(path.with_suffix(".cubin") for path in paths))


def test_every_edit_shows_without_ptx(from_sass):
    kernels = {kernel.name: kernel for kernel in from_sass.kernels}
    assert {kernel.basis for kernel in kernels.values()} == {"sass"}
    for name, expected in CASES.items():
        if not expected.startswith("identical"):
            assert kernels[name].code != "identical", name
        wanted = set(re.findall(r"!([\w-]+)", expected))
        assert {finding.rule for finding in kernels[name].findings} == wanted, name
    assert all(
        kernels[name].code == "identical" for name in ("renamed_locals", "new_name", "hidden<3>")
    )
    assert [(c.kind, c.old, c.new, c.sites) for c in kernels["slope"].changes] == [
        ("constant", "0.01", "0.1", 8)
    ]
    assert kernels["slope"].changes[0].line and kernels["squeezed"].new.spill_store_bytes


def test_containers(tmp_path):
    for side, source in zip(("old", "new"), pair("leaky_relu"), strict=True):
        (folder := tmp_path / side).mkdir()
        targets = [
            "-gencode=arch=compute_80,code=sm_80",
            "-gencode=arch=compute_90,code=[sm_90,compute_90]",
        ]
        (kept := tmp_path / f"{side}-kept").mkdir()
        keep = "--keep", "--keep-dir", kept
        nvcc("-c", "-Xcompiler", "-fPIC", *targets, *keep, source, "-o", folder / "k.o")
        shutil.copy(kept / f"{source.stem}.fatbin", folder / "k.fatbin")
        link = ["g++", "k.o", WHEELS / "lib/libcudart_static.a", "-ldl", "-lpthread", "-lrt"]
        (folder / "main.c").write_text("int main() {}")
        for words in (
            ["ar", "rc", "k.a", "k.o"],
            [*link, "-shared", "-o", "k.so"],
            [*link, "main.c", "-o", "app"],
        ):
            subprocess.run(words, cwd=folder, check=True)
    for name in ("k.o", "k.fatbin", "k.a", "k.so", "app"):
        kernels = ptxscope.diff(
            tmp_path / "old" / name, tmp_path / "new" / name, static=True
        ).kernels
        assert [(k.arch, k.basis, k.changes[0].new) for k in kernels] == [
            ("sm_80", "sass", "0.1"),
            ("sm_90", "ptx", "0.1"),
        ], name
    assert (
        len(ptxscope.diff(tmp_path / "old", tmp_path / "new", static=True, arch="sm_90").kernels)
        == 4
    )


def test_tritons_cache(tmp_path):
    args = [{"pointer": "float32", "shape": [4096]}] * 2 + [{"value": 4096}, {"value": 1024}]
    calls = {"leaky_relu": [{"args": args, "options": {}, "first_only": True, "only": None}]}
    for side, source in zip(("old", "new"), pair("triton_leaky_relu"), strict=True):
        request = {
            "path": str(source),
            "calls": calls,
            "lines": {},
            "capability": 90,
            "stand_in": None,
        }
        (tmp_path / "request").write_text(json.dumps(request))
        child = [
            sys.executable,
            "-B",
            ROOT / "ptxscope/toolchain/triton_child.py",
            tmp_path / "request",
            tmp_path / "reply",
        ]
        tools.run(child, env={"TRITON_CACHE_DIR": str(tmp_path / side)})
    (kernel,) = ptxscope.diff(tmp_path / "old", tmp_path / "new", static=True).kernels
    assert (kernel.arch, kernel.basis, kernel.changes[0].new, kernel.new.block_threads) == (
        "sm_90a",
        "ptx",
        "0.1",
        128,
    )


def test_bad_binaries(tmp_path):
    (tmp_path / "cut.so").write_bytes(NVJPEG.read_bytes()[:2_000_000])
    (tmp_path / "cut.cubin").write_bytes(b"\x7fELF\x02" + bytes(100))
    for path, arch, message in (
        (tmp_path / "cut.so", None, "truncated"),
        (tmp_path / "cut.cubin", None, "truncated"),
        (shutil.which("ls"), None, "holds no device code"),
        (NVJPEG, "sm_72", "holds no code for sm_72 that can be read; use --arch sm_75,"),
    ):
        with pytest.raises(ptxscope.PtxscopeError, match=message):
            ptxscope.diff(path, path, arch=arch)


def test_one_source_under_two_sets_of_flags_or_compilers(tmp_path):
    body = 'asm("{.reg .f32 t; mul.f32 t, %0, %0; add.f32 %0, t, %1;}" : "+f"(*y) : "f"(c));'
    path, _ = write_pair(
        tmp_path, f"__constant__ float c; __global__ void k(float* y) {{ {body} }}"
    )
    (kernel,) = ptxscope.diff(path, new_flags="-Xptxas --fmad=false", static=True).kernels
    assert kernel.code == "codegen" and any("FFMA" in change.old for change in kernel.changes)
    result = ptxscope.diff(path, new_nvcc=str(WHEELS / "bin/nvcc"), static=True)
    assert result.new_compiler == str(tools.tool_at("nvcc", WHEELS / "bin/nvcc"))
    assert "no nvcc there" in cli("diff", path, "--old-nvcc", tmp_path / "absent", status=2).stderr


def test_a_thousand_kernels_stay_readable(tmp_path):
    source = """template <int N> __global__ void same(int* y) { *y = N; }
template <int N> __global__ void scaled(float* y) { y[N] *= «1.5f¦2.5f»; }
template <int... N> void use() { (same<N><<<1, 1>>>(0), ...); (scaled<N><<<1, 1>>>(0), ...); }
template void use<NUMBERS>();"""
    paths = write_pair(tmp_path, source.replace("NUMBERS", ",".join(map(str, range(500)))))
    result = ptxscope.diff(*paths, static=True)
    shown = text.render(reviews.of_diff(result))
    assert shown.splitlines()[3].startswith("1,000 kernels: 500 semantic, 500 identical")
    assert "499 more instances" in shown and len(shown.splitlines()) < 30
    assert len(markdown.render(reviews.of_diff(result, everything=True))) < 65_536
