"""Encoding the tensor maps that a kernel's bulk tensor copies follow."""

import struct
from collections.abc import Iterable

from ptxscope.host.cudart.calls import Int, call
from ptxscope.host.device import arguments
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.runtime import Runtime
from ptxscope.launch import tensor_maps
from ptxscope.launch.tensor_maps import TensorMap

_ADDRESS_ALIGNMENT = 16


def _named(number: int, names: Iterable[str]) -> str:
    return dict(enumerate(names)).get(number, str(number))


def _refusal(runtime: Runtime, reason: object) -> CudaError:
    """Notes why the call failed, since the driver's error says only that a value is invalid."""
    runtime.session.note(f"{runtime.callers.current()}: {runtime.call_name} failed: {reason}")
    return CudaError(Error.INVALID_VALUE)


@call("cuTensorMapEncodeTiled")
def encode_tiled(
    runtime: Runtime, result: int, dtype: Int, rank: Int, address: int,
    sizes: int, strides: int, box: int, element_strides: int,
    interleave: Int, swizzle: Int, l2_promotion: Int, fills_nan: Int,
) -> None:  # fmt: skip
    process = runtime.process
    require(runtime.gpu.is_hopper_or_newer, Error.NOT_SUPPORTED)
    if not 1 <= rank <= tensor_maps.MOST_RANK:
        raise _refusal(runtime, f"it must have 1 to {tensor_maps.MOST_RANK} dimensions, not {rank}")

    def ints(array: int) -> tuple[int, ...]:
        return struct.unpack(f"{rank}I", process.read(array, 4 * rank))

    described = TensorMap(
        _named(dtype, tensor_maps.TYPES),
        address,
        process.load_words(sizes, rank),
        process.load_words(strides, rank - 1),
        ints(box),
        ints(element_strides),
        _named(interleave, tensor_maps.INTERLEAVES),
        _named(swizzle, tensor_maps.SWIZZLES),
        bool(fills_nan),
    )
    try:
        encoded = described.encode()
    except ValueError as problem:
        raise _refusal(runtime, problem) from None
    _store(runtime, result, encoded)


def _store(runtime: Runtime, result: int, encoded: bytes) -> None:
    runtime.process.write(result, encoded)
    arguments.describe_mapped(runtime.memory, encoded)


@call("cuTensorMapReplaceAddress")
def replace_address(runtime: Runtime, tensor_map: int, address: int) -> None:
    if address % _ADDRESS_ALIGNMENT:
        raise _refusal(runtime, f"its address must be a multiple of {_ADDRESS_ALIGNMENT} bytes")
    encoded = bytearray(runtime.process.read(tensor_map, tensor_maps.SIZE))
    struct.pack_into("Q", encoded, tensor_maps.FIELDS["global_address"][0], address)
    _store(runtime, tensor_map, bytes(encoded))
