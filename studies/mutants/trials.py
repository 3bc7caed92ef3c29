"""The inputs that ground truth is taken on. They owe nothing to ptxscope's search."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ptxscope.errors import PtxscopeError
from ptxscope.launch import buffers, spec
from ptxscope.launch.buffers import Array
from ptxscope.launch.expressions import Shape, evaluate
from ptxscope.support.words import show_shape
from studies.mutants.mutations import Original

_SIZES = (0, 1, 2, 3, 4, 5, 7, 31, 32, 33, 64, 65, 127, 129, 256, 257, 513, 1025, 2500)
_LARGEST_OF_THREE = 257  # the work of a product of matrices is cubic
_MOST_PROGRAMS = 8  # the interpreter takes milliseconds for each
_MOST_THREADS = 10_000

# Each takes the ordinary contents of a buffer.
_FLOATS: dict[str, Callable[[Array], Any]] = {
    "zeros": lambda x: 0 * x,
    "some zeros": lambda x: x * (np.abs(x) > 0.7),
    "one value": lambda x: 0 * x + 1.5,
    "ties": np.round,
    "negative": lambda x: -np.abs(x) - 1,
    "far negative": lambda x: x - 3e4,
    "positive": lambda x: np.abs(x) + 1,
    "offset": lambda x: x + 1e3,
    "every size": lambda x: x * 10.0 ** np.random.default_rng(x.size).uniform(-9, 9, x.shape),
    "masks": lambda x: np.where(x < -0.3, -np.inf, x),
}
_SCALES = (1e-20, 1e-6, 1e-3, 10, 100, 1e4, 1e20)
_INTEGERS: dict[str, Callable[[Array], Any]] = {
    "zeros": lambda x: 0 * x,
    "ties": lambda x: x % 3,
    "negative": lambda x: x.astype(np.int64) - 50,
    "whole range": lambda x: np.frombuffer(np.random.default_rng(x.size).bytes(x.nbytes), x.dtype),
}


class Trial(NamedTuple):
    name: str
    is_harsh: bool
    grid: spec.Triple
    block: spec.Triple
    args: list[Any]  # an array for a buffer, else a scalar
    backwards: bool = False  # the order of blocks and threads, so that races show
    shifted: bool = False  # each buffer starts one element past an aligned address


def of(original: Original, scratch: Path) -> list[Trial]:
    """The ordinary ones first."""
    (path := scratch / "launch.toml").write_text(original.launch)
    launch = spec.load(path)[0].old
    ordinary = [
        _at(launch, shape, seed)._replace(is_harsh=False, backwards=seed > 0)
        for shape in launch.check_shapes
        for seed in (0, 1)
    ]
    ragged = _at(launch, launch.check_shapes[-1], 2)
    harsh = [*_harsh_data(launch, ragged, original.text), *_harsh_sizes(launch, original)]
    harsh += _other_floats(ragged)
    if not original.is_triton:
        harsh.append(ragged._replace(name="odd offset", shifted=True))
    return ordinary + harsh


def _at(launch: spec.LaunchSpec, shape: Shape, seed: int) -> Trial:
    def made(argument: spec.Argument) -> Any:
        if argument.shape is not None:
            return buffers.describe(argument, argument.name, shape, Path()).initial(seed)
        assert isinstance(argument.value, str | int | float)
        value = evaluate(argument.value, shape)
        return np.dtype(argument.dtype).type(value) if argument.dtype else value

    geometry = spec.grid_of(launch, shape, ""), spec.block_of(launch, shape, "")
    return Trial(show_shape(shape), True, *geometry, [made(each) for each in launch.args])


def _other_floats(trial: Trial) -> Iterator[Trial]:
    for index, value in enumerate(trial.args):
        if isinstance(value, np.floating):
            args = [*trial.args[:index], type(value)((value or 1) / 2), *trial.args[index + 1 :]]
            yield trial._replace(name=f"argument {index} halved", args=args)


def _harsh_sizes(launch: spec.LaunchSpec, original: Original) -> Iterator[Trial]:
    ragged = launch.check_shapes[-1]
    for name in ragged:
        # A launch file may take only multiples of its own size.
        for size in (*_SIZES, 3 * ragged[name]):
            shape = ragged | {name: size}
            if len(shape) > 2 and size > _LARGEST_OF_THREE:
                continue
            try:
                trial = _at(launch, shape, 2)
            except (ValueError, PtxscopeError):  # the launch file cannot take this size
                continue
            most = _MOST_PROGRAMS if original.is_triton else _MOST_THREADS / math.prod(trial.block)
            if math.prod(trial.grid) <= most:
                yield trial


def _harsh_data(launch: spec.LaunchSpec, trial: Trial, source: str) -> Iterator[Trial]:
    literals = np.array([0, *re.findall(r"(?<![\w.])\d+\.?\d*(?:e-?\d+)?", source)], float)
    near = np.unique(np.outer([1, -1], [literals, literals - 1, literals + 1, literals * 1.005]))

    def constants(x: Array) -> Array:
        return np.random.default_rng(x.size).choice(near, x.shape)

    floats = _FLOATS | {f"times {s:g}": lambda x, s=s: x.astype(float) * s for s in _SCALES}
    floats["constants"] = constants
    integers = _INTEGERS | {"constants": lambda x: constants(x).astype(np.int64)}
    for kinds, changes in (("fV", floats), ("iu", integers)):  # bfloat16 is of kind V
        chosen = [
            isinstance(value, np.ndarray) and value.dtype.kind in kinds and not argument.output
            for value, argument in zip(trial.args, launch.args, strict=True)
        ]
        for name, change in changes.items() if any(chosen) else ():
            args = [
                change(value).astype(value.dtype).reshape(value.shape) if is_chosen else value
                for value, is_chosen in zip(trial.args, chosen, strict=True)
            ]
            yield trial._replace(name=name, args=args)
        # Products of two inputs are all far below zero only if the two differ in sign.
        for odd in np.flatnonzero(chosen) if kinds == "fV" and sum(chosen) > 1 else ():
            args = [
                ((-1 if n == odd else 1) * (np.abs(value.astype(float)) + 3) * 100).astype(
                    value.dtype
                )
                if is_chosen
                else value
                for n, (value, is_chosen) in enumerate(zip(trial.args, chosen, strict=True))
            ]
            yield trial._replace(name="opposite signs", args=args)
