"""Autotuners' JSON: Kernel Tuner's cache files, and results in the T4 format."""

import json
import math
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from ptxscope.errors import PtxscopeError
from ptxscope.support import documents
from ptxscope.support.words import cut
from ptxscope.sweeps.variants.listing import (
    DEFAULT_UNIT,
    FAILURE,
    NAME,
    NO_TIME,
    Parameters,
    Variant,
    VariantList,
    microseconds_in,
    timed,
)


class _Cache(Struct):
    tune_params_keys: list[str]
    cache: dict[str, dict[str, Any]]
    device_name: str | None = None
    kernel_name: str | None = None
    problem_size: Any = None  # one size or several; each a number, or an expression


class _Measurement(Struct):
    name: str
    value: Any = None
    unit: str | None = None


class _Result(Struct):
    configuration: dict[str, Any]
    invalidity: str = "correct"
    correctness: bool | float | None = None  # 0 if its results were wrong
    measurements: list[_Measurement] = []


class _Metadata(Struct, frozen=True):
    timeunit: str | None = None


class _T4(Struct):
    results: list[_Result]
    metadata: _Metadata = _Metadata()


def read(text: str, path: Path) -> VariantList:
    document, notes = _parse(text, path)
    if isinstance(document, dict) and "cache" in document:
        return _of_cache(documents.convert(document, _Cache, path), path, notes)
    if isinstance(document, dict) and "results" in document:
        t4 = documents.convert(document, _T4, path)
        unit = t4.metadata.timeunit or DEFAULT_UNIT
        variants = [
            _of_result(result, unit, f"{path}: results[{index}]")
            for index, result in enumerate(t4.results)
        ]
        if not any(each.recorded_us for each in variants):
            notes = (f"{path.name} has no measurement named `time`.",)
        return VariantList(variants, is_kernel_tuners=True, notes=notes)
    raise PtxscopeError(
        f"{path}: has neither `cache` nor `results`; give a Kernel Tuner cache, T4 results or CSV"
    )


def _parse(text: str, path: Path) -> tuple[Any, tuple[str, ...]]:
    """Kernel Tuner appends a line for each variant, and closes the two braces only at the end."""
    try:
        return json.loads(text), ()
    except json.JSONDecodeError as error:
        problem = f"{path}:{error.lineno}: {error.msg}"
    except (ValueError, RecursionError):
        problem = f"{path}: has a number too long, or is nested too deeply"
    all_but_the_last_line = text.rstrip().rpartition("\n")[0]
    for whole_lines, note in (
        (text, f"{path.name} was never closed, so its run may not have finished."),
        (all_but_the_last_line, f"The last line of {path.name} is cut short, and is left out."),
    ):
        try:
            document = json.loads(whole_lines.rstrip().removesuffix(",") + "}}")
        except (ValueError, RecursionError):
            continue
        if list(document)[-1] == "cache":
            return document, (note,)
    raise PtxscopeError(f"{problem}; correct the JSON there")


def _of_cache(cache: _Cache, path: Path, notes: tuple[str, ...]) -> VariantList:
    names, entries = cache.tune_params_keys, cache.cache
    variants = [_cached(entries[key], names, f"{path}: cache: {cut(key, 80)}") for key in entries]
    booleans = (n for n in names if all(isinstance(each[n], bool) for each in entries.values()))
    sizes = cache.problem_size if isinstance(cache.problem_size, list) else [cache.problem_size]
    return VariantList(
        variants,
        cache.device_name,
        cache.kernel_name,
        is_kernel_tuners=True,
        notes=notes,
        booleans=frozenset(booleans),
        problem_size=tuple(sizes) if all(type(size) is int for size in sizes) else (),
    )


def _cached(entry: dict[str, Any], names: list[str], place: str) -> Variant:
    if missing := [name for name in names if name not in entry]:
        raise PtxscopeError(f"{place}: has no `{missing[0]}`; add it, or remove the entry")
    parameters = _parameters({name: entry[name] for name in names}, place)
    if "__error__" in entry:
        return Variant(parameters, has_failed=True)
    return _variant(parameters, entry.get("time"), DEFAULT_UNIT, place)


def _of_result(result: _Result, unit: str, place: str) -> Variant:
    parameters = _parameters(result.configuration, place)
    if result.invalidity != "correct" or result.correctness == 0:
        return Variant(parameters, has_failed=True)
    for each in result.measurements:
        if each.name.lower() == "time":
            return _variant(parameters, each.value, each.unit or unit, place)
    return Variant(parameters)


def _variant(parameters: Parameters, time: object, unit: str, place: str) -> Variant:
    if time is None or (isinstance(time, str) and time.lower() in NO_TIME):
        return Variant(parameters)
    if not (unit_us := microseconds_in(unit)):
        raise PtxscopeError(f"{place}: `{cut(unit, 40)}` is no unit of time; use s, ms, us or ns")
    if isinstance(time, bool) or not isinstance(time, int | float | str):
        raise PtxscopeError(f"{place}: time: expected a number, or the reason for a failure")
    try:
        return timed(parameters, float(time), unit_us)
    except (ValueError, OverflowError):
        if isinstance(time, str) and FAILURE.search(time):
            return Variant(parameters, has_failed=True)
    raise PtxscopeError(f"{place}: time: `{cut(str(time), 40)}` is no number; correct it")


def _parameters(given: dict[str, Any], place: str) -> Parameters:
    for name, value in given.items():
        if not NAME.fullmatch(name):
            raise PtxscopeError(f"{place}: `{cut(name, 40)}` cannot name a macro; rename it")
        is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
        if not (is_number or isinstance(value, str)):
            raise PtxscopeError(f"{place}: {name}: expected a number or text; correct it")
    return {name: int(value) if _is_whole(value) else value for name, value in given.items()}


def _is_whole(value: object) -> bool:
    """A macro is the same either way, and a launch file can use only numbers."""
    is_digits = isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,18}", value)
    return isinstance(value, bool) or bool(is_digits)
