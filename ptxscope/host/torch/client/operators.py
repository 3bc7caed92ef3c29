"""The operations that PyTorch has for GPUs alone, and that plain code reaches."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("aten", "IMPL")


def _widened(product: Callable[..., Any], *args: Any, **scales: Any) -> Any:
    """A matrix product with `out_dtype`, which is its last argument."""
    with torch.autocast("cuda", enabled=False):
        return product(*(each.to(args[-1]) for each in args[:-1]), **scales)


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(
    given: Any, hidden: Any, cell: Any, bias: Any = None, hidden_bias: Any = None
) -> Any:
    gates = _biased(given, bias) + _biased(hidden, hidden_bias)
    entering, forgetting, candidate, leaving = gates.chunk(4, 1)
    cell = forgetting.sigmoid() * cell + entering.sigmoid() * candidate.tanh()
    return leaving.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    given: Any, hidden: Any, state: Any, bias: Any = None, hidden_bias: Any = None
) -> Any:
    reset, update, new = zip(
        _biased(given, bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1), strict=True
    )
    candidate = (new[0] + torch.add(*reset).sigmoid() * new[1]).tanh()
    return candidate + torch.add(*update).sigmoid() * (state - candidate), given


def _attention(
    query: Any, key: Any, value: Any, mask: Any = None, *rest: Any, **options: Any
) -> Any:
    """Computes attention by plain operations, where PyTorch would choose a fused kernel."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -math.inf)
    attend = torch.ops.aten._scaled_dot_product_attention_math
    return attend(query, key, value, mask, *rest, **options)[0]


def install() -> None:
    # These are made of plain operations, so autograd needs nothing more.
    composites: dict[str, Callable[..., Any]] = {
        "_thnn_fused_lstm_cell": _lstm_cell,
        "_thnn_fused_gru_cell": _gru_cell,
        "scaled_dot_product_attention": _attention,
    }
    if hasattr(torch.ops.aten, "_fused_rms_norm"):
        composites["_fused_rms_norm"] = torch.ops.aten._fused_rms_norm.default.decompose
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        if "dtype" in getattr(torch.ops.aten, name).overloads():
            composites[f"{name}.dtype"] = functools.partial(_widened, getattr(torch, name))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a kernel that replaces PyTorch's
        for name, function in composites.items():
            for key in ("CUDA", "AutogradCUDA"):
                _library.impl(name, function, key)
