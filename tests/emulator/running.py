"""Runs kernels on the emulator from the tests."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from ptxscope import parse_ptx
from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.kernels import lower
from ptxscope.emulator.runs import Budget, Launch
from ptxscope.inputs.build import BuildSettings
from ptxscope.inputs.load import Input
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.plan import Plan
from ptxscope.outputs.execution import execute


@functools.cache
def compiled(source, *flags, arch="sm_80"):
    """The kernels of a source text, by name."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "k.cu")).write_text(source)
        return {k.name: k for k in Input(path, BuildSettings(flags)).load(arch)}


def launch(kernel, *arrays, budget=None, **shape):
    return execute(kernel, plan_of(kernel, *arrays, **shape), 0, budget or Budget())


def plan_of(kernel, *arrays, grid=1, block=32):
    """Each array is a pointer argument, named a, b, ...; a (dtype, size) is an unwritten one."""
    buffers = [
        Buffer(name, each[0], (each[1],), "poison")
        if isinstance(each, tuple)
        else Buffer(name, each.dtype.name, each.shape, np.ascontiguousarray(each).tobytes())
        for name, each in zip("abcdefgh", arrays, strict=False)
    ]
    pointers = tuple((8 * n, buffer.name) for n, buffer in enumerate(buffers))
    return Plan(
        kernel.symbol,
        {},
        (grid, 1, 1),
        (block, 1, 1),
        0,
        bytes(8 * len(buffers)),
        pointers,
        tuple(buffers),
    )


def ptx_kernel(body, declarations=""):
    """A module of one kernel `k`, whose only parameter is the pointer in `p`. ptxas never sees it."""
    return parse_ptx(f""".version 8.0
.target sm_80
.address_size 64
{declarations}
.visible .entry k(.param .u64 pointer) {{
.reg .b64 p;
ld.param.u64 p, [pointer];
{body}
}}""")


def ptx_launch(module, array, grid=1, block=32, **more):
    """Its pointer is to the array, which it changes in place."""
    device = Device()
    address = device.add(Allocation("p", array.reshape(-1).view(np.uint8), array.dtype)).address
    lowered = lower(module, module.kernels[0])
    geometry = (grid, 1, 1), (block, 1, 1)
    return Launch(
        LoadedModule(device, module), lowered, *geometry, address.to_bytes(8, "little"), **more
    )


def results(kernel, *arrays, **how):
    run = launch(kernel, *arrays, **how).run
    assert (run.fault, run.skipped) == (None, None)
    return list(run.buffers.values())
