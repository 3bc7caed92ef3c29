"""A module's backward: whether it has one of its own, and the gradients that it gives."""

import dis
import gc
import sys
import traceback
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .tensors import Named, named, on_device, seed_all, tensors_in


class Graph:
    """One forward call with gradients on. With no `marked` inputs, every float takes one."""

    def __init__(self, model: Any, inputs: Any, marked: list[str], seed: int) -> None:
        inputs = on_device(inputs)
        self._leaves = {
            name: each.requires_grad_()
            for name, each in named(inputs, "input").items()
            if (name in marked if marked else each.is_floating_point() or each.is_complex())
        }
        with torch.enable_grad():
            # A module may work in place on what an earlier layer gives it, though not on a leaf.
            copies = {id(each): each.clone() for each in self._leaves.values()}
            inputs = tree_map_only(torch.Tensor, lambda x: copies.get(id(x), x), inputs)
            seed_all(seed)
            torch.cuda.synchronize()
            self._returned = model(*inputs)
        self._roots = {n: x for n, x in named(self._returned, "output").items() if x.requires_grad}
        self.outputs: Named = {}

    def _run(self, weights: Named, upstream: str) -> Named:
        leaves = self._leaves | weights
        for each in leaves.values():
            each.grad = None
        # A gradient that is handed to `backward` would have it import SymPy, which is slow.
        with torch.enable_grad():
            losses = [_loss(name, each, upstream) for name, each in self._roots.items()]
        if losses:
            torch.autograd.backward(losses)
        return {f"{name}.grad": x.grad for name, x in leaves.items() if x.grad is not None}

    def backward(self, weights: Named, upstream: str) -> Named:
        self.outputs = tensors_in(self._returned, "output")  # before a backward can reuse them
        found = self._run(weights, upstream)
        return {name: tensors_in(each, name)[name] for name, each in found.items()}

    def has_own_backward(self) -> bool:
        """A function whose backward declines, or gives no gradient, does not count."""
        given: list[bool] = []
        own = [each for each in _nodes(self._roots) if _is_custom(each)]
        for node in own:
            node.register_hook(lambda made, _: given.extend(x is not None for x in made))
        try:
            self._run({}, "random")
        except Exception as error:
            return bool(own) and not _declines(error)
        return any(given)


def _loss(name: str, result: Any, upstream: str) -> Any:
    """A result's sum, or its sum under random weights that are the same in every precision."""
    if upstream == "random":
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        weights = torch.randn(result.shape, generator=generator, dtype=torch.float16, device="cpu")
        result = result * weights.bfloat16().to(result.device, result.dtype)
    return result.sum().real


def _nodes(roots: Named) -> Iterator[Any]:
    found = list({each.grad_fn for each in roots.values()} - {None})
    seen = {None, *found}
    for node in found:
        yield node
        for following, _ in node.next_functions:
            if following not in seen:
                seen.add(following)
                found.append(following)


def _is_custom(node: Any) -> bool:
    """Python's `Function`, which `register_autograd` makes too, or that of C++."""
    return isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name()


def _declines(error: Exception) -> bool:
    """Whether a backward says that there is none, or can do nothing but raise."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    returns = any(each.opname.startswith("RETURN") for each in dis.get_instructions(frame.f_code))
    return (
        isinstance(error, NotImplementedError) or "no autograd formula" in str(error) or not returns
    )


def is_from_function(error: Exception) -> bool:
    """Whether it arose in a `Function` that defines a backward."""
    classes = (frame.f_locals.get("cls") for frame, _ in traceback.walk_tb(error.__traceback__))
    lacking = torch.autograd.Function.backward
    return any(getattr(each, "backward", lacking) is not lacking for each in classes)


def forget_tuning() -> None:
    """An autotuner that chose while its kernels were left out must try them again."""
    if tuner := getattr(sys.modules.get("triton.runtime"), "Autotuner", None):
        for each in gc.get_objects():
            if issubclass(type(each), tuner):
                each.cache.clear()
