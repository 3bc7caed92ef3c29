"""The launch file: how to call a kernel, and at which shapes."""

import contextlib
import itertools
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import MAX_BLOCK, MAX_GRID, WARP_SIZE
from ptxscope.launch.expressions import Expression, Shape, holds, whole
from ptxscope.launch.textures import AddressMode
from ptxscope.support import documents
from ptxscope.support.files import find_file
from ptxscope.support.words import show_shape, suggestion

Triple = tuple[int, int, int]
Tolerance = Annotated[float, Meta(ge=0, le=1e300)]
Dimensions = Annotated[list[Expression], Meta(min_length=1, max_length=3)] | Expression
CompareMode = Literal["elements", "none", "sorted", "sum"]
_GEOMETRY = ("grid", "block", "num_warps", "num_stages", "shared_bytes", "cluster", "cooperative")
_OBJECTS = ("tensor_map", "texture", "surface")  # the keys that pass a buffer as one of these
Axes = Annotated[list[Expression], Meta(min_length=1, max_length=5)]


class PastLimit(ValueError):
    """A launch that is well formed, but that CUDA would refuse."""


class LaunchRefused(PtxscopeError):
    """A PastLimit, with its place in the launch file."""


class TensorMapKeys(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `tensor_map` table. Sizes are in elements, with the innermost dimension last."""

    box: Axes
    shape: Axes | None = None
    strides: Axes | None = None
    swizzle: Expression = 0  # bytes
    padding: Literal["zero", "nan"] = "zero"


class SurfaceKeys(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    channels: int = 1
    layered: bool = False


class TextureKeys(SurfaceKeys, frozen=True, kw_only=True):
    filter: Literal["point", "linear"] = "point"
    address: Annotated[list[AddressMode], Meta(min_length=1, max_length=3)] | AddressMode = "clamp"
    normalized: bool = False  # its coordinates
    read: Literal["element", "normalized"] = "element"
    border: Annotated[list[Expression], Meta(max_length=4)] = []


class Argument(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A buffer (`shape`), a scalar or array by value (`value`), or a struct (`fields`)."""

    name: str = ""
    dtype: str | None = None
    shape: list[Expression] | Expression | None = None
    value: bool | Expression | list[Expression] | None = None
    fields: list["Argument"] | None = None
    offset: Annotated[int, Meta(ge=0, le=32768)] | None = None  # of a field in its struct
    fill: Expression | None = None
    low: Expression | None = None
    high: Expression | None = None
    same_as: str | None = None  # another buffer, which this points into too
    start: Expression = 0  # the element that it points to
    vary: bool | None = None  # whether the search may go beyond its values; a scalar's by default
    output: bool = False
    padded: bool = False
    compare: CompareMode = "elements"
    align: Annotated[int, Meta(ge=1, le=1 << 20)] | None = None  # bytes
    constexpr: bool = False
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    tensor_map: TensorMapKeys | None = None
    texture: TextureKeys | bool = False
    surface: SurfaceKeys | bool = False

    @property
    def object_keys(self) -> list[str]:
        """Which of `tensor_map`, `texture` and `surface` the argument sets."""
        return [key for key in _OBJECTS if getattr(self, key)]


class LaunchSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    kernel: str | None = None
    grid: Dimensions
    block: Dimensions | None = None
    num_warps: Expression | None = None
    num_stages: Expression | None = None
    shared_bytes: Expression = 0
    cluster: Dimensions | None = None
    cooperative: bool = False
    args: list[Argument] = []
    globals: dict[str, Argument] = {}
    check: list[Shape] | None = None
    time: list[Shape] = []
    require: list[str] | str = []  # of every shape that the search tries
    reference: str | None = None
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    flops: Expression | None = None
    bytes: Expression | None = None

    @property
    def check_shapes(self) -> list[Shape]:
        """A launch with no shapes at all is written in plain numbers, and runs once."""
        return self.check if self.check is not None else [] if self.time else [{}]

    @property
    def time_shapes(self) -> list[Shape]:
        return self.time if self.time or self.check is not None else [{}]

    @property
    def shapes(self) -> list[Shape]:
        return self.check_shapes + self.time_shapes


@dataclass(frozen=True)
class LaunchPair:
    """One kernel's launch on each side."""

    path: Path
    old: LaunchSpec
    new: LaunchSpec
    is_inherited: bool = False  # from a revision, for a kernel that today's file leaves out

    @property
    def crosses(self) -> bool:
        """Whether `[new]` names another kernel."""
        return self.old.kernel != self.new.kernel


def own_file(source: Path) -> Path:
    return source.with_name(f"{source.stem}.launch.toml")


def find(old_input: Path, given: Path | None) -> Path | None:
    if given:
        return given
    folder = old_input.parent
    return find_file(folder, f"{old_input.stem}.launch.toml") or find_file(folder, "launch.toml")


def init_command(path: Path, *more: str) -> str:
    return shlex.join(["ptxscope", "init", str(path), "-o", str(own_file(path)), *more])


def load(path: Path) -> list[LaunchPair]:
    pairs = load_template(path)
    for pair in pairs:
        for launch in (pair.old, pair.new):
            _check_required(launch, str(path))
    return pairs


def load_template(path: Path) -> list[LaunchPair]:
    """Loads launches without checking `require`, since a variant will add names to the shapes.

    Keys beside `[[kernels]]` are the defaults of each entry.
    """
    document = documents.read_toml(path)
    if "kernels" not in document:
        return [_pair(document, path, str(path))]
    entries = documents.convert(document.pop("kernels"), list[dict[str, Any]], f"{path}: kernels")
    pairs = [
        _pair(document | entry, path, f"{path}: kernels[{index}]")
        for index, entry in enumerate(entries)
    ]
    names = {pair.old.kernel for pair in pairs}
    if not names or (None in names and len(names) > 1):
        raise PtxscopeError(f"{path}: give each [[kernels]] entry a `kernel`")
    return pairs


def across_revisions(before: list[LaunchPair], now: list[LaunchPair]) -> list[LaunchPair]:
    """Today's shapes and inputs for both sides, in the old kernel's own geometry and order."""
    merged = []
    for pair in now:
        today_own = [each.old for each in now if each.old.kernel == pair.old.kernel]
        earlier = [each.new for each in before if each.new.kernel == pair.old.kernel]
        was, old = _forerunner(pair.old, today_own, earlier), pair.old
        if was and old == pair.new and set(was.shapes[0]) <= set(old.shapes[0]):
            today = {each.name: each for each in old.args if each.name and not each.constexpr}
            args = [_as_taken(today.get(each.name, each), each) for each in was.args]
            old = structs.replace(
                old, args=args, **{name: getattr(was, name) for name in _GEOMETRY}
            )
        merged.append(LaunchPair(pair.path, old, pair.new))
    return merged


def _forerunner(
    launch: LaunchSpec, today: list[LaunchSpec], earlier: list[LaunchSpec]
) -> LaunchSpec | None:
    """Which of a kernel's earlier launches this one was. One that was added has none."""
    if launch in earlier:
        return launch
    edited = [each for each in today if each not in earlier]
    gone = [each for each in earlier if each not in today]
    return next(iter(gone[edited.index(launch) :]), None)


def _as_taken(today: Argument, before: Argument) -> Argument:
    """Today's value, in the type that the old kernel takes."""
    layouts = [(each.shape is None, len(each.fields or ())) for each in (today, before)]
    if layouts[0] != layouts[1]:
        return before
    keys = ("dtype",) if today.shape is None else _OBJECTS
    return structs.replace(today, **{key: getattr(before, key) for key in keys})


def _pair(table: dict[str, Any], path: Path, place: str) -> LaunchPair:
    shared = {key: value for key, value in table.items() if key != "new"}
    overrides = documents.convert(table.get("new", {}), dict[str, Any], f"{place}: [new]")
    old = documents.convert(shared, LaunchSpec, place)
    if isinstance(overrides.get("globals"), dict):
        overrides["globals"] = shared.get("globals", {}) | overrides["globals"]
    new = documents.convert(shared | overrides, LaunchSpec, f"{place}: [new]")
    if (len(old.check_shapes), len(old.time_shapes)) != (
        len(new.check_shapes),
        len(new.time_shapes),
    ):
        raise PtxscopeError(
            f"{place}: [new] must have as many `check` and `time` shapes as the rest"
        )
    if not old.shapes:
        raise PtxscopeError(f"{place}: `check` and `time` are both empty; add a shape to one")
    return LaunchPair(path, _with_aliases(old, place), _with_aliases(new, f"{place}: [new]"))


def conditions(launch: LaunchSpec) -> list[str]:
    return [launch.require] if isinstance(launch.require, str) else launch.require


def _check_required(launch: LaunchSpec, place: str) -> None:
    for condition, shape in itertools.product(conditions(launch), launch.shapes):
        with naming(f"{place}: require"):
            if not holds(condition, shape):
                raise ValueError(
                    f"the listed shape {show_shape(shape)} breaks `{condition}`; change one of them"
                )


def allows(launch: LaunchSpec, shape: Shape) -> bool:
    try:
        return all(holds(condition, shape) for condition in conditions(launch))
    except ValueError:  # a division by zero, say
        return False


def _with_aliases(launch: LaunchSpec, place: str) -> LaunchSpec:
    """Gives each `same_as` the type and shape of the buffer that it names."""
    own = {each.name: each for each in launch.args if each.shape is not None and not each.same_as}

    def resolved(argument: Argument) -> Argument:
        if argument.fields:
            return structs.replace(argument, fields=list(map(resolved, argument.fields)))
        if argument.same_as is None:
            return argument
        where, name = f"{place}: args ({argument.name}): same_as", argument.same_as
        if not (name and name in own):
            hint = suggestion(name, own) if own else "add one"
            raise PtxscopeError(f"{where}: no argument `{name}` has a `shape` of its own; {hint}")
        allowed = ("name", "same_as", "start", "offset", *_OBJECTS)
        if argument != Argument(**{key: getattr(argument, key) for key in allowed}):
            raise PtxscopeError(f"{where}: `{name}` describes the buffer; give only `start` here")
        return structs.replace(argument, dtype=own[name].dtype, shape=own[name].shape)

    variables = {
        name: resolved(each) if each.object_keys else each for name, each in launch.globals.items()
    }
    return structs.replace(launch, args=list(map(resolved, launch.args)), globals=variables)


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Turns a ValueError into the user's error, saying where in the file it lies."""
    try:
        yield
    except ValueError as error:
        kind = LaunchRefused if isinstance(error, PastLimit) else PtxscopeError
        raise kind(f"{place}: {error}") from None


def block_of(launch: LaunchSpec, shape: Shape, place: str) -> Triple:
    with naming(f"{place}: block"):
        if launch.block is not None:
            return _triple(launch.block, shape, MAX_BLOCK)
        if launch.num_warps is None:
            raise ValueError("is missing; add `block = [256]`, or `num_warps = 4` for Triton")
        return _triple(WARP_SIZE * whole(launch.num_warps, shape), shape, MAX_BLOCK)


def grid_of(launch: LaunchSpec, shape: Shape, place: str) -> Triple:
    with naming(f"{place}: grid"):
        return _triple(launch.grid, shape, MAX_GRID)


def is_empty(launch: LaunchSpec, shape: Shape) -> bool:
    """Whether the grid has no blocks, so that a host would launch nothing."""
    try:
        items = launch.grid if isinstance(launch.grid, list) else [launch.grid]
        return 0 in [whole(item, shape, 0) for item in items]
    except ValueError:  # reported when it is bound
        return False


def cluster_of(launch: LaunchSpec, shape: Shape, place: str) -> Triple | None:
    with naming(f"{place}: cluster"):
        return None if launch.cluster is None else _triple(launch.cluster, shape, MAX_GRID)


def shared_bytes_of(launch: LaunchSpec, shape: Shape, place: str) -> int:
    with naming(f"{place}: shared_bytes"):
        return whole(launch.shared_bytes, shape, 0)


def _triple(given: Expression | list[Expression], shape: Shape, limits: Triple) -> Triple:
    items = given if isinstance(given, list) else [given]
    x, y, z = [whole(item, shape) for item in items] + [1] * (3 - len(items))
    if x > limits[0] or y > limits[1] or z > limits[2]:
        raise PastLimit(f"{[x, y, z]} is past CUDA's limit of {list(limits)}; shrink it")
    return x, y, z
