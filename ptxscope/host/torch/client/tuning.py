"""Autotuning with nothing to time: each configuration runs once, and the first that fits wins."""

import hashlib
import os
import threading
from collections.abc import Callable
from typing import Any

import triton.testing
from triton.runtime import Autotuner, JITFunction

from .connection import ask
from .definitions import described

_NOMINAL_MS = 1.0
_NOMINAL_QUANTILES = [_NOMINAL_MS] * 3  # of a configuration that fits; the others get infinities


class _Tuning(threading.local):
    configuration = ""  # that is on trial
    has_winner = False
    left_out: list[Any] | None = None  # with a list, launches are only described there

    @property
    def is_runner_up(self) -> bool:
        return bool(self.configuration) and self.has_winner


state = _Tuning()


def run_once(fn: Callable[[], Any], *_: Any, quantiles: Any = None, **options: Any) -> Any:
    """Stands in for `do_bench`."""
    fn()
    if len(quantiles or ()) > 1:
        return [_NOMINAL_MS] * len(quantiles)
    return [_NOMINAL_MS] if options.get("return_mode") == "all" else _NOMINAL_MS


def _named(configuration: Any) -> str:
    options = {name: getattr(configuration, name) for name in ("num_warps", "num_stages")}
    return " ".join(f"{name}={value}" for name, value in (configuration.kwargs | options).items())


def _leave_out(tuner: Any, *args: Any, config: Any, **given: Any) -> None:
    """Tells ptxscope of the launch that a configuration would make, without compiling it."""
    state.left_out = launches = []
    try:
        tuner.fn.run(*args, **given | config.all_kwargs())
    except Exception as error:  # a heuristic or a grid may need the configuration's hook
        launches.append(type(error).__name__)
    finally:
        state.left_out = None
    kernel = tuner.fn
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    kept = [getattr(tuner, name, None) for name in ("reset_to_zero", "restore_value")]
    whole = launches, described([kernel, config.pre_hook, kept, [*config.all_kwargs().items()]])
    digest = hashlib.sha256(repr(whole).encode()).hexdigest()
    name = kernel.fn.__name__
    ask({"type": "LeftOut", "kernel": name, "configuration": _named(config), "digest": digest})


def install() -> None:
    bench, run, launch = Autotuner._bench, Autotuner.run, JITFunction.run
    stops_at_first = os.environ.get("PTXSCOPE_AUTOTUNE") == "first"

    def try_configuration(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if stops_at_first and state.has_winner:
            _leave_out(tuner, *args, **kwargs)
            return list(_NOMINAL_QUANTILES)
        tuner.do_bench, state.configuration = run_once, _named(kwargs["config"])
        try:
            timings = bench(tuner, *args, **kwargs)
        finally:
            state.configuration = ""
        state.has_winner |= timings == _NOMINAL_QUANTILES
        return timings

    def tune_and_run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        state.has_winner = False
        tuner.cache_results = False  # a real GPU would take our choice from the disk
        return run(tuner, *args, **kwargs)

    def launch_or_describe(function: Any, *args: Any, **keywords: Any) -> Any:
        if state.left_out is None:
            return launch(function, *args, **keywords)
        grid = keywords.pop("grid")
        given = {each.name: each.default for each in function.params if each.has_default}
        given |= dict(zip(function.arg_names, args, strict=False)) | keywords
        state.left_out.append(
            described([grid(given) if callable(grid) else grid, [*given.items()]])
        )

    if stops_at_first:
        JITFunction.run = launch_or_describe
    Autotuner._bench, Autotuner.run = try_configuration, tune_and_run
    for module in (triton.testing, triton.runtime.autotuner):  # Triton 3.0 copies the names
        module.do_bench = module.do_bench_cudagraph = run_once
