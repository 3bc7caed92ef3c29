"""Runs Triton kernels' source in Triton's own interpreter, which needs PyTorch."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from ptxscope.launch.buffers import Array
from studies.mutants.trials import Trial


class OutOfBounds(Exception):
    pass


class Refused(Exception):
    """The source is not valid Triton."""


def run(path: Path, kernel: str, trials: Sequence[Trial]) -> Iterator[list[Array] | None]:
    """Each trial's buffers afterwards; None where it goes out of bounds or fails."""
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton's own library is decorated
    torch = importlib.import_module("torch")
    interpreter = importlib.import_module("triton.runtime.interpreter")
    source = importlib.util.spec_from_file_location(path.stem, path)
    assert source and source.loader
    module = importlib.util.module_from_spec(source)
    source.loader.exec_module(module)
    builder = interpreter.interpreter_builder
    for trial in trials:
        args = [_guarded(each) if isinstance(each, np.ndarray) else each for each in trial.args]
        arrays = [each for each in args if isinstance(each, np.ndarray)]
        given = [
            torch.from_numpy(each) if isinstance(each, np.ndarray) else np.asarray(each).item()
            for each in args
        ]
        checked: dict[str, Any] = {
            "create_masked_load": _checked(builder.create_masked_load, 1, arrays),
            "create_masked_store": _checked(builder.create_masked_store, 2, arrays),
        }
        try:
            with mock.patch.multiple(builder, **checked):
                getattr(module, kernel)[trial.grid](*given)
        except interpreter.InterpreterError as error:
            if not trial.is_harsh and not isinstance(error.__cause__, OutOfBounds):
                raise Refused from error
            yield None
        else:
            yield [each.ravel() for each in arrays]


def _guarded(array: Array) -> Array:
    """A copy with room on both sides, so that no overrun lands in another buffer."""
    room = 1 << 12
    copy = np.empty(array.size + 2 * room, array.dtype)[room:-room]
    copy[:] = array.ravel()
    return copy


def _checked(access: Callable[..., Any], mask_at: int, arrays: list[Array]) -> Callable[..., Any]:
    """The interpreter follows raw pointers, and checks none."""

    def check(*args: Any) -> Any:
        addresses = args[0].data
        inside = ~np.broadcast_to(args[mask_at].data, addresses.shape).astype(bool)
        for each in arrays:
            inside |= addresses - np.uint64(each.ctypes.data) < each.nbytes
        if not inside.all():
            raise OutOfBounds
        return access(*args)

    return check
