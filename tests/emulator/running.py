"""Runs kernels on the CPU executor from the tests."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from ptxscope.emulator.runs import Budget
from ptxscope.inputs.build import Settings
from ptxscope.inputs.load import Input
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.plan import Plan
from ptxscope.outputs.execution import execute


@functools.cache
def compiled(source, *flags, arch="sm_80"):
    """The kernels of a source text, by name."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "k.cu")).write_text(source)
        return {k.name: k for k in Input(path, Settings(flags)).load(arch)}


def launch(kernel, *arrays, grid=1, block=32, budget=None):
    """Each array is a pointer argument, named a, b, ...; a (dtype, size) is an unwritten one."""
    buffers = [
        Buffer(name, each[0], (each[1],), "poison")
        if isinstance(each, tuple)
        else Buffer(name, each.dtype.name, each.shape, np.ascontiguousarray(each).tobytes())
        for name, each in zip("abcdefgh", arrays, strict=False)
    ]
    pointers = tuple((8 * n, buffer.name) for n, buffer in enumerate(buffers))
    plan = Plan(
        kernel.symbol,
        {},
        (grid, 1, 1),
        (block, 1, 1),
        0,
        bytes(8 * len(buffers)),
        pointers,
        tuple(buffers),
    )
    return execute(kernel, plan, 0, budget or Budget())


def results(kernel, *arrays, **how):
    run = launch(kernel, *arrays, **how).run
    assert (run.fault, run.skipped) == (None, None)
    return list(run.buffers.values())
