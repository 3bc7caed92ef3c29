"""`ptxscope run` on a PyTorch program, at two lengths."""

import json
from collections.abc import Iterator
from pathlib import Path

from studies.benchmarks.timers import PTXSCOPE, Row, ratio, run

TORCH_PYTHON = Path(__file__).parents[2] / "build/torch/bin/python"
FEW, MANY = 500, 5000
# It times its own loop, since PyTorch's import would hide what a launch costs. It counts CPU time,
# its own and ptxscope's, since the wait between two processes follows the machine's load.
PROGRAM = """
import json, os, pathlib, resource, socket, sys, time
import torch, triton, triton.language as tl

@triton.jit
def normalise(x, y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    tl.store(y + at, row / tl.sqrt(tl.sum(row * row)))

def step():
    x = torch.randn(16, 1024, device="cuda")  # new each time, so that no launch is a repeat
    y = torch.empty_like(x)
    normalise[(16,)](x, y, 1024)
    assert torch.allclose(y.norm(dim=1), x.new_ones(16))

with socket.socket(socket.AF_UNIX) as line:
    line.connect(os.environ["PTXSCOPE_SOCKET"])
    server = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

def cpu_seconds():
    user, system = open(f"/proc/{server}/stat").read().rpartition(")")[2].split()[11:13]
    return time.process_time() + (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

step()
start = cpu_seconds()
for _ in range(int(sys.argv[1])):
    step()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
pathlib.Path(sys.argv[2]).write_text(json.dumps([cpu_seconds() - start, peak]))
"""


def launches(scratch: Path) -> Iterator[Row]:
    script, figures = scratch / "program.py", scratch / "figures.json"
    script.write_text(PROGRAM)

    def cost(count: int) -> tuple[float, int]:
        """CPU seconds, and the MB of ptxscope and the program together."""
        ours = run(*PTXSCOPE, "run", "--", TORCH_PYTHON, script, count, figures)
        seconds, programs = json.loads(figures.read_text())
        return seconds, ours + programs

    cost(0)  # compiling takes memory too, so fill Triton's cache
    (few_seconds, few_mb), (many_seconds, many_mb) = cost(FEW), cost(MANY)
    name = f"`run`, {MANY:,} Triton launches against {FEW}, CPU time"
    yield ratio(name, many_seconds, few_seconds, "≤ 11x")
    yield Row(
        "The same, peak memory", f"{many_mb} MB", f"{few_mb} MB", f"{many_mb / few_mb:.2f}x", "1x"
    )
