"""Gives PyTorch the emulated GPU, once it has been imported."""

from typing import Any

import torch

from . import backend, cuda, operators


def _allow_bare_storages() -> None:
    """Lets programs make and resize storages, which PyTorch does only in its own CUDA code."""
    kind: Any = torch.UntypedStorage
    make, resize = kind.__new__, kind.resize_

    def new(cls: Any, *args: Any, **options: Any) -> Any:
        device = options.get("device")
        if device is None or torch.device(device).type != "cuda":
            return make(cls, *args, **options)
        content = args[0] if args else 0
        create = torch.empty if isinstance(content, int) else torch.tensor
        with torch.utils._python_dispatch._disable_current_modes():
            return create(content, dtype=torch.uint8, device=device).untyped_storage()

    def resize_(storage: Any, size: int) -> Any:
        if not (storage.is_cuda and storage.resizable()):
            return resize(storage, size)
        kind(size, device="cuda")  # raises here what the backend could not
        backend.call("resize", storage._cdata, size)
        return storage

    kind.__new__, kind.resize_ = staticmethod(new), resize_


def _format_on_the_host() -> None:
    """Printing a tensor copies it, and so does not ask for each unwritten element's value."""
    kind: Any = torch._tensor_str._Formatter
    plain = kind.__init__
    kind.__init__ = lambda self, tensor: plain(self, tensor.cpu() if tensor.is_cuda else tensor)


def _stand_in_for_own_cuda_code() -> None:
    """Replaces generators and pinning, which PyTorch before 2.6 does without the backend."""
    real = torch.Generator

    class AnyGenerator(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

        def __call__(cls, device: Any = "cpu") -> Any:
            is_cuda = torch.device(device).type == "cuda"
            return torch.ops.ptxscope.new_generator() if is_cuda else real(device)

    def pin_memory(tensor: Any, device: Any = None) -> Any:
        return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)

    torch.Generator = AnyGenerator("Generator", (real,), {"__module__": "torch"})
    torch.Tensor.pin_memory = pin_memory
    torch._streambase._StreamBase.register(torch.cuda.Stream)  # Dynamo insists
    torch._streambase._EventBase.register(torch.cuda.Event)


def install() -> None:
    backend.install()
    cuda.install()
    operators.install()
    _allow_bare_storages()
    _format_on_the_host()
    if torch.__version__ < "2.6":
        _stand_in_for_own_cuda_code()
    # On the caller's thread, a launch in a backward pass has the test and the script behind it.
    torch.autograd.set_multithreading_enabled(False)
