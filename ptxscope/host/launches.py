"""A launch as a user's program makes it, and what the program reads back."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.host.contents import Content
from ptxscope.inputs.build import Kernel
from ptxscope.launch.spec import Triple

DEFAULT_STACK_BYTES = 1024  # CUDA's, for each thread
_REPLAY_SLOTS = 4096  # one for each buffer of a launch that is replayed


def program_device() -> Device:
    """Makes a device whose addresses no replay uses, so a pointer that was missed faults there.

    Otherwise it would lead to some other buffer, and the sides would be judged on the wrong data.
    """
    device = Device(skipped_slots=_REPLAY_SLOTS)
    device.stack_bytes = DEFAULT_STACK_BYTES
    return device


@dataclass(frozen=True)
class HostTensor:
    """What a pointer among the parameters points to, where the host knows."""

    offset: int  # of the pointer, in the parameters
    dtype: str  # as launch/dtypes.py names it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


@dataclass(frozen=True)
class HostLaunch:
    kernel: Kernel  # the same object for every launch of the same code
    module: LoadedModule
    grid: Triple
    block: Triple
    parameters: bytes  # laid out as the kernel reads them
    shared_bytes: int = 0
    is_cooperative: bool = False
    cluster: Triple | None = None
    caller: str = ""  # the test, or the host's file:line
    test: str = ""  # its name, if one is running
    tensors: Sequence[HostTensor] = ()
    constants: Mapping[str, object] = field(default_factory=dict)  # Triton's, and `num_warps`
    is_trial: bool = False  # an autotuner's: its results do not count
    views: Hashable = ()  # that it is held to
    # How often the host has written an allocation; None where it can do so unseen.
    host_writes: Callable[[Allocation], int | None] = lambda _: None

    @property
    def key(self) -> Hashable:
        """All that tells it from another launch, but for what memory holds."""
        geometry = self.grid, self.block, self.shared_bytes, self.is_cooperative, self.cluster
        return weakref.ref(self.module), self.kernel.symbol, geometry, self.parameters, self.views


@dataclass(frozen=True)
class HostRead:
    """Bytes that leave the device."""

    name: str  # of their buffer
    content: Content
    source: str  # the digest of that whole buffer
    start: int  # in it
    dtype: str | None
    caller: str
    test: str = ""
