"""The static diff, the parser, sweeps and libraries."""

import functools
import gc
import itertools
import shutil
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import lark

import ptxscope
from ptxscope.ptx import parser
from ptxscope.sweeps.corpus import bundled
from ptxscope.toolchain import tools
from studies.benchmarks.timers import PTXSCOPE, Row, cpu_seconds, ratio, run

NVJPEG = ("13.0.1.86", "13.3.2.43")
_CUB = """#include <cub/cub.cuh>
template <class T> void use(T* a, int n, void* scratch, size_t bytes) {
  cub::DeviceRadixSort::SortKeys(scratch, bytes, a, a, n);
  cub::DeviceScan::InclusiveSum(scratch, bytes, a, a, n);
  cub::DeviceReduce::Sum(scratch, bytes, a, a, n);
}
"""
_PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 x, .param .u64 y) {{
.reg .f32 %v<{count}>, %x<{count}>; .reg .pred %p<{count}>; .reg .b64 %rd<2>;
ld.param.u64 %rd0, [x]; ld.param.u64 %rd1, [y]; mov.f32 %v0, 0f00000000;
{steps}ret;
}}
"""
_STEP = """ld.global.f32 %x{n}, [%rd0+{offset}];
fma.rn.f32 %v{n}, %v{before}, {factor}, %x{n};
setp.gt.f32 %p{n}, %v{n}, 0f00000000;
@%p{n} bra $SKIP{n};
st.global.f32 [%rd1+{offset}], %v{n};
$SKIP{n}:
"""


def diff(scratch: Path) -> Iterator[Row]:
    pair = [bundled() / "softmax" / f"{side}.cu" for side in ("correct", "buggy")]
    nvcc = tools.find_nvcc()
    cuobjdump = tools.find_newest("cuobjdump")
    caches = itertools.count()

    def by_hand() -> None:
        for side, source in zip("ab", pair, strict=True):
            tools.run(
                [nvcc.path, "-cubin", "-arch=sm_80", "-Xptxas", "-v", source, "-o", scratch / "k"]
            )
            (scratch / side).write_text(tools.run([cuobjdump.path, "-sass", scratch / "k"]).stdout)
        tools.run(["diff", scratch / "a", scratch / "b"])

    words = [*PTXSCOPE, "diff", *pair, "--arch", "sm_80"]
    peer = cpu_seconds(by_hand, 3)
    cold = cpu_seconds(lambda: run(*words, "--static", cache=scratch / f"cache{next(caches)}"), 3)
    yield ratio("`diff --static`, empty cache, against doing it by hand", cold, peer, "")
    warm = cpu_seconds(lambda: run(*words, "--static", cache=scratch / "cache0"), 7)
    yield ratio("`diff --static`, warm", warm, peer, "≤ 0.2 s")
    whole = cpu_seconds(lambda: run(*words, cache=scratch / "cache0"), 7)
    yield ratio("`diff` with outputs and the estimate, warm", whole, peer, "≤ 0.2 s")


def parsing(scratch: Path) -> Iterator[Row]:
    kinds = ("float", "long", "short")
    uses = "".join(f"template void use({kind}*, int, void*, size_t);\n" for kind in kinds)
    (scratch / "cub.cu").write_text(_CUB + uses)
    run(
        tools.find_nvcc().path,
        "-ptx",
        "-lineinfo",
        "-arch=sm_80",
        scratch / "cub.cu",
        "-o",
        scratch / "cub.ptx",
    )
    text = (scratch / "cub.ptx").read_text()
    plain = lark.Lark(parser.grammar(False), parser="lalr")
    parser.load_parser()
    ours, peer = (
        cpu_seconds(lambda: ptxscope.parse_ptx(text), 3),
        cpu_seconds(lambda: plain.parse(text)),
    )
    name = f"Parsing {len(text) / 1e6:.1f} MB of CUB's PTX, against a plain Lark tree"
    yield Row(name, f"{ours:.2f} s", f"{peer:.2f} s", f"{peer / ours:.1f}x faster", "≥ 8x")
    tracemalloc.start()
    ptxscope.parse_ptx(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row(
        "Its peak memory",
        f"{peak / 1e6:.0f} MB",
        "",
        f"{peak / len(text):.1f} bytes a byte",
        "≤ 15",
    )


def scaling(scratch: Path) -> Iterator[Row]:
    def own_seconds(count: int) -> tuple[float, int]:
        """Without ptxas's, and so it may as well not optimise."""
        paths = [scratch / f"{side}.ptx" for side in "ab"]
        for path, factors in zip(paths, ([0.5], [0.5] * 19 + [0.75]), strict=True):
            steps = (
                _STEP.format(n=n, before=n - 1, offset=4 * n, factor=factors[n % len(factors)])
                for n in range(1, count)
            )
            path.write_text(_PTX.format(count=count, steps="".join(steps)))
        gc.collect()
        start = time.process_time()
        ptxscope.diff(*paths, static=True, arch="sm_80", flags=["-Xptxas", "-O0"], cache=False)
        return time.process_time() - start, paths[0].stat().st_size

    own_seconds(20)  # loads the parser
    (few, _), (many, size) = (sorted(map(own_seconds, [count] * 3))[1] for count in (470, 4700))
    name = f"A cold static diff of {size / 1e3:.0f} KB of PTX, against a tenth of it, ptxas aside"
    yield ratio(name, many, few, "≤ 11x")


def sweeps(scratch: Path) -> Iterator[Row]:
    def sweep(count: int, name: str) -> tuple[float, float, int]:
        """Seconds by the clock and by the processor, and megabytes."""
        for number in range(count):
            copy = scratch / f"corpus{count}" / str(number)
            shutil.copytree(bundled() / "softmax", copy, dirs_exist_ok=True)
        words = [*PTXSCOPE, "sweep", copy.parent, "--out", scratch / name, "--static"]
        words += "--arch", "sm_80", "-j", "2"
        start, peaks = time.perf_counter(), list[int]()
        taken = cpu_seconds(lambda: peaks.append(run(*words, cache=scratch / f"{name}-cache")))
        return time.perf_counter() - start, taken, peaks[0]

    small, large, again = sweep(2, "small"), sweep(20, "large"), sweep(20, "large")
    yield ratio("A static sweep of 20 pairs, against 2", large[1], small[1], "≤ 11x")
    yield Row(
        "Its peak memory", f"{large[2]} MB", f"{small[2]} MB", f"{large[2] / small[2]:.2f}x", "flat"
    )
    yield ratio("The same sweep again, against the first", again[1], large[1], "≤ 0.1x")
    yield ratio("Its time by the clock, against its CPU time", large[0], large[1], "≤ 0.6x")


def libraries(scratch: Path) -> Iterator[Row]:
    found = []
    for release in NVJPEG:
        install = ["install", "-q", "--no-deps", "--target", str(scratch / release)]
        subprocess.run(
            [sys.executable, "-m", "pip", *install, f"nvidia-nvjpeg=={release}"], check=True
        )
        found.append(next((scratch / release).rglob("libnvjpeg.so*")))
    cuobjdump = tools.find_newest("cuobjdump").path
    dump = functools.partial(run, cuobjdump, "-sass", "-arch", "sm_90")
    dumps = [cpu_seconds(functools.partial(dump, path)) for path in found]
    peaks: list[int] = []

    def compare(old: Path, new: Path) -> float:
        words = [*PTXSCOPE, "diff", old, new, "--arch", "sm_90", "--static", "--no-cache"]
        return cpu_seconds(lambda: peaks.append(run(*words)))

    name = f"nvJPEG {NVJPEG[0]} against {NVJPEG[1]} on sm_90, against `cuobjdump -sass` on both"
    yield ratio(name, compare(*found), sum(dumps), "")
    yield Row("Its peak memory", f"{max(peaks)} MB", "", "", "< 1 GB")
    copy = Path(shutil.copy(found[1], scratch / "libcopy.so"))
    yield ratio("nvJPEG against a copy of itself", compare(found[1], copy), 2 * dumps[1], "≤ 0.15x")
