"""A recorded launch in a launch file's terms."""

import ast
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ptxscope.inputs import triton_source
from ptxscope.launch.buffers import POINTER_BYTES, Array, Buffer
from ptxscope.launch.dtypes import is_float, numpy_type
from ptxscope.launch.expressions import Expression, Shape
from ptxscope.launch.plan import TRITON_ALIGNMENT
from ptxscope.launch.spec import Argument, LaunchSpec, TensorMapKeys, Triple
from ptxscope.launch.target import Parameter
from ptxscope.launch.tensor_maps import FIELDS, MOST_RANK
from ptxscope.recording.capture import Recorded
from ptxscope.support.files import write_atomically

LARGEST_FILE = 16 << 20  # bytes; a larger buffer is described by its range
_MOST_LISTED = 8  # values that are written in the launch file itself


class Unwritable(Exception):
    """A launch file has no words for this launch."""


class Transcriber:
    def __init__(self, launch: Recorded, folder: Path | None) -> None:
        """`folder`, if given, lies beside the launch file and receives the data itself."""
        self._launch, self._plan, self._folder = launch, launch.plan, folder
        self._buffers = {each.name: each for each in launch.plan.buffers}
        self._pointers = dict(launch.plan.pointers)
        self._described: set[str] = set()
        self.is_exact = True

    def launch(self) -> LaunchSpec:
        """Raises Unwritable."""
        plan, kernel = self._plan, self._launch.kernel
        if not plan.is_stored or self._launch.is_too_large:
            raise Unwritable("it did not fit in the recording; raise --max-recorded")
        reached = {name for name in self._pointers.values() if not self._buffers[name].symbol}
        direct = {each.name for each in plan.buffers if not each.symbol}
        if reached != direct or any(each.pointers for each in plan.buffers):
            raise Unwritable("it follows pointers that lie in memory")
        if len(reached) < len(set(self._pointers.values())):
            raise Unwritable("it is passed the address of a `__device__` variable")
        if kernel.build.triton:
            return self._triton(kernel.build.triton.cluster)
        parameters = self._launch.signature.parameters.items()
        return LaunchSpec(
            kernel=kernel.name,
            grid=_trimmed(plan.grid),
            block=_trimmed(plan.block),
            shared_bytes=plan.shared_bytes,
            cluster=plan.cluster and _trimmed(plan.cluster),
            cooperative=plan.cooperative,
            args=[self._argument(*each) for each in parameters],
            globals={
                each.name: replace(self._buffer(each), name="")
                for each in plan.buffers
                if each.symbol
            },
        )

    def _triton(self, cluster: Triple) -> LaunchSpec:
        launch, kernel = self._launch, self._launch.kernel
        path = Path(kernel.build.sources.main)
        node = triton_source.functions(path).get(kernel.name) if path.is_file() else None
        passed, constants = launch.signature.parameters, launch.constants
        if not node or not all(each.arg in {*passed, *constants} for each in node.args.args):
            raise Unwritable("it takes a tuple, or is defined in a function")
        if any(self._plan.arguments[offset] % TRITON_ALIGNMENT for offset in self._pointers):
            raise Unwritable("it is compiled for a view that is not aligned")
        programs = [size // each for size, each in zip(self._plan.grid, cluster, strict=True)]
        tuned = _tuned_tiles(node, constants)
        if not triton_source.tuners(node) and max(cluster) > 1:
            raise Unwritable("it is launched with `num_ctas`")
        if tuned and any(self._box(name) for name in passed):
            raise Unwritable("the boxes of its descriptors may follow the autotuner's tiles")
        shape: Shape = {}
        grid = [self._following(size, tuned, shape) for size in programs]
        args = [
            self._argument(each.arg, passed[each.arg])
            if each.arg in passed
            else Argument(
                name=each.arg,
                value=each.arg if each.arg in shape else _constant(constants[each.arg]),
                constexpr=triton_source.is_constexpr(each),
            )
            for each in node.args.args
        ]
        return LaunchSpec(
            kernel=kernel.name,
            grid=_trimmed(grid),
            num_warps=_whole(constants, "num_warps"),
            num_stages=_whole(constants, "num_stages"),
            cooperative=self._plan.cooperative,
            args=args,
            check=[shape] if shape else None,
            time=[shape] if shape else [],
        )

    def _following(self, size: int, tuned: Mapping[str, int], shape: Shape) -> Expression:
        """One axis of the grid, in terms of a tuned tile if it covers a size with those."""
        for name, tile in tuned.items():
            for extent in self._plan.shape.values():
                if name not in shape and math.ceil(extent / tile) == size:
                    shape[name] = tile
                    return f"cdiv({extent}, {name})"
        return size

    def _argument(self, name: str, parameter: Parameter) -> Argument:
        if self._box(name):
            return self._descriptor(name, parameter)
        if parameter.size == POINTER_BYTES and parameter.offset in self._pointers:
            if parameter.is_pointer is False:
                raise Unwritable(f"`{name}` is an address that is passed as an integer")
            pointer = self._pointer(name, parameter.offset)
            if parameter.is_pointer:
                return pointer
            return Argument(name=name, fields=[replace(pointer, name="pointer")])
        if parameter.dtype and not parameter.is_pointer:
            return self._scalar(name, parameter.dtype, parameter.offset, parameter.size)
        if parameter.is_pointer:
            return self._scalar(name, "uint64", parameter.offset, POINTER_BYTES)
        return Argument(name=name, fields=list(self._fields(parameter)))

    def _box(self, name: str) -> list[Expression]:
        """A Triton descriptor's box; empty for any other parameter."""
        sizes = (_whole(self._launch.constants, f"{name}_box{axis}") for axis in range(MOST_RANK))
        return list(filter(None, sizes))

    def _descriptor(self, name: str, parameter: Parameter) -> Argument:
        """Describes a Triton descriptor, whose sizes are passed as parameters of their own."""
        box, scalars = self._box(name), self._launch.scalars

        def axes(part: str) -> list[Expression]:
            return [int.from_bytes(scalars[f"{name}_{part}{n}"], "little") for n in range(len(box))]

        if parameter.is_pointer:
            fills_nan = any(scalars.get(f"{name}_pads_with_nan", b""))
        else:
            fills_nan = bool(self._plan.arguments[parameter.offset + FIELDS["fill_mode"][0]])
        keys = TensorMapKeys(
            box=box,
            shape=axes("shape"),
            strides=axes("stride"),
            padding="nan" if fills_nan else "zero",
        )
        return replace(self._pointer(name, parameter.offset), tensor_map=keys)

    def _fields(self, struct: Parameter) -> Iterator[Argument]:
        """Yields a struct's fields: typed where the kernel reads them, and raw bytes between."""
        known: dict[int, tuple[str | None, int]]
        known = {each.offset: (each.dtype, each.size) for each in struct.fields if each.dtype}
        known |= {at - struct.offset: (None, POINTER_BYTES) for at in self._pointers}
        at = 0
        while at < struct.size:
            following = min([each for each in known if at < each < struct.size] + [struct.size])
            dtype, size = known.get(at, ("uint8", following - at))
            name = re.sub(r"\W+", "_", struct.member(at).removesuffix("]"))
            if dtype:
                field = self._scalar(name, dtype, struct.offset + at, size)
            else:
                field = self._pointer(name, struct.offset + at)
            yield replace(field, offset=at)
            at += size

    def _scalar(self, name: str, dtype: str, offset: int, size: int) -> Argument:
        values = _listed(
            np.frombuffer(self._plan.arguments[offset : offset + size], numpy_type(dtype))
        )
        return Argument(name=name, dtype=dtype, value=values if len(values) > 1 else values[0])

    def _pointer(self, name: str, offset: int) -> Argument:
        buffer = self._buffers[self._pointers[offset]]
        bytes_in = int.from_bytes(self._plan.arguments[offset : offset + POINTER_BYTES], "little")
        start, rest = divmod(bytes_in, numpy_type(buffer.dtype).itemsize)
        if rest or bytes_in > buffer.nbytes:
            raise Unwritable(f"`{name}` points outside its buffer, or between two elements")
        if buffer.name not in self._described:
            self._described.add(buffer.name)
            return replace(self._buffer(buffer), name=name, start=start)
        if buffer.name not in self._launch.signature.parameters:
            raise Unwritable(f"`{name}` shares a buffer with a struct's field")
        return Argument(name=name, same_as=buffer.name, start=start)

    def _buffer(self, buffer: Buffer) -> Argument:
        found = Argument(dtype=buffer.dtype, shape=[*buffer.shape], padded=buffer.padded)
        if buffer.fill == "poison" or not buffer.nbytes:
            return replace(found, output=True)
        found, values = (
            replace(found, vary=None if buffer.symbol else True),
            buffer.initial(0).reshape(-1),
        )
        bits = values.view(f"u{values.itemsize}")
        if (bits == bits[0]).all():
            return replace(found, fill=_listed(values[:1])[0])
        if values.size <= _MOST_LISTED:
            return replace(found, value=_listed(values))
        if self._folder and buffer.nbytes <= LARGEST_FILE:
            return replace(found, fill=self._saved(buffer, values, self._folder))
        self.is_exact = False
        if not is_float(buffer.dtype):
            return replace(
                found, fill="integers", low=int(values.min()), high=int(values.max()) + 1
            )
        with np.errstate(invalid="ignore"):
            finite = (wide := values.astype(np.float64))[np.isfinite(wide)]
        low, high = (float(f"{end:.3g}") for end in (finite.min(initial=0), finite.max(initial=0)))
        return replace(found, fill="uniform", low=low, high=high) if low < high else found

    def _saved(self, buffer: Buffer, values: Array, folder: Path) -> str:
        """Named by its content, so that launches on the same data share a file."""
        name = f"{self._launch.inputs[buffer.name][-12:]}.{buffer.dtype}.npy"
        # The .npy format has no bfloat16 or float8; float32 holds both exactly.
        portable = values if values.dtype.isbuiltin == 1 else values.astype(np.float32)
        np.save(content := io.BytesIO(), portable)
        write_atomically(folder / name, content.getvalue())
        return f"{folder.name}/{name}"


def _tuned_tiles(node: ast.FunctionDef, constants: Mapping[str, object]) -> dict[str, int]:
    """The parameters that an autotuner names, where they could be the size of a tile."""
    words = set(re.findall(r"\w+", " ".join(map(ast.unparse, triton_source.tuners(node)))))
    tiles = {each.arg: _whole(constants, each.arg) for each in node.args.args if each.arg in words}
    return {name: tile for name, tile in tiles.items() if tile and tile > 1}


def _trimmed(sizes: Sequence[Expression]) -> list[Expression]:
    used = max((axis + 1 for axis, size in enumerate(sizes) if size != 1), default=1)
    return [*sizes[:used]]


def _whole(constants: Mapping[str, object], name: str) -> int | None:
    return value if isinstance(value := constants.get(name), int) else None


def _listed(values: Array) -> list[Expression]:
    if values.dtype.kind in "iub":
        return [int(each) for each in values]
    numbers = (float(str(each)) for each in values)  # the fewest digits that mean each
    return [each if math.isfinite(each) else str(each) for each in numbers]


def _constant(value: object) -> bool | Expression:
    if isinstance(value, int | float):
        return value
    is_word = value is None or value in ("inf", "-inf", "nan") or str(value).startswith("tl.")
    return str(value) if is_word else f"'{value}'"
