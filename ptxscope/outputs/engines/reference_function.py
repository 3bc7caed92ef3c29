"""Calls the user's NumPy or PyTorch function, for the values that a kernel should write."""

import contextlib
import functools
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ptxscope.launch.buffers import Array, Buffer
from ptxscope.launch.dtypes import is_float
from ptxscope.launch.plan import Plan
from ptxscope.launch.reference import Reference, Value, View
from ptxscope.support.words import cut, first_few, plural, show_shape, suggestion


class _Function(NamedTuple):
    call: Callable[..., Any]
    parameters: list[inspect.Parameter]
    takes_tensors: bool


def expected(
    plan: Plan, seed: int, written: Set[str], floats: type = np.float64
) -> dict[str, Array]:
    """Returns each buffer that the reference gives, whole and in its own type, by name.

    `written` says which they are where the launch marks none. Raises PtxscopeError.
    """
    reference = plan.reference
    assert reference
    path = (reference.launch_file.parent / reference.file).absolute()
    function = _load(reference, path)
    buffers = {each.name: each for each in plan.buffers}

    def given(value: Value) -> Any:
        if isinstance(value, dict):
            return SimpleNamespace(**{name: given(each) for name, each in value.items()})
        if not isinstance(value, View):
            return value
        buffer = buffers[value.buffer]
        array = _part(buffer.initial(seed), value)
        array = array.astype(floats) if is_float(buffer.dtype) else array
        return sys.modules["torch"].from_numpy(array) if function.takes_tensors else array

    asked = _asked_for(reference, function)
    named = {name: given(reference.values[name]) for name in asked}
    leading = [named.pop(p.name) for p in function.parameters if p.kind == p.POSITIONAL_ONLY]
    at = f" at {show_shape(plan.shape)}" if plan.shape else ""
    with _users_code(reference, path, f"`{reference}` fails{at}"), np.errstate(all="ignore"):
        returned = function.call(*leading, **named)
    results: dict[str, Array] = {}
    for view, value in _by_view(reference, returned, written):
        buffer = buffers[view.buffer]
        part = _part(results.setdefault(buffer.name, buffer.initial(seed)), view)
        try:
            _store(_as_array(value), part, buffer, was_given=buffer.name in asked)
        except ValueError as error:
            raise reference.error(f"`{reference}`{at} returns {error}") from None
    return results


@contextlib.contextmanager
def _users_code(reference: Reference, path: Path, failure: str) -> Iterator[None]:
    """Wraps the user's code, which may import its neighbours, and prints to stderr."""
    sys.path.insert(0, folder := str(path.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f" ({reference.file}:{lines[-1]})" if lines else ""
        said = cut(": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]]), 200)
        remedy = "mend it, or the launch"
        if isinstance(error, ModuleNotFoundError):
            remedy = f"install that for {sys.executable}"
        raise reference.error(f"{failure}: {said}{where}; {remedy}") from None
    finally:
        sys.path.remove(folder)


def _load(reference: Reference, path: Path) -> _Function:
    if not path.is_file():
        raise reference.error(f"{path}: no such file; give its path from the launch file's folder")
    with _users_code(reference, path, f"cannot import {reference.file}"):
        names = _names_in(path, path.stat().st_mtime_ns)
    if not callable(function := names.get(reference.function)):
        hint = suggestion(reference.function, filter(lambda n: callable(names[n]), names))
        raise reference.error(f"{reference.file} has no function `{reference.function}`; {hint}")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise reference.error(f"`{reference}` has no signature; wrap it in a `def`") from None
    wants_arrays = any("ndarray" in str(each.annotation).lower() for each in parameters)
    has_torch = any(_package_of(each) == "torch" for each in names.values())
    return _Function(function, parameters, has_torch and not wants_arrays)


@functools.cache
def _names_in(path: Path, _modified: int) -> dict[str, Any]:
    return runpy.run_path(str(path), run_name="ptxscope_reference")


def _package_of(thing: object) -> str:
    name = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", "")
    return str(name).partition(".")[0]


def _asked_for(reference: Reference, function: _Function) -> list[str]:
    plain = [p for p in function.parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    for each in plain:
        is_needed = each.default is each.empty or each.kind == each.POSITIONAL_ONLY
        if is_needed and each.name not in reference.values:
            raise reference.error(
                f"`{reference}` takes `{each.name}`, which the launch does not name; "
                + suggestion(each.name, reference.values)
            )
    if any(each.kind == each.VAR_KEYWORD for each in function.parameters):
        return list(reference.values)
    return [each.name for each in plain if each.name in reference.values]


def _views(values: Mapping[str, Value], prefix: str = "") -> Iterator[tuple[str, View]]:
    for name, value in values.items():
        if isinstance(value, View):
            yield prefix + name, value
        elif isinstance(value, dict):
            yield from _views(value, f"{prefix}{name}.")


def _by_view(reference: Reference, returned: Any, written: Set[str]) -> list[tuple[View, Any]]:
    views = dict(_views(reference.values))
    if isinstance(returned, Mapping) and returned:
        for name in (str(name) for name in returned if name not in views):
            hint = suggestion(name, views)
            raise reference.error(f"`{reference}` returns `{name}`, which is no buffer; {hint}")
        return [(views[name], value) for name, value in returned.items()]
    if returned is None or isinstance(returned, Mapping):
        raise reference.error(f"`{reference}` returns nothing; return what the kernel should write")
    items = returned if isinstance(returned, tuple) else (returned,)
    marked = [name for name, view in views.items() if view.is_output]
    in_place = [name for name in views if name in marked or name in written]
    for names in (marked, in_place):
        if len(names) == len(items):
            return [(views[name], value) for name, value in zip(names, items, strict=True)]
    listed = first_few([f"`{name}`" for name in in_place], 6) or "nothing"
    raise reference.error(
        f"`{reference}` returns {plural(len(items), 'value')}, but the kernel writes {listed}; "
        "return a dict, by name"
    )


def _part(array: Array, view: View) -> Array:
    return array.reshape(-1)[view.start :] if view.start else array


def _as_array(value: Any) -> Array:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.double() if value.is_floating_point() else value).numpy()
    with contextlib.suppress(ValueError, TypeError):
        if np.can_cast((array := np.asarray(value)).dtype, np.float64, "same_kind"):
            return array
    raise ValueError(f"a {type(value).__name__} that is not an array of real numbers; return one")


def _store(values: Array, part: Array, buffer: Buffer, was_given: bool) -> None:
    """Rounds the values into their part of a buffer. Raises ValueError, to follow "returns"."""
    a, b = values.squeeze().shape, part.squeeze().shape
    if values.size != part.size or (a != b and min(len(a), len(b)) > 1):
        raise ValueError(
            f"{list(values.shape)} for `{buffer.name}`, whose shape is {list(part.shape)}; "
            "make them agree"
        )
    values = values.reshape(part.shape)
    with np.errstate(all="ignore"):
        rounded = values.astype(part.dtype)
    if is_float(buffer.dtype) and was_given and buffer.fill == "poison":
        rounded = np.where(np.isnan(rounded), part, rounded)  # it left those unwritten
    elif not is_float(buffer.dtype) and values.dtype.kind == "f" and (rounded != values).any():
        raise ValueError(f"values that {buffer.dtype} cannot hold for `{buffer.name}`; round them")
    part[...] = rounded
