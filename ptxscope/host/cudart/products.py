"""Matrix products on device memory, done by NumPy in place of cuBLAS's own kernels."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.errors import PtxscopeError
from ptxscope.host.device.errors import require
from ptxscope.host.device.memory import CudaMemory
from ptxscope.launch import dtypes

_DATA_TYPES = {0: "float32", 1: "float64", 2: "float16", 3: "int8", 10: "int32", 14: "bfloat16"}


def data_type(number: int) -> np.dtype[Any]:
    """Returns the NumPy type for a `cudaDataType`."""
    if number not in _DATA_TYPES:
        raise PtxscopeError(
            f"ptxscope multiplies no matrices of cudaDataType {number}, "
            f"only {', '.join(_DATA_TYPES.values())}; run it on a GPU"
        )
    return dtypes.numpy_type(_DATA_TYPES[number])


@dataclass(frozen=True)
class Matrix:
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, int]
    strides: tuple[int, int]  # in elements

    @classmethod
    def by_columns(
        cls, address: int, dtype: np.dtype[Any], rows: int, columns: int, leading: int
    ) -> "Matrix":
        require(min(rows, columns) >= 0 and leading >= max(rows, 1))
        return cls(address, dtype, (rows, columns), (1, leading))

    @property
    def transposed(self) -> "Matrix":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def moved(self, elements: int) -> "Matrix":
        return replace(self, address=self.address + elements * self.dtype.itemsize)

    @property
    def span(self) -> int:
        """The number of bytes from its first element to its last."""
        if not all(self.shape):
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return int((last + 1) * self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        """The bytes of its distinct elements. A bias repeats one column, with a stride of 0."""
        sizes = (size for size, step in zip(self.shape, self.strides, strict=True) if step)
        return int(math.prod(sizes) * self.dtype.itemsize)

    def lines(self) -> Iterator[int]:
        """The address of each stretch of adjacent elements."""
        axes = (
            range(0, size * step, step) if step > 1 else [0]
            for size, step in zip(self.shape, self.strides, strict=True)
        )
        for offsets in itertools.product(*axes):
            yield self.address + sum(offsets) * self.dtype.itemsize

    def within(self, data: Array) -> Array:
        """Its elements, as a view of the bytes of its span."""
        strides = [each * self.dtype.itemsize for each in self.strides]
        return np.ndarray(self.shape, self.dtype, data, strides=strides)


def read(memory: CudaMemory, matrix: Matrix) -> Array:
    if not matrix.span:
        return np.zeros(matrix.shape, matrix.dtype)
    memory.claim(matrix.address, matrix.span, matrix.nbytes, "reads", True, matrix.lines())
    return matrix.within(memory.read(matrix.address, matrix.span))


def _masks(memory: CudaMemory, matrix: Matrix) -> tuple[Array, Array]:
    """Returns the unwritten bits of a matrix's span, and a view of them by element."""
    is_tracked = matrix.span and memory.checked(matrix.address, matrix.span, "reads")
    size = matrix.span
    bits = (
        memory.device.unwritten_bits(matrix.address, size) if is_tracked else np.zeros(size, "u1")
    )
    return bits, replace(matrix, dtype=np.dtype(f"u{matrix.dtype.itemsize}")).within(bits)


def _unwritten(memory: CudaMemory, matrix: Matrix) -> Array:
    return _masks(memory, matrix)[1] != 0


def _write(memory: CudaMemory, matrix: Matrix, values: Array, unwritten: Array) -> None:
    """Writes a matrix.

    The bytes between its columns keep their values, and stay unwritten if they were.
    """
    memory.claim(matrix.address, matrix.span, matrix.nbytes, "writes", True, matrix.lines())
    data = memory.read(matrix.address, matrix.span)
    matrix.within(data)[:] = values
    bits, elements = _masks(memory, matrix)
    elements[:] = 0
    elements[unwritten] = np.iinfo(elements.dtype).max
    memory.write(matrix.address, data, bits)


def multiply(
    memory: CudaMemory,
    scales: tuple[Any, Any],
    a: Matrix,
    b: Matrix,
    c: Matrix,
    result: Matrix,
    epilogue: Callable[[Array], Array] = lambda values: values,
) -> None:
    """`alpha a b + beta c`. It sums in at least 32 bits, and rounds no input as TF32 would."""
    require(a.shape[1] == b.shape[0] and result.shape == c.shape == (a.shape[0], b.shape[1]))
    if not result.span:
        return
    alpha, beta = scales
    wide = np.float32 if result.dtype.itemsize <= 4 and result.dtype.kind != "i" else np.float64
    with np.errstate(all="ignore"):
        values, unwritten = np.zeros(result.shape, wide), np.zeros(result.shape, bool)
        if alpha:
            left, right = (read(memory, each).astype(wide, copy=False) for each in (a, b))
            values += wide(alpha) * (left @ right)
            unwritten |= _unwritten(memory, a).any(1)[:, None] | _unwritten(memory, b).any(0)
        if beta:  # otherwise `c` may hold anything
            values += wide(beta) * read(memory, c).astype(wide, copy=False)
            unwritten |= _unwritten(memory, c)
        values = epilogue(values)
        if result.dtype == np.int8:  # it is rounded, and saturates
            values = np.clip(np.rint(values), -128, 127)
        _write(memory, result, values, unwritten)


def scales(memory: CudaMemory, alpha: int, beta: int, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Reads alpha and beta, from the host's memory or the device's."""
    first, second = (memory.read(each, dtype.itemsize).view(dtype)[0] for each in (alpha, beta))
    return first, second
