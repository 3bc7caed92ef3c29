"""The type as which a recorded buffer is compared. Its values have no say in that."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from ptxscope.emulator.device import Allocation
from ptxscope.launch.dtypes import RTOLS, numpy_type

_FLOATS = {"bf16": "bfloat16", "f16": "float16", "f32": "float32", "f64": "float64"}


class Declared(NamedTuple):
    """What one pointer among a launch's parameters says of its buffer."""

    dtype: str | None
    is_const: bool


def of(
    allocation: Allocation, pointers: Sequence[Declared], stored: Set[str], loaded: Set[str]
) -> str:
    """Chooses a buffer's type. If it is carved into arrays, the writable ones decide.

    `stored` and `loaded` are the PTX types of the instructions that make and take its values.
    """
    size = allocation.data.size
    # No word holds two floats, or the noise of one would hide the other.
    exact = "int16" if stored & {"f16", "bf16"} else "int32"
    exact = exact if _fits(exact, size) else "uint8"
    deciding = [each for each in pointers if not each.is_const] or pointers[:1]
    declared = {each.dtype for each in deciding}
    if len(declared - {None}) > 1:
        return exact
    if len(declared) == 1 and (name := declared.pop()) and _fits(name, size):
        return name
    # This type may be another launch's, and a workspace may hold something else by now.
    earlier = allocation.dtype.name if allocation.dtype else ""
    if _fits(earlier, size) and not (stored and earlier in _FLOATS.values()):
        return earlier
    used = stored or loaded
    name = _FLOATS.get(min(used), "") if len(used) == 1 else ""
    return name if _fits(name, size) else exact


def _fits(dtype: str, size: int) -> bool:
    return dtype in RTOLS and size % numpy_type(dtype).itemsize == 0
