"""The seeded contents of a kernel's buffers."""

import functools
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxscope.launch.dtypes import dtype_name, float_info, integer_range, is_float, numpy_type
from ptxscope.launch.expressions import Expression, Shape, evaluate, whole
from ptxscope.launch.patterns import Pattern
from ptxscope.launch.spec import Argument, CompareMode

Array: TypeAlias = NDArray[Any]
# For each, its byte offset and the buffer that it points into. What lies there is the offset into
# that buffer, until `link` adds the buffer's address.
Pointers: TypeAlias = tuple[tuple[int, str], ...]
Order: TypeAlias = Literal["sorted", "offsets"]  # those are sorted, and keep their first and last
POINTER_BYTES = 8
MAX_BUFFER_BYTES = 1 << 40
STRETCH = 1 << 14  # elements of a large buffer that are seeded and filled together
_MOST_AT_ONCE = 1 << 22  # elements
_MOST_AXES = 16
_HUGE = 2**1023
UNBOUNDED = (-math.inf, math.inf)
_RANDOM = ("normal", "uniform", "integers")
_FILLS = ("zeros", "ones", *_RANDOM, "arange")


@dataclass(frozen=True)
class Snapshot:
    """What a program's buffer held: its bytes, and then any mask of their unwritten bits."""

    path: Path


@dataclass(frozen=True)
class Excerpt:
    """The bytes of a program's buffer, or else their start, which is repeated."""

    path: Path


@dataclass(frozen=True)
class Derived:
    """The values of a buffer of another size or type."""

    source: "Buffer"
    is_drawn: bool  # at random; or else repeated from the start

    @functools.cached_property
    def values(self) -> Array:
        return self.source.initial(0).reshape(-1)


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: str
    shape: tuple[int, ...]
    # One of _FILLS, "poison", a .npy file, the values themselves, raw bytes, or a recording.
    fill: str | Path | tuple[int | float, ...] | bytes | Snapshot | Excerpt | Derived
    low: float = 0
    high: float = 1
    rtol: float | None = None
    atol: float | None = None
    symbol: str | None = None  # for a `__device__` or `__constant__` variable
    padded: bool = False  # it holds structs, whose padding may be unwritten
    is_untyped: bool = False  # nothing declares its type, so the instructions gave it one
    head: "Buffer | None" = None  # takes the place of the first elements
    pointers: Pointers = ()  # that it holds
    compare: CompareMode = "elements"
    align: int | None = None  # bytes, that every caller's pointer is a multiple of
    # What the search may put in it, both ends included. With None it leaves the contents alone.
    limits: tuple[float, float] | None = None
    pattern: Pattern | None = None  # that the search has put in it
    varies: bool = False  # its given values are only an example, as a recording's are
    is_pinned: bool = field(default=False, compare=False)  # by `vary = false`
    is_computed: bool = False  # by an earlier kernel
    is_whole: bool = False  # the search keeps its floats to whole numbers
    order: Order | None = None  # that the search keeps

    @property
    def is_sample(self) -> bool:
        """Whether it holds one caller's data, from which the search infers what others may pass."""
        return self.varies or isinstance(self.fill, Snapshot)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * numpy_type(self.dtype).itemsize

    @property
    def poison_byte(self) -> int:
        """All ones is a NaN in every float type, but in an integer it is too likely a result."""
        return 0xFF if is_float(self.dtype) else 0xA5

    @property
    def holds_integers(self) -> bool:
        """Floats that are filled with integers may be labels, or meant to add up exactly."""
        return not is_float(self.dtype) or self.fill == "integers" or self.is_whole

    @property
    def is_stored(self) -> bool:
        """A recorded launch that was not sampled has only the digests of its buffers."""
        return not isinstance(self.fill, Snapshot) or self.fill.path.exists()

    @property
    def is_large(self) -> bool:
        """Whether it is made a stretch at a time, so that a run can fill just what it touches."""
        is_made = isinstance(self.fill, str | Derived | Excerpt) or (
            isinstance(self.fill, tuple) and len(self.fill) == 1
        )
        is_plain = not (self.symbol or self.pointers)
        return is_made and is_plain and math.prod(self.shape) > _MOST_AT_ONCE

    def initial(self, seed: int) -> Array:
        """The buffer's contents.

        They are seeded by name, so that reordered parameters still agree.
        """
        size = math.prod(self.shape)
        if self.is_large and not isinstance(self.fill, Excerpt):
            result = np.empty(size, numpy_type(self.dtype))
            for number, start in enumerate(range(0, size, STRETCH)):
                result[start : start + STRETCH] = self.stretch(seed, number)
        else:
            result = self._elements([seed, zlib.crc32(self.name.encode())], range(size))
        if self.head:
            result[: math.prod(self.head.shape)] = self.head.initial(seed).reshape(-1)
        return result.reshape(self.shape)

    def unwritten_bits(self) -> Array | None:
        """A mask for each byte, if it starts partly written."""
        if not isinstance(self.fill, Snapshot):
            return None
        bits = np.fromfile(self.fill.path, np.uint8, offset=self.nbytes)
        return bits if bits.size else None

    def stretch(self, seed: int, number: int) -> Array:
        places = range(math.prod(self.shape))[number * STRETCH : (number + 1) * STRETCH]
        return self._elements([seed, zlib.crc32(self.name.encode()), number], places)

    def _elements(self, seeds: list[int], places: range) -> Array:
        values = self._ordinary(seeds, places)
        if not (self.pattern and self.limits and values.size):
            return values
        tame = values.astype(np.float64) if is_float(self.dtype) else values
        random = np.random.default_rng([*seeds, 1])
        row = self.shape[-1] if self.shape else 1
        harsh = self.pattern.values(random, tame, np.arange(places.start, places.stop), row)
        if is_float(self.dtype) and self.holds_integers:
            harsh = np.round(harsh)
        harsh = self._within_limits(harsh)
        if self.order:
            harsh = harsh[np.argsort(harsh.astype(np.float64), kind="stable")]
        if self.order == "offsets":
            harsh[[0, -1]] = values[[0, -1]]
        return harsh

    def _within_limits(self, values: Array) -> Array:
        """What lies outside is folded back in, since clipping would leave little but the ends."""
        assert self.limits
        if is_float(self.dtype):
            return self._floats_within(values, *self.limits)
        least, most = integer_range(self.dtype)
        low, high = int(max(self.limits[0], least)), int(min(self.limits[1], most))
        result = values.astype(numpy_type(self.dtype))
        outside = (values < low) | (values > high)
        if outside.any():
            # A double may round either way, so the offset is capped, and then added as an integer.
            span = float(high - low + 1)
            offsets = np.minimum((values[outside] - float(low)) % span, np.nextafter(span, 0))
            result[outside] = offsets.astype(np.uint64) + np.uint64(low % 2**64)
        return result

    def _floats_within(self, values: Array, low: float, high: float) -> Array:
        most = float(float_info(self.dtype).max)
        has_infinity = not self.dtype.endswith("fn")
        values = np.where(np.isinf(values) & has_infinity, values, np.clip(values, -most, most))
        outside = (values < low) | (values > high)
        if (low, high) != UNBOUNDED:
            outside |= np.isnan(values)
        if outside.any():
            own = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
            span = high - low + 1 if self.holds_integers else high - low
            if math.isfinite(span):
                folded = low + (own - low) % span if span else own
            else:
                folded = 2 * (low if math.isfinite(low) else high) - own
            values = np.where(outside, np.clip(folded, low, high), values)
        return np.array(values, numpy_type(self.dtype))

    def _ordinary(self, seeds: list[int], places: range) -> Array:
        dtype, fill, size = numpy_type(self.dtype), self.fill, len(places)
        draw = np.float64 if self.dtype == "float64" else np.float32
        values: Any
        if isinstance(fill, bytes):
            values = np.frombuffer(fill.ljust(self.nbytes, b"\0"), dtype, size)
        elif isinstance(fill, Snapshot):
            values = np.fromfile(fill.path, np.uint8, self.nbytes)
            if (bits := self.unwritten_bits()) is not None:
                values[bits == 0xFF] = self.poison_byte
            values = values.view(dtype)
        elif isinstance(fill, Excerpt):
            kept = np.memmap(fill.path, np.uint8, "r").view(dtype)
            values = kept[places.start : places.stop]
            if values.size < size:
                values = np.resize(np.roll(kept, -places.start), size)
        elif isinstance(fill, Derived):
            at = np.arange(places.start, places.stop) % fill.values.size
            if self.order:  # stretched, so that it stays in order
                scale = fill.values.size / math.prod(self.shape)
                at = (np.arange(places.start, places.stop) * scale).astype(int)
            elif fill.is_drawn:
                at = np.random.default_rng(seeds).integers(0, fill.values.size, size)
            values = fill.values[at]
        elif isinstance(fill, Path):
            values = np.load(fill)
        elif isinstance(fill, tuple):
            values = np.broadcast_to(np.array(fill, dtype), size)
        elif fill == "poison":
            values = np.full(size * dtype.itemsize, self.poison_byte, np.uint8).view(dtype)
        elif fill == "normal":
            values = _normal(tuple(seeds), size, draw)
            if self.limits not in (None, UNBOUNDED):
                values = self._within_limits(values)
        elif fill == "uniform":
            shares = np.random.default_rng(seeds).random(size, draw)
            values = self.low + (self.high - self.low) * shares
            # In a narrow type, the largest would round up to `high`, which is left out.
            values = np.minimum(values, max(self.low, _just_below(self.high, self.dtype)))
        elif fill == "integers":
            wide = np.uint64 if self.dtype == "uint64" else np.int64
            values = np.random.default_rng(seeds).integers(
                int(self.low), int(self.high), size, wide
            )
        elif fill == "arange":
            values = np.arange(places.start, places.stop)
        else:
            values = np.full(size, fill == "ones")
        return np.array(values, dtype, order="C").reshape(size)


@functools.lru_cache(4)
def _normal(seeds: tuple[int, ...], size: int, dtype: Any) -> Array:
    """Both sides, and each run under random rounding, draw the same."""
    values = np.random.default_rng(seeds).standard_normal(size, dtype)
    values.flags.writeable = False
    return values


def link(data: Array | bytearray, pointers: Pointers, addresses: Mapping[str, int]) -> None:
    """Turns the offsets in some bytes into addresses."""
    for offset, name in pointers:
        word = np.frombuffer(data, np.int64, 1, offset)
        word += addresses[name]


def numbers(argument: Argument, shape: Shape, given: Any) -> tuple[int | float, ...]:
    """A `value` or a numeric `fill`, checked to fit the argument's type."""
    name = dtype_name(argument.dtype)
    items = given if isinstance(given, list) else [given]
    if not items:
        raise ValueError("`value` is an empty list; give it numbers")
    if is_float(name):
        return tuple(_as_float(evaluate(item, shape)) for item in items)
    values = tuple(whole(item, shape, None) for item in items)
    _check_fits(min(values), max(values), name)
    return values


def _as_float(value: int | float) -> float:
    """Converts to float, clamping an integer that would overflow."""
    return float(max(min(value, _HUGE), -_HUGE)) if isinstance(value, int) else value


def _check_fits(low: int, high: int, name: str) -> None:
    least, most = integer_range(name)
    if low < least or high > most:
        raise ValueError(f"{low if low < least else high} does not fit in {name}; widen the dtype")


def describe(argument: Argument, name: str, shape: Shape, folder: Path) -> Buffer:
    """Raises ValueError with a message for the user."""
    dtype = dtype_name(argument.dtype)
    given = argument.shape if isinstance(argument.shape, list) else [argument.shape]
    sizes = tuple(whole(size, shape, 0) for size in given if size is not None)
    if len(sizes) > _MOST_AXES or math.prod(max(size, 1) for size in sizes) > MAX_BUFFER_BYTES:
        raise ValueError("the shape is larger than any device's memory; shrink it")
    fill = _fill(argument, dtype, sizes, shape, folder)
    low, high = _bounds(argument, shape, fill, dtype)
    if argument.align and argument.align.bit_count() > 1:
        raise ValueError(f"`align` is {argument.align}; give a power of two, in bytes")
    return Buffer(
        name,
        dtype,
        sizes,
        fill,
        low,
        high,
        argument.rtol,
        argument.atol,
        padded=argument.padded,
        compare=argument.compare,
        align=argument.align,
        limits=_limits(argument, fill, dtype, low, high),
        varies=bool(argument.vary),
        is_pinned=argument.vary is False,
    )


def _fill(
    argument: Argument, dtype: str, sizes: tuple[int, ...], shape: Shape, folder: Path
) -> str | Path | tuple[int | float, ...]:
    if argument.value is not None:
        values = numbers(argument, shape, argument.value)
        if len(values) not in (1, math.prod(sizes)):
            raise ValueError(f"`value` has {len(values)} numbers for {math.prod(sizes)} elements")
        return values
    if (given := argument.fill) is None:
        return _default_fill(argument, dtype)
    word = given.strip().lower() if isinstance(given, str) else ""
    if word in _FILLS:
        return word
    if word.endswith(".npy"):
        return _checked_npy(folder / str(given), sizes, dtype)
    if word.isidentifier() and word not in (*shape, "inf", "nan") and given not in shape:
        raise ValueError(
            f"unknown fill {given!r}; use {', '.join(_FILLS)}, a number or a .npy file"
        )
    return numbers(argument, shape, given)


def _default_fill(argument: Argument, dtype: str) -> str:
    if argument.output:
        return "poison"
    if not is_float(dtype):
        return "integers"
    return "normal" if None in (argument.low, argument.high) else "uniform"


def _bounds(argument: Argument, shape: Shape, fill: object, dtype: str) -> tuple[float, float]:
    if fill in ("normal", "uniform") and not is_float(dtype):
        raise ValueError(f'fill = "{fill}" makes fractions; use "integers" for {dtype}')
    if fill not in _RANDOM:
        if (argument.low, argument.high) != (None, None):
            raise ValueError('`low` and `high` need fill = "normal", "uniform" or "integers"')
        return 0, 1
    low, high = UNBOUNDED
    if fill == "uniform":
        low, high = 0, 1
    elif fill == "integers":
        low, high = 0, 2 if dtype == "bool" else 100

    def number(given: Expression) -> float:
        return whole(given, shape, None) if fill == "integers" else evaluate(given, shape)

    low = low if argument.low is None else number(argument.low)
    high = high if argument.high is None else number(argument.high)
    if not (low < high if fill == "normal" else -1e300 < low < high < 1e300):
        raise ValueError(f"`low` ({low}) must be below `high` ({high}), which is left out")
    if fill == "integers":
        _check_fits(int(low), int(high) - 1, dtype)
    return low, high


def _limits(
    argument: Argument, fill: object, dtype: str, low: float, high: float
) -> tuple[float, float] | None:
    """The range that the search may fill a buffer with. It never passes one that the user gave."""
    if fill not in _RANDOM:
        return UNBOUNDED if fill == "arange" and not is_float(dtype) else None
    if fill == "integers":
        is_open = (argument.low, argument.high) == (None, None) and not is_float(dtype)
        return UNBOUNDED if is_open else (low, high - 1)
    return low, max(low, _just_below(high, dtype))


def _just_below(value: float, dtype: str) -> float:
    """The float before `value`, in that type; `value` itself if the type does not reach it."""
    most = float(float_info(dtype).max)
    if not abs(value) <= most:
        return value
    own, lowest = (np.array(each, numpy_type(dtype)) for each in (value, -most))
    return float(np.nextafter(own, lowest))


def _checked_npy(path: Path, sizes: tuple[int, ...], dtype: str) -> Path:
    try:
        array = np.load(path, mmap_mode="r")
    except Exception as error:  # a damaged header fails in many ways
        reason = getattr(error, "strerror", None) or "not an array of numbers"
        raise ValueError(f"cannot read {path} ({reason}); write it with numpy.save") from None
    if not isinstance(array, np.ndarray) or array.size != math.prod(sizes):
        raise ValueError(f"{path} does not hold the {math.prod(sizes)} elements of {list(sizes)}")
    if array.dtype.kind not in ("fiub" if is_float(dtype) else "iub"):
        raise ValueError(f"{path} holds {array.dtype}, which is not {dtype}; convert it")
    return path.absolute()
