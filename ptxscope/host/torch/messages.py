"""What the client asks, and what it is told."""

from msgspec import Struct

from ptxscope.host.device.views import View
from ptxscope.launch.spec import Triple
from ptxscope.toolchain.triton import TritonKernel


class Measure(Struct, tag=True):
    """Triton asks this of each kernel that it loads, launched or not."""

    name: str
    cubin: bytes


class Resources(Struct):
    registers: int
    stack_bytes: int
    most_threads: int


class Compiled(Struct):
    """The files that Triton made of one kernel."""

    group: str = ""  # Triton's name for them all
    files: dict[str, bytes] = {}


class Recall(Struct, tag=True):
    key: str


class Keep(Struct, tag=True):
    key: str
    compiled: Compiled


class Define(Struct, tag=True):
    """Comes before a kernel's first launch."""

    variant: TritonKernel
    version: str
    files: list[str]  # that the kernel and its callees were imported from, its own first
    constants: dict[str, object]
    is_cooperative: bool
    is_programmatic: bool  # it may start before the kernel ahead of it ends


class Generalise(Struct, tag=True):
    """Follows a `Define` whose reply asks for it."""

    kernel: int
    variant: TritonKernel  # without the specialisation of the integers that are 1


class Tiling(Struct):
    """A tensor map, less its address. Each list starts at the innermost dimension."""

    element_type: int  # as `tensormap.replace` numbers them
    sizes: list[int]
    strides: list[int]  # in bytes
    box: list[int]
    swizzle: int  # as the driver numbers them
    fills_nan: bool


class TensorPointer(Struct):
    name: str
    address: int
    dtype: str
    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    tiling: Tiling | None = None  # if it is passed as a tensor map


class LaunchRequest(Struct, tag=True):
    kernel: int
    grid: Triple
    stream: int
    parameters: list[int | TensorPointer]
    configuration: str  # that an autotuner is trying; empty for the launch that counts


class Install(Struct, tag=True):
    """Asks for the backend that suits one installation of PyTorch."""

    package: str
    version: str
    commit: str
    uses_cxx11_abi: bool
    libraries: str  # the folder of the CUDA runtime that the process has loaded


class LeftOut(Struct, tag=True):
    """A configuration that an autotuner did not try."""

    kernel: str
    configuration: str
    digest: str  # of the source, the grid and the arguments that its launch would have had


class Refuse(Struct, tag=True):
    message: str
    caller: str


Request = Recall | Keep | Measure | Define | Generalise | LaunchRequest | Install | LeftOut | Refuse


class ChangedBlock(Struct, array_like=True):
    address: int
    size: int
    is_new: bool
    is_pinned: bool
    dtype: str
    poison: int  # what each word that is unwritten holds, repeated to 64 bits
    poison_bytes: int  # in a word; 0 if all are written
    stream: int  # that was current when it was allocated
    tick: int  # of that, among allocations and frees
    is_marked: bool  # the device's mask says what is unwritten, which is all of a new one


class TensorAccess(Struct, array_like=True):
    operation: str
    address: int
    span: int
    size: int  # in distinct bytes
    writes: bool


class Journal(Struct):
    """What PyTorch's backend has done since it last said."""

    freed: list[int]
    blocks: list[ChangedBlock]
    accesses: list[TensorAccess]
    # The address and tick of each that was freed, once streams are in use.
    frees: list[tuple[int, int]] = []
    views: list[View] = []  # whose addresses an extension has taken
    stream: int = 0
    is_late: bool = False  # the accesses came some time before the caller's line
    caller: str = ""
    test: str = ""
