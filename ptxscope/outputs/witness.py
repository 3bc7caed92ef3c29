"""Saves the inputs and outputs of a failing run, so that it can be studied with NumPy."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.outputs.judging import Trial
from ptxscope.support.files import write_atomically


def save(trial: Trial, path: Path) -> None:
    """Keys are `input_NAME`, `old_NAME`, `new_NAME`, `shape_NAME` and `seed`."""
    arrays: dict[str, Any] = {"seed": trial.seed}
    arrays |= {f"shape_{name}": value for name, value in trial.plans[0].shape.items()}
    for buffer in (*trial.plans[1].buffers, *trial.plans[0].buffers):
        if buffer.fill != "poison":
            arrays[f"input_{buffer.name}"] = _portable(buffer.initial(trial.seed))
    written = trial.runs[0].written | trial.runs[1].written
    for side, run in zip(("old", "new"), trial.runs, strict=True):
        arrays |= {
            f"{side}_{name}": _portable(run.buffers[name]) for name in written & set(run.buffers)
        }
    np.savez_compressed(content := io.BytesIO(), **arrays)
    write_atomically(path, content.getvalue())


def _portable(values: Array) -> Array:
    """The .npy format has no bfloat16 or float8; float32 holds both exactly."""
    return values if values.dtype.isbuiltin == 1 else values.astype(np.float32)
