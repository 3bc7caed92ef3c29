"""Sends a launch to ptxscope. Its tensors are in the device's memory already."""

import sys
from collections.abc import Sequence
from typing import Any

import torch

from . import backend
from .arguments import TritonArgument, bits
from .connection import ask, refuse


def _parameter(argument: TritonArgument) -> int | dict[str, Any]:
    if not argument.is_pointer or isinstance(argument.value, int | None):
        return bits(argument)
    tensor = argument.value
    while not isinstance(tensor, torch.Tensor) and hasattr(tensor, "base"):
        tensor = tensor.base  # from `triton.reinterpret`
    if not isinstance(tensor, torch.Tensor):
        refuse(f"`{argument.name}` points to memory of unknown size; pass a dense torch.Tensor")
    if tensor.numel() and not (tensor.is_cuda or tensor.is_pinned()):
        raise ValueError(
            f"Pointer argument `{argument.name}` cannot be accessed from Triton (cpu tensor?)"
        )
    return {
        "name": argument.name,
        "address": tensor.data_ptr(),
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "element_bytes": tensor.element_size(),
        "shape": tuple(tensor.shape),
        "strides": tensor.stride(),
        "tiling": argument.tiling,
    }


def launch(kernel: Any, arguments: Sequence[TritonArgument], request: dict[str, Any]) -> None:
    parameters = [_parameter(each) for each in arguments if each.type]
    backend.call("send_journal")
    if "vprintf" in kernel.binary.ptx:
        sys.stdout.flush()
    named = {"type": "LaunchRequest", "kernel": kernel.number(), "parameters": parameters}
    ask(request | named)
