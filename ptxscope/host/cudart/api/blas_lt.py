"""cuBLASLt: its descriptors, and `cublasLtMatmul` with no epilogue or with a bias, ReLU or GELU."""

import enum
import functools
import struct
from typing import Any

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.host.cudart import products
from ptxscope.host.cudart.api import blas
from ptxscope.host.cudart.calls import Int, Long, call, hints, lacking
from ptxscope.host.cudart.products import Matrix
from ptxscope.host.device.errors import require
from ptxscope.host.device.runtime import Runtime

_PLAIN, _RELU, _BIAS, _GELU = 1, 2, 4, 32  # the bits of `cublasLtEpilogue_t`
_BY_COLUMNS, _BY_ROWS = 0, 1


class _Layout(enum.IntEnum):
    TYPE, ORDER, ROWS, COLUMNS, LEADING, BATCH_COUNT, BATCH_STRIDE = range(7)


class _Matmul(enum.IntEnum):
    COMPUTE_TYPE, SCALE_TYPE, POINTER_MODE, TRANSPOSES_A, TRANSPOSES_B = range(5)
    EPILOGUE = 7
    BIAS = 8
    SM_COUNT_TARGET = 15
    BIAS_TYPE = 26


class LtDescriptor(dict[int, int]):
    """The attributes of a cuBLASLt descriptor. One that was never set is 0."""

    def __missing__(self, key: int) -> int:
        return 0


hints("cublasLtMatmulPreferenceSetAttribute")


@call("cublasLtCreate", "cublasLtMatmulPreferenceCreate")
def create(runtime: Runtime, result: int) -> None:
    runtime.create(result, LtDescriptor())


@call("cublasLtMatmulDescCreate")
def create_matmul(runtime: Runtime, result: int, compute_type: Int, scale_type: Int) -> None:
    attributes = {_Matmul.COMPUTE_TYPE: compute_type, _Matmul.SCALE_TYPE: scale_type}
    runtime.create(result, LtDescriptor(attributes.items()))


@call("cublasLtMatrixLayoutCreate")
def create_layout(
    runtime: Runtime, result: int, kind: Int, rows: int, columns: int, leading: Long
) -> None:
    values = (kind, _BY_COLUMNS, rows, columns, leading, 1, 0)
    runtime.create(result, LtDescriptor(zip(_Layout, values, strict=True)))


@call(
    "cublasLtDestroy",
    "cublasLtMatmulDescDestroy",
    "cublasLtMatmulPreferenceDestroy",
    "cublasLtMatrixLayoutDestroy",
)
def destroy(runtime: Runtime, handle: int) -> None:
    if handle:
        runtime.destroy(handle, LtDescriptor)


@call("cublasLtMatmulDescSetAttribute", "cublasLtMatrixLayoutSetAttribute")
def set_attribute(runtime: Runtime, handle: int, which: Int, value: int, size: int) -> None:
    require(0 < size <= 8)
    data = runtime.process.read(value, size)
    runtime.find(handle, LtDescriptor)[which] = int.from_bytes(data, "little", signed=True)


@call("cublasLtMatmulAlgoGetHeuristic")
def heuristic(
    runtime: Runtime,
    handle: int,
    matmul: int,
    a: int,
    b: int,
    c: int,
    d: int,
    preference: int,
    wanted: Int,
    results: int,
    count: int,
) -> None:
    """Offers one algorithm, which needs no workspace."""
    require(wanted > 0)
    runtime.process.write(results, struct.pack("64xQif16x", 0, 0, 1.0))
    runtime.process.store_int(count, 1)


def _known(descriptor: LtDescriptor, attributes: type[enum.IntEnum]) -> LtDescriptor:
    """Returns a copy, since a graph may run after a change. It refuses attributes that we lack."""
    for which, value in descriptor.items():
        if value and which not in list(attributes):
            raise lacking(f"cublasLtMatmul with attribute {which} of a descriptor")
    return LtDescriptor(descriptor)


def _matrix(address: int, layout: LtDescriptor, number: int, is_transposed: int = 0) -> Matrix:
    dtype, order = products.data_type(layout[_Layout.TYPE]), layout[_Layout.ORDER]
    if order not in (_BY_COLUMNS, _BY_ROWS):
        raise lacking("cublasLtMatmul with a tiled layout")
    rows, columns = layout[_Layout.ROWS], layout[_Layout.COLUMNS]
    stored = (columns, rows) if order == _BY_ROWS else (rows, columns)
    matrix = Matrix.by_columns(address, dtype, *stored, layout[_Layout.LEADING])
    matrix = matrix.moved(number * layout[_Layout.BATCH_STRIDE])
    return matrix.transposed if (order == _BY_ROWS) != bool(is_transposed) else matrix


def _epilogue(runtime: Runtime, matmul: LtDescriptor, result_type: int, values: Array) -> Array:
    steps = matmul[_Matmul.EPILOGUE]
    if steps & _BIAS:
        named = matmul.get(_Matmul.BIAS_TYPE, -1)
        dtype = products.data_type(result_type if named < 0 else named)
        bias = Matrix(matmul[_Matmul.BIAS], dtype, (len(values), 1), (1, 0))
        values = values + products.read(runtime.memory, bias).astype(values.dtype)
    if steps & _GELU:  # the tanh form, as cuBLASLt documents
        inner = (2 / np.pi) ** 0.5 * (values + 0.044715 * values * values * values)
        return 0.5 * values * (1 + np.tanh(inner))
    return np.maximum(values, 0) if steps & _RELU else values


# fmt: off
@call("cublasLtMatmul")
def multiply(
    runtime: Runtime, handle: int, description: int, alpha: int,
    a: int, a_layout: int, b: int, b_layout: int, beta: int,
    c: int, c_layout: int, d: int, d_layout: int,
    algorithm: int, workspace: int, workspace_bytes: int, stream: int,
) -> None:
    # fmt: on
    matmul = _known(runtime.find(description, LtDescriptor), _Matmul)
    of_a, of_b, of_c, of_d = (
        _known(runtime.find(each, LtDescriptor), _Layout)
        for each in (a_layout, b_layout, c_layout or d_layout, d_layout)
    )
    if matmul[_Matmul.EPILOGUE] & ~(_PLAIN | _RELU | _BIAS | _GELU):
        raise lacking(f"cublasLtMatmul with epilogue {matmul[_Matmul.EPILOGUE]}")
    if matmul[_Matmul.POINTER_MODE] > 1:
        raise lacking("cublasLtMatmul with a vector of scales")
    epilogue = functools.partial(_epilogue, runtime, matmul, of_d[_Layout.TYPE])

    def compute(scales: tuple[Any, Any]) -> None:
        for n in range(of_d[_Layout.BATCH_COUNT]):
            left = _matrix(a, of_a, n, matmul[_Matmul.TRANSPOSES_A])
            right = _matrix(b, of_b, n, matmul[_Matmul.TRANSPOSES_B])
            added, result = _matrix(c, of_c, n), _matrix(d, of_d, n)
            products.multiply(runtime.memory, scales, left, right, added, result, epilogue)

    dtype = products.data_type(matmul[_Matmul.SCALE_TYPE])
    read = functools.partial(products.scales, runtime.memory, alpha, beta, dtype)
    blas.enqueue(runtime, stream, read, matmul[_Matmul.POINTER_MODE], compute)
