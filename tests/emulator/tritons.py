"""Compiles Triton kernels to PTX in this process, and runs them on the emulator.

PTX_ONLY_CACHE may name a folder that keeps the PTX between runs.
"""

import os
import struct
import tempfile
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.experimental.gluon._runtime import GluonASTSource

from ptxscope import parse_ptx
from ptxscope.emulator.checking import check
from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.emitter import LoweringMode
from ptxscope.emulator.lowering.kernels import lower
from ptxscope.emulator.runs import Launch
from ptxscope.launch.tensor_maps import SWIZZLES, TensorMap

_TYPES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
}


class Described(NamedTuple):
    """An argument that is a tensor descriptor, made on the host."""

    array: np.ndarray
    box: tuple[int, ...]


def _type_of(argument):
    if isinstance(argument, Described):
        return f"tensordesc<{_TYPES[argument.array.dtype.name]}{list(argument.box)}>"
    return "i32" if isinstance(argument, int) else f"*{_TYPES[argument.dtype.name]}"


def compile_ptx(function, arch, arguments, constants, **options):
    """The PTX and what Triton says of it. ptxas is left out, since it takes most of the time."""
    types = [*map(_type_of, arguments), *["constexpr"] * len(constants)]
    aligned = {
        (n,): [["tt.divisibility", 16]]
        for n, each in enumerate(arguments)
        if isinstance(each, np.ndarray) or (isinstance(each, int) and each % 16 == 0)
    }
    signature = dict(zip(function.arg_names, types, strict=True))
    kind = GluonASTSource if function.is_gluon() else triton.compiler.ASTSource
    source = kind(function, signature, constants, aligned)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=os.environ.get("PTX_ONLY_CACHE", folder)),
        mock.patch.object(CUDABackend, "make_cubin", return_value=b""),
        warnings.catch_warnings(action="ignore"),
    ):
        compiled = triton.compile(source, GPUTarget("cuda", arch, 32), options)
        return compiled.asm["ptx"], compiled.metadata


def _descriptor_values(array, address, meta):
    dtype = f"uint{8 * array.itemsize}"
    swizzle = list(SWIZZLES)[meta["swizzle"]]
    sizes, strides, box = array.shape[::-1], array.strides[-2::-1], meta["block_size"][::-1]
    return [
        TensorMap(dtype, address, sizes, strides, box, swizzle=swizzle).encode(),
        *(struct.pack("<i", each) for each in array.shape),
        *(struct.pack("<q", each // array.itemsize) for each in array.strides),
    ]


def run(ptx, metadata, grid, arguments, noise_seed=None, **more):
    """With every check on. It changes the arrays in place."""
    module, device = parse_ptx(ptx), Device()
    lowered = lower(module, module.kernels[0], LoweringMode(is_noisy=noise_seed is not None))

    def place(name, array):
        return device.add(Allocation(name, array.reshape(-1).view(np.uint8), array.dtype)).address

    values, metas = [], iter(metadata.tensordesc_meta or ())
    for name, each in zip("abcdefgh", arguments, strict=False):
        if isinstance(each, Described):
            values += _descriptor_values(each.array, place(name, each.array), next(metas))
        else:
            values.append(struct.pack("<q", each if isinstance(each, int) else place(name, each)))
    scratch = np.zeros(np.prod(grid) * metadata.num_ctas * metadata.global_scratch_size, np.uint8)
    values += (struct.pack("<q", place("scratch", scratch) if scratch.size else 0), bytes(8))
    parameters = bytearray()
    for offset, value in zip(lowered.layout.parameters.values(), values, strict=True):
        parameters = parameters.ljust(offset, b"\0")[:offset] + value
    grid = (grid[0] * metadata.num_ctas, *grid[1:], 1, 1)[:3]
    block = (32 * metadata.num_warps, 1, 1)
    loaded = LoadedModule(device, module)
    return check(
        Launch(
            loaded,
            lowered,
            grid,
            block,
            bytes(parameters),
            metadata.shared,
            noise_seed=noise_seed or 0,
            **more,
        )
    )
