"""Saves the inputs and outputs of a failing run, so that it can be studied with NumPy."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ptxscope.launch.buffers import STRETCH, Array, Buffer
from ptxscope.launch.side_run import SideRun
from ptxscope.outputs.cases import RunPair
from ptxscope.outputs.result_buffers import ResultBuffer
from ptxscope.support.files import write_atomically

_MOST_BYTES = 1 << 30


def save(pair: RunPair, path: Path) -> None:
    """Keys are `input_NAME`, `old_NAME`, `new_NAME`, `shape_NAME` and `seed`.

    A buffer of over a gigabyte is left out; its seed and shape replay it.
    """
    arrays: dict[str, Any] = {"seed": pair.seed}
    arrays |= {f"shape_{name}": value for name, value in pair.plans[0].shape.items()}
    for buffer in (*pair.plans[1].buffers, *pair.plans[0].buffers):
        if buffer.fill != "poison" and buffer.nbytes <= _MOST_BYTES:
            arrays[f"input_{buffer.name}"] = _portable(buffer.initial(pair.seed))
    written = pair.runs[0].written | pair.runs[1].written
    for side, plan, run in zip(("old", "new"), pair.plans, pair.runs, strict=True):
        for buffer in plan.buffers:
            if buffer.name in written & set(run.buffers) and buffer.nbytes <= _MOST_BYTES:
                arrays[f"{side}_{buffer.name}"] = _portable(_whole(buffer, run, pair.seed))
    np.savez_compressed(content := io.BytesIO(), **arrays)
    write_atomically(path, content.getvalue())


def _whole(buffer: Buffer, run: SideRun, seed: int) -> Array:
    values = run.buffers[buffer.name]
    if buffer.name not in run.stretches:
        return values
    every = set(range(-(-values.size // STRETCH)))
    whole = ResultBuffer.of_large(
        buffer, values.reshape(-1), seed, run.stretches[buffer.name], every
    )
    return whole.values.reshape(buffer.shape)


def _portable(values: Array) -> Array:
    """Converts bfloat16 and float8, which .npy lacks, to float32, which holds both exactly."""
    return values if values.dtype.isbuiltin == 1 else values.astype(np.float32)
