"""What a launch costs under `ptxscope run`.

Each program times its own loop, since its start would hide that. It counts CPU time, its own and
ptxscope's, since the wait between two processes follows the machine's load. No launch is a repeat.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from studies.benchmarks.timers import PTXSCOPE, Row, ratio, run

TORCH_PYTHON = Path(__file__).parents[2] / "build/torch/bin/python"
FEW, MANY = 500, 5000
_TRITON = """
import json, os, pathlib, resource, socket, sys, time
import torch, triton, triton.language as tl

device, clocks = "cpu", [time.CLOCK_PROCESS_CPUTIME_ID]
if path := os.environ.get("PTXSCOPE_SOCKET"):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(path)
        server = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
    device, clocks = "cuda", [*clocks, ~server << 3 | 2]  # as `clock_getcpuclockid` gives it
{}
step(0)
start = sum(map(time.clock_gettime, clocks))
for number in range(int(sys.argv[1])):
    step(number + 1)
taken = sum(map(time.clock_gettime, clocks)) - start
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
pathlib.Path(sys.argv[2]).write_text(json.dumps([taken, peak]))
"""
_NORMALISE = """
@triton.jit
def normalise(x, y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    tl.store(y + at, row / tl.sqrt(tl.sum(row * row)))

def step(_):
    x = torch.randn(16, 1024, device=device)
    y = torch.empty_like(x)
    normalise[(16,)](x, y, 1024)
    assert torch.allclose(y.norm(dim=1), x.new_ones(16))
"""
_ADD = """
@triton.jit
def add(x, y, term):
    tl.store(y + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)) + term)

x, y = torch.randn(32, device=device), torch.empty(32, device=device)

def step(number):
    add[(1,)](x, y, number + 0.5)
"""
_CUDA = """#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

__global__ void add(const float* x, float* y, float by) { y[threadIdx.x] = x[threadIdx.x] + by; }

template <class Work> double timed(clockid_t server, int count, Work work) {
  auto now = [&] {
    timespec own, other;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own), clock_gettime(server, &other);
    return own.tv_sec + other.tv_sec + 1e-9 * (own.tv_nsec + other.tv_nsec);
  };
  work(0);
  const double start = now();
  for (int n = 1; n <= count; ++n) work(n);
  return now() - start;
}

int main(int, char** words) {
  sockaddr_un address{AF_UNIX};
  strcpy(address.sun_path, getenv("PTXSCOPE_SOCKET"));
  const int line = socket(AF_UNIX, SOCK_STREAM, 0), count = atoi(words[1]);
  ucred peer;
  socklen_t size = sizeof peer;
  clockid_t server;
  connect(line, (sockaddr*)&address, sizeof address);
  getsockopt(line, SOL_SOCKET, SO_PEERCRED, &peer, &size), close(line);
  clock_getcpuclockid(peer.pid, &server);
  float *x, *y;
  cudaMalloc(&x, 128), cudaMalloc(&y, 128), cudaMemset(x, 0, 128);
  const double launches = timed(server, count, [&](int n) { add<<<1, 32>>>(x, y, n); });
  const double calls = timed(server, count, [](int) { cudaGetLastError(); });
  fprintf(fopen(words[2], "w"), "[%f, %f]", launches, calls);
}
"""


def tiny_launches(scratch: Path) -> Iterator[Row]:
    figures = scratch / "figures.json"

    def row(name: str, ours: float, peer: float, target: str) -> Row:
        each = (f"{1e3 * taken / MANY:.2f} ms" for taken in (ours, peer))
        return Row(name, next(each), next(each), f"{ours / peer:.2f}x", target)

    (program := scratch / "add.cu").write_text(_CUDA)
    run(*PTXSCOPE, "run", "--", program, MANY, figures)
    name = "`run`, a CUDA launch of one warp, against `cudaGetLastError` there"
    ours, peer = json.loads(figures.read_text())
    yield row(name, ours, peer, "≤ 0.1 ms")

    (script := scratch / "add.py").write_text(_TRITON.format(_ADD))
    command = [str(each) for each in (TORCH_PYTHON, script, MANY, figures)]
    run(*PTXSCOPE, "run", "--", *command)
    ours, _ = json.loads(figures.read_text())
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    peer, _ = json.loads(figures.read_text())
    yield row("`run`, the same in Triton, against TRITON_INTERPRET=1", ours, peer, "≤ 0.4 ms")


def launches(scratch: Path) -> Iterator[Row]:
    script, figures = scratch / "program.py", scratch / "figures.json"
    script.write_text(_TRITON.format(_NORMALISE))

    def cost(count: int) -> tuple[float, int]:
        """CPU seconds, and the MB of ptxscope and the program together."""
        ours = run(*PTXSCOPE, "run", "--", TORCH_PYTHON, script, count, figures)
        seconds, programs = json.loads(figures.read_text())
        return seconds, ours + programs

    cost(0)  # compiling takes memory too, so fill Triton's cache
    (few_seconds, few_mb), (many_seconds, many_mb) = cost(FEW), cost(MANY)
    name = f"`run`, {MANY:,} Triton launches against {FEW}"
    yield ratio(name, many_seconds, few_seconds, "≤ 11x")
    yield Row(
        "The same, peak memory", f"{many_mb} MB", f"{few_mb} MB", f"{many_mb / few_mb:.2f}x", "1x"
    )
