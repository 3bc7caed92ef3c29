"""Tensors by name, their copies on either device, and their values at other precisions."""

import contextlib
import ctypes
import io
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten_with_path, tree_map_only

_LIBC = ctypes.CDLL(None)
DEVICE = "cuda"
_JITTER = 16  # units in the last place: what rounding adds up to in a few hundred steps
_NUDGE = 1e-9  # of a value: too little to move a smooth function
Named = dict[str, Any]


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def named(value: Any, name: str, kind: Any = torch.Tensor) -> Named:
    """A value's leaves of one kind, by their paths."""
    found = {}
    for path, leaf in tree_flatten_with_path(value)[0]:
        keys = (getattr(key, "idx", getattr(key, "key", getattr(key, "name", ""))) for key in path)
        if isinstance(leaf, kind):
            found[".".join([name, *map(str, keys)])] = leaf
    return found


def tensors_in(value: Any, name: str) -> Named:
    """Copies a value's tensors and numbers to the host. It does not synchronise first."""
    found = {}
    for path, leaf in named(value, name, object).items():
        if isinstance(leaf, bool | int | float | complex):
            leaf = torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)
        if isinstance(leaf, torch.Tensor):
            copy = leaf.detach().to("cpu", copy=True).to_dense().resolve_conj().resolve_neg()
            copy = torch.view_as_real(copy) if copy.is_complex() else copy
            found[path] = copy.contiguous()
    return found


def memory(tensor: Any) -> memoryview:
    if not tensor.numel():
        return memoryview(b"")
    held: Any = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    held.owner = tensor
    return memoryview(held).cast("B")


def is_same(a: Any, b: Any) -> bool:
    """Bit for bit, of two tensors on the host. `torch.equal` is slow on bytes."""
    a, b = a.contiguous(), b.contiguous()
    places = (ctypes.c_void_p(each.data_ptr()) for each in (a, b))
    is_alike = (a.dtype, a.shape) == (b.dtype, b.shape)
    return is_alike and not _LIBC.memcmp(*places, ctypes.c_size_t(a.nbytes))


def pickled(value: Any) -> memoryview:
    torch.save(value, stream := io.BytesIO())
    return stream.getbuffer()


def unpickled(data: bytearray) -> Any:
    return torch.load(io.BytesIO(data), weights_only=False)


def on_device(values: Any) -> Any:
    """A tensor that is given twice stays one."""
    copies: dict[int, Any] = {}
    return tree_map_only(
        torch.Tensor, lambda x: copies.setdefault(id(x), x.to(DEVICE, copy=True)), values
    )


def widened(tensor: Any) -> Any:
    return tensor.double() if tensor.is_floating_point() else tensor


def jittered(tensor: Any) -> Any:
    """Round numbers stay, since ties and thresholds are meant exactly."""
    if tensor.dtype not in (torch.float32, torch.float64):
        return tensor
    moved = tensor * (
        1 + (2 * torch.rand_like(tensor) - 1) * _JITTER * torch.finfo(tensor.dtype).eps
    )
    return torch.where(tensor == tensor.half(), tensor, moved)


def nudged(tensor: Any, sign: int) -> Any:
    """Moves doubles off every tie and threshold. The other sign moves each the other way."""
    if not tensor.is_floating_point():
        return tensor
    step = sign * _NUDGE * torch.randn_like(tensor)
    return torch.where(tensor == 0, step, tensor * (1 + step))


class Operations(TorchDispatchMode):  # type: ignore[misc]
    """Shows each of PyTorch's operations to a function, which may make the call in its own way."""

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self._call = call

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import the compiler, which takes seconds

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(operation, args, kwargs or {})


def in_double(operation: Any, args: Any, kwargs: Any) -> Any:
    """A float32 that the reference asks for would lose digits, and not mix with the doubles."""
    if kwargs.get("dtype") == torch.float32:
        kwargs = kwargs | {"dtype": torch.float64}
    return operation(*args, **kwargs)


@contextlib.contextmanager
def double_precision() -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with Operations(in_double):
            yield
    finally:
        torch.set_default_dtype(usual)


def inputs_in(inputs: Any) -> Named:
    return tensors_in(tree_map_only((bool, int, float, complex), lambda _: None, inputs), "input")
