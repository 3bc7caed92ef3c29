"""A static diff stays quick by loading nothing that runs a kernel."""

import sys

import pytest

from ptxscope.toolchain import tools
from tests.support import ROOT, pair

SCRIPT = """import atexit, sys, ptxscope.cli
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
ptxscope.cli.main()
"""
HEAVY = {"numpy", "scipy", "pandas", "matplotlib", "triton", "torch", "tomlkit"}
HEAVY |= {
    f"ptxscope.{name}"
    for name in (
        "emulator",
        "outputs.execution",
        "recording",
        "host",
        "speed.model",
        "speed.profiles.exports",
    )
}


@pytest.mark.parametrize("name", ["softmax", "triton_softmax"])
def test_a_static_diff_loads_neither_the_emulator_nor_numpy(name):
    done = tools.run([sys.executable, "-c", SCRIPT, "diff", *pair(name), "--static"], ROOT)
    loaded = set(done.stderr.split())
    assert done.returncode == 0 and "ptxscope.compare" in loaded, done.stderr
    assert loaded & HEAVY == set()
