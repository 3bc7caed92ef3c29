"""Whole reviews, from the command line: a gross difference, ten times the work, and a build."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ptxscope.sweeps.corpus import bundled
from ptxscope.toolchain import tools
from studies.benchmarks.timers import PTXSCOPE, Row, cpu_seconds, ratio, run

_SIDE = 512
_SCAN = """__global__ void scan(const float* x, float* y) {
  __shared__ float totals[8];
  int t = threadIdx.x, lane = t % 32;
  float v = x[blockIdx.x * 256 + t];
  for (int by = 1; by < 32; by *= 2) {
    float before = __shfl_up_sync(~0u, v, by);
    if (lane >= by) v += before;
  }
  if (lane == 31) totals[t / 32] = v;
  __syncthreads();
  for (int w = 0; w < t / 32; ++w) v += totals[ORDER];
  y[blockIdx.x * 256 + t] = v;
}
int main(int, char** words) {
  float *x, *y, host[256];
  cudaMalloc(&x, sizeof host), cudaMalloc(&y, sizeof host);
  for (int n = atoi(words[1]); n > 0; --n) {
    for (int t = 0; t < 256; ++t) host[t] = t % 7 + n;
    cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
    scan<<<1, 256>>>(x, y);
    cudaMemcpy(host, y, sizeof host, cudaMemcpyDeviceToHost);
  }
}
"""
_SCAN_LAUNCH = """grid = ["rows"]
block = [256]
args = [
  { name = "x", dtype = "float32", shape = ["rows", 256] },
  { name = "y", dtype = "float32", shape = ["rows", 256], output = true },
]
check = [{ rows = ROWS }]
"""
_FILES = 16
_UNIT = """#include "common.cuh"
template <int kTerms> __global__ void series{n}(float* y) {{
  float v = threadIdx.x;
#pragma unroll
  for (int i = 0; i < kTerms; ++i) v = step(v, i + {n});
  y[threadIdx.x] = v * 2;
}}
template __global__ void series{n}<200>(float*);
void launch{n}(float* y) {{ series{n}<2><<<1, 32>>>(y); }}
"""
_PROJECT = {
    "include/common.cuh": "__device__ inline float step(float v, int i) { return tanhf(v + i); }\n",
    "main.cu": "void launch0(float*);\nint main() { float* y; cudaMalloc(&y, 128); launch0(y); }\n",
    "Makefile": """test: app
\t./app
app: $(patsubst %.cu,%.o,$(wildcard *.cu))
\tnvcc -arch=sm_80 $^ -o $@
%.o: %.cu include/common.cuh
\tnvcc -arch=sm_80 -Iinclude -c $< -o $@
""",
}


def _diff(*words: object, cache: Path | None = None, cwd: Path | None = None) -> tuple[float, int]:
    """CPU seconds and megabytes."""
    peaks: list[int] = []
    taken = cpu_seconds(lambda: peaks.append(run(*PTXSCOPE, "diff", *words, cache=cache, cwd=cwd)))
    return taken, peaks[0]


def gross_difference(scratch: Path) -> Iterator[Row]:
    folder = bundled() / "tiled_matmul_missing_barrier"
    old, text = folder / "correct.cu", (folder / "correct.cu").read_text()
    shapes = f"check = [{{ M = {_SIDE}, N = {_SIDE}, K = {_SIDE} }}]\n"
    (launch := scratch / "launch.toml").write_text(
        (folder / "launch.toml").read_text().partition("check =")[0] + shapes
    )
    times = []
    for edit in ("c[row * N + col] = -sum", "c[size_t(row) * N + col] = sum"):
        (new := scratch / "new.cu").write_text(text.replace("c[row * N + col] = sum", edit))
        _diff(old, new, "--static", cache=scratch)  # compiles
        times.append(_diff(old, new, "--launch", launch, cache=scratch)[0])
    name = f"`diff` of a {_SIDE}³ matmul whose sign is flipped, against one that agrees"
    yield ratio(name, times[0], times[1], "≤ 1.2x")


def tenfold(scratch: Path) -> Iterator[Row]:
    def rows(name: str, few: tuple[float, int], many: tuple[float, int]) -> Iterator[Row]:
        yield ratio(name, many[0], few[0], "≤ 11x")
        growth = f"{many[1] / few[1]:.2f}x"
        yield Row("Its peak memory", f"{many[1]} MB", f"{few[1]} MB", growth, "≤ 10x")

    sources = scratch / "old.cu", scratch / "new.cu"
    for path, order in zip(sources, ("w", "t / 32 - 1 - w"), strict=True):
        path.write_text(_SCAN.replace("ORDER", order))

    def listed(count: int) -> tuple[float, int]:
        (launch := scratch / "rows.toml").write_text(_SCAN_LAUNCH.replace("ROWS", str(count)))
        return _diff(*sources, "--launch", launch, "--search", 0)

    listed(1)  # compiles
    yield from rows(
        "`diff` of a scan of 4 million values, against a tenth", *map(listed, (1600, 16000))
    )

    programs = [each.with_suffix("") for each in sources]
    for source, program in zip(sources, programs, strict=True):
        run(
            *PTXSCOPE,
            "run",
            "--",
            "sh",
            "-c",
            'nvcc -arch=sm_80 "$0" -o "$1" && "$1" 1',
            source,
            program,
        )
    few, many = (_diff(*programs, "--run", f"{{}} {count}", "--search", 0) for count in (300, 3000))
    yield from rows("`diff --run` of 3,000 launches, against 300", few, many)


def builds(scratch: Path) -> Iterator[Row]:
    project, units = scratch / "project", {f"k{n}.cu": _UNIT.format(n=n) for n in range(_FILES - 1)}
    for name, text in (_PROJECT | units).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    plain = shutil.copytree(project, scratch / "plain")
    nvcc = tools.find_nvcc().path
    make = ["sh", "-c", f'PATH="{nvcc.parent}:$PATH" make -s app']
    peer = cpu_seconds(lambda: subprocess.run(make, cwd=plain, check=True))
    author = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"
    for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "all"]):
        subprocess.run(["git", *words], cwd=project, check=True)

    def review(factor: int) -> float:
        (project / "k0.cu").write_text(units["k0.cu"].replace("v * 2", f"v * {factor}"))
        return _diff("--against", "HEAD", "k0.cu", "--run", "make", cwd=project)[0]

    name = f"`diff --against --run make`, one of {_FILES} files edited, against one `make`"
    yield ratio(name, review(3), peer, "")
    yield ratio("The same after another edit", review(4), peer, "")
