"""Cooperative and cluster launches, through cuLaunchKernelEx.

PyCUDA has no such call and gives no handle to a function, so the module is loaded here too, into
PyCUDA's current context.
"""

import contextlib
import math
from ctypes import Structure, addressof, byref, c_char_p, c_size_t, c_uint, c_uint64, c_void_p, cast
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.gpu.libcuda import call
from ptxscope.gpu.messages import Loadable

# From cuda.h: CU_FUNC_ATTRIBUTE_*, CU_LAUNCH_ATTRIBUTE_* and CU_LAUNCH_PARAM_*.
_MAX_DYNAMIC_SHARED_SIZE_BYTES, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 8, 14
_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2
_PORTABLE_CLUSTER_BLOCKS = 8


class _LaunchAttribute(Structure):
    _fields_ = (("id", c_uint), ("padding", c_uint), ("value", c_uint * 16))


class _LaunchConfig(Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class ExtendedEntry:
    def __init__(self, kernel: Loadable) -> None:
        plan = kernel.plan
        self.module, self.function = c_void_p(), c_void_p()
        call("cuModuleLoadDataEx", byref(self.module), kernel.cubin, 0, None, None)
        call("cuModuleGetFunction", byref(self.function), self.module, plan.symbol.encode())
        if plan.shared_bytes:
            self._set(_MAX_DYNAMIC_SHARED_SIZE_BYTES, plan.shared_bytes)
        wanted = [_LaunchAttribute(_COOPERATIVE, value=(1,))] if kernel.cooperative else []
        if kernel.cluster:
            wanted.append(_LaunchAttribute(_CLUSTER_DIMENSION, value=kernel.cluster))
            if math.prod(kernel.cluster) > _PORTABLE_CLUSTER_BLOCKS:
                self._set(_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        self.attributes = (_LaunchAttribute * len(wanted))(*wanted)  # `config` points into it
        self.config = _LaunchConfig(
            plan.grid, plan.block, plan.shared_bytes, None, addressof(self.attributes), len(wanted)
        )

    def __del__(self) -> None:
        if self.module:
            with contextlib.suppress(PtxscopeError):  # a faulted context takes it along
                call("cuModuleUnload", self.module)

    def _set(self, attribute: int, value: int) -> None:
        call("cuFuncSetAttribute", self.function, attribute, value)

    def address_of(self, variable: str) -> int:
        address, size = c_uint64(), c_size_t()
        call("cuModuleGetGlobal_v2", byref(address), byref(size), self.module, variable.encode())
        return address.value

    def launch(self, arguments: bytes, stream: Any) -> None:
        self.config.stream = stream.handle if stream else None
        buffer, size = cast(c_char_p(arguments), c_void_p), c_size_t(len(arguments))
        extra = (c_void_p * 5)(_BUFFER_POINTER, buffer, _BUFFER_SIZE, addressof(size), _END)
        call("cuLaunchKernelEx", byref(self.config), self.function, None, extra)
