"""cuBLAS: handles, and the real GEMM and GEMV calls in their plain, batched and `Ex` forms."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ptxscope.host.cudart import products
from ptxscope.host.cudart.api import copies
from ptxscope.host.cudart.calls import BlasStatus, Int, Long, call, hints, lacking
from ptxscope.host.cudart.products import Matrix
from ptxscope.host.device import toolkit
from ptxscope.host.device.errors import require
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime

_PREFIXES = {"S": 0, "D": 1, "H": 2}  # to `cudaDataType`
# The type of alpha and beta, where it is not float32, by `cublasComputeType_t`. Old code passes a
# `cudaDataType` in its place, but the header converts that.
_SCALE_TYPES = {64: 2, 65: 2, 70: 1, 71: 1, 79: 1, 72: 10, 73: 10}

hints("cublasSetAtomicsMode", "cublasSetSmCountTarget", "cublasSetWorkspace_v2")


@dataclass
class BlasHandle:
    stream: int = 0
    math_mode: int = 0
    scales_on_device: int = 0


@call("cublasCreate_v2")
def create(runtime: Runtime, result: int) -> None:
    runtime.create(result, BlasHandle())


@call("cublasDestroy_v2")
def destroy(runtime: Runtime, handle: int) -> None:
    runtime.destroy(handle, BlasHandle)


@call("cublasGetVersion_v2")
def version(runtime: Runtime, handle: int, result: int) -> None:
    runtime.process.store_int(result, toolkit.version() * 10)


@call(
    "cublasGetStatusName",
    "cublasGetStatusString",
    "cublasLtGetStatusName",
    "cublasLtGetStatusString",
    needs_context=False,
)
def status_name(runtime: Runtime, status: Int) -> int:
    known = {each.value: f"CUBLAS_STATUS_{each.name}" for each in BlasStatus}
    return runtime.string(known.get(status, f"cuBLAS status {status}"))


@call("cublasSetStream_v2")
def set_stream(runtime: Runtime, handle: int, stream: int) -> None:
    runtime.find(handle, BlasHandle).stream = stream


@call("cublasGetStream_v2")
def get_stream(runtime: Runtime, handle: int, result: int) -> None:
    runtime.process.store_words(result, runtime.find(handle, BlasHandle).stream)


@call("cublasSetMathMode")
def set_math_mode(runtime: Runtime, handle: int, mode: Int) -> None:
    runtime.find(handle, BlasHandle).math_mode = mode


@call("cublasGetMathMode")
def get_math_mode(runtime: Runtime, handle: int, result: int) -> None:
    runtime.process.store_int(result, runtime.find(handle, BlasHandle).math_mode)


@call("cublasSetPointerMode_v2")
def set_pointer_mode(runtime: Runtime, handle: int, mode: Int) -> None:
    runtime.find(handle, BlasHandle).scales_on_device = mode


@call("cublasGetPointerMode_v2")
def get_pointer_mode(runtime: Runtime, handle: int, result: int) -> None:
    runtime.process.store_int(result, runtime.find(handle, BlasHandle).scales_on_device)


@call("cublasSetMatrix", "cublasGetMatrix")
def copy_matrix(
    runtime: Runtime,
    rows: Int,
    columns: Int,
    size: Int,
    source: int,
    lds: Int,
    target: int,
    ldt: Int,
) -> None:
    require(min(rows, columns) >= 0 and min(size, lds, ldt) > 0)
    sides = target, ldt * size, source, lds * size
    copies.run_now(runtime, copies.copy_2d(runtime, *sides, rows * size, columns, copies.INFERRED))


@call("cublasSetVector", "cublasGetVector")
def copy_vector(
    runtime: Runtime, count: Int, size: Int, source: int, step: Int, target: int, target_step: Int
) -> None:
    copy_matrix(runtime, 1, count, size, source, step, target, target_step)


def enqueue(
    runtime: Runtime,
    stream: int,
    read_scales: Callable[[], tuple[Any, Any]],
    are_on_device: int,
    compute: Callable[[tuple[Any, Any]], None],
) -> None:
    """Queues a product.

    Scales in the host's memory are read at the call, and the device's when the work is done.
    """
    early = None if are_on_device else read_scales()
    runtime.enqueue(stream, QueuedWork(NodeType.KERNEL, lambda: compute(early or read_scales())))


class _Operand(NamedTuple):
    address: int  # of the first matrix, or of an array of each one's address
    type: int
    leading: int
    stride: int | None = 0  # between the matrices of a batch; None for an array of addresses

    def batch(
        self, runtime: Runtime, rows: int, columns: int, is_transposed: int, count: int
    ) -> list[Matrix]:
        """Returns the batch's matrices as they are multiplied, which is after transposing."""
        stored = (columns, rows) if is_transposed else (rows, columns)
        dtype = products.data_type(self.type)
        addresses: Iterable[int]
        if self.stride is None:
            addresses = runtime.memory.read(self.address, 8 * count).view(np.uint64).tolist()
        else:
            addresses = [self.address + n * self.stride * dtype.itemsize for n in range(count)]
        matrices = (Matrix.by_columns(each, dtype, *stored, self.leading) for each in addresses)
        return [each.transposed if is_transposed else each for each in matrices]


class _Problem(NamedTuple):
    """The arguments that every GEMM call starts with."""

    handle: int
    transposes_a: int
    transposes_b: int
    m: int
    n: int
    k: int
    alpha: int


def _gemm(
    runtime: Runtime,
    problem: _Problem,
    beta: int,
    scale_type: int,
    operands: Iterable[_Operand],
    count: int = 1,
) -> None:
    handle, (a, b, c) = runtime.find(problem.handle, BlasHandle), operands
    require(count >= 0)

    def compute(scales: tuple[Any, Any]) -> None:
        lefts = a.batch(runtime, problem.m, problem.k, problem.transposes_a, count)
        rights = b.batch(runtime, problem.k, problem.n, problem.transposes_b, count)
        results = c.batch(runtime, problem.m, problem.n, False, count)
        for left, right, result in zip(lefts, rights, results, strict=True):
            products.multiply(runtime.memory, scales, left, right, result, result)

    dtype = products.data_type(scale_type)
    read = functools.partial(products.scales, runtime.memory, problem.alpha, beta, dtype)
    enqueue(runtime, handle.stream, read, handle.scales_on_device, compute)


def _own_type(runtime: Runtime) -> int:
    """Returns the data type that the letter in the call's name stands for."""
    return _PREFIXES[runtime.call_name.removeprefix("cublas")[0]]


# The signatures are cuBLAS's, and are easier to check against it in rows.
# fmt: off
@call("cublasSgemm_v2", "cublasDgemm_v2", "cublasHgemm")
def gemm(
    runtime: Runtime, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, lda: Int, b: int, ldb: Int, beta: int, c: int, ldc: Int,
) -> None:
    gemm_strided(runtime, handle, op_a, op_b, m, n, k, alpha,
                 a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)


@call(*(f"cublas{letter}gemmStridedBatched" for letter in _PREFIXES))
def gemm_strided(
    runtime: Runtime, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, lda: Int, stride_a: Long, b: int, ldb: Int, stride_b: Long,
    beta: int, c: int, ldc: Int, stride_c: Long, count: Int,
) -> None:
    own = _own_type(runtime)
    operands = (_Operand(a, own, lda, stride_a), _Operand(b, own, ldb, stride_b),
                _Operand(c, own, ldc, stride_c))
    _gemm(runtime, _Problem(handle, op_a, op_b, m, n, k, alpha), beta, own, operands, count)


@call(*(f"cublas{letter}gemmBatched" for letter in _PREFIXES))
def gemm_batched(
    runtime: Runtime, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, lda: Int, b: int, ldb: Int, beta: int, c: int, ldc: Int, count: Int,
) -> None:
    own = _own_type(runtime)
    operands = _Operand(a, own, lda, None), _Operand(b, own, ldb, None), _Operand(c, own, ldc, None)
    _gemm(runtime, _Problem(handle, op_a, op_b, m, n, k, alpha), beta, own, operands, count)


@call("cublasGemmEx")
def gemm_ex(
    runtime: Runtime, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, type_a: Int, lda: Int, b: int, type_b: Int, ldb: Int,
    beta: int, c: int, type_c: Int, ldc: Int, compute: Int,
) -> None:
    gemm_strided_ex(runtime, handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, 0,
                    b, type_b, ldb, 0, beta, c, type_c, ldc, 0, 1, compute)


@call("cublasGemmStridedBatchedEx")
def gemm_strided_ex(
    runtime: Runtime, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, type_a: Int, lda: Int, stride_a: Long, b: int, type_b: Int, ldb: Int, stride_b: Long,
    beta: int, c: int, type_c: Int, ldc: Int, stride_c: Long, count: Int, compute: Int,
) -> None:
    operands = (_Operand(a, type_a, lda, stride_a), _Operand(b, type_b, ldb, stride_b),
                _Operand(c, type_c, ldc, stride_c))
    problem = _Problem(handle, op_a, op_b, m, n, k, alpha)
    _gemm(runtime, problem, beta, _SCALE_TYPES.get(compute, 0), operands, count)


@call("cublasGemmBatchedEx")
def gemm_batched_ex(
    runtime: Runtime, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, type_a: Int, lda: Int, b: int, type_b: Int, ldb: Int,
    beta: int, c: int, type_c: Int, ldc: Int, count: Int, compute: Int,
) -> None:
    operands = (_Operand(a, type_a, lda, None), _Operand(b, type_b, ldb, None),
                _Operand(c, type_c, ldc, None))
    problem = _Problem(handle, op_a, op_b, m, n, k, alpha)
    _gemm(runtime, problem, beta, _SCALE_TYPES.get(compute, 0), operands, count)


@call("cublasSgemv_v2", "cublasDgemv_v2")
def gemv(
    runtime: Runtime, handle: int, op: Int, m: Int, n: Int, alpha: int,
    a: int, lda: Int, x: int, x_step: Int, beta: int, y: int, y_step: Int,
) -> None:
    """Multiplies as y' = x' a', with each vector a row whose leading dimension is its step."""
    if min(x_step, y_step) < 0:
        raise lacking(f"{runtime.call_name} with a negative step")
    length, depth = (n, m) if op else (m, n)
    gemm(runtime, handle, False, not op, 1, length, depth, alpha,
         x, x_step, a, lda, beta, y, y_step)
# fmt: on
