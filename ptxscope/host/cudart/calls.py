"""The table of the calls that we answer. A handler's signature is its call's C signature.

After the runtime, each parameter is `int` for a pointer, handle or size, `Int` for a C int or enum,
`Unsigned`, `Long` for a signed 64 bits, `Float` or `float` for a C float or double, or a ctypes
structure that is passed by value. The libraries' entry points are generated from this.
"""

import ctypes
import enum
import functools
import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

from ptxscope.errors import PtxscopeError
from ptxscope.host.device.errors import Error

Int: TypeAlias = Annotated[int, ctypes.c_int]
Unsigned: TypeAlias = Annotated[int, ctypes.c_uint]
Float: TypeAlias = Annotated[float, ctypes.c_float]
Long: TypeAlias = Annotated[int, ctypes.c_int64]
Handler = TypeVar("Handler", bound=Callable[..., int | None])

CUDA_12 = "@12"  # ends the name of a call that comes through libcudart.so.12


class BlasStatus(enum.IntEnum):
    SUCCESS = 0
    NOT_INITIALIZED = 1
    INVALID_VALUE = 7
    EXECUTION_FAILED = 13

    @classmethod
    def of(cls, error: Error) -> "BlasStatus":
        own = {
            Error.INVALID_RESOURCE_HANDLE: cls.NOT_INITIALIZED,
            Error.INVALID_VALUE: cls.INVALID_VALUE,
        }
        return own.get(error, cls.EXECUTION_FAILED)


def lacking(name: str) -> PtxscopeError:
    return PtxscopeError(f"ptxscope's CUDA has no {name}; avoid that call, or use a GPU")


class Library(enum.Enum):
    """A library, known by the prefix of its calls' names. The longest comes first."""

    BLAS_LT = "cublasLt"
    BLAS = "cublas"
    RAND = "curand"
    RUNTIME = "cuda"
    DRIVER = "cu"

    @classmethod
    def of(cls, name: str) -> "Library":
        return next((each for each in cls if name.startswith(each.value)), cls.RUNTIME)


@dataclass(frozen=True)
class EntryPoint:
    handler: Callable[..., int | None]  # it gives the call's result; None is success
    parameters: tuple[Any, ...]  # ctypes types
    is_deferred: bool = False  # the client sends it only before the next call that is not
    needs_context: bool = True  # so it fails once a kernel has crashed

    @property
    def widths(self) -> list[int]:
        """The size of each parameter, in 64-bit words."""
        return [-(-ctypes.sizeof(kind) // 8) for kind in self.parameters]

    @functools.cached_property
    def _layout(self) -> list[tuple[Any, int, bool]]:
        """Each parameter's type and offset, and whether it is a structure."""
        offsets = itertools.accumulate((8 * each for each in self.widths), initial=0)
        places = zip(self.parameters, offsets, strict=False)
        return [(kind, offset, issubclass(kind, ctypes.Structure)) for kind, offset in places]

    def decode(self, data: bytes) -> list[Any]:
        return [
            kind.from_buffer_copy(data, at) if is_whole else kind.from_buffer_copy(data, at).value
            for kind, at, is_whole in self._layout
        ]


CALLS: dict[str, EntryPoint] = {}


def parameters_of(handler: Callable[..., object]) -> tuple[Any, ...]:
    _, *declared = inspect.signature(handler).parameters.values()
    scalars: dict[object, Any] = {int: ctypes.c_uint64, float: ctypes.c_double}
    scalars |= {each: get_args(each)[1] for each in (Int, Unsigned, Long, Float)}
    return tuple(scalars.get(each.annotation, each.annotation) for each in declared)


def call(
    *names: str, is_deferred: bool = False, needs_context: bool = True
) -> Callable[[Handler], Handler]:
    """Registers a handler for these calls.

    It may leave out the last parameters, if it has no use for them.
    """

    def register(handler: Handler) -> Handler:
        entry = EntryPoint(handler, parameters_of(handler), is_deferred, needs_context)
        CALLS.update(dict.fromkeys(names, entry))
        return handler

    return register


def hints(*names: str) -> None:
    """Calls that only tune a GPU's speed, or talk to a profiler. They succeed."""
    call(*names)(lambda runtime: None)


def alike(calls: dict[str, str]) -> None:
    """Answers each call as another, whose parameters it shares."""
    CALLS.update({name: CALLS[other] for name, other in calls.items()})


def entry_point_of(name: str) -> EntryPoint | None:
    """Finds a call's handler. CUDA 12's calls are CUDA 13's, unless they have one of their own."""
    return CALLS.get(name) or CALLS.get(name.removesuffix(CUDA_12))


def plain_name(name: str) -> str:
    """Drops the suffix that `--default-stream per-thread` gives a call's name."""
    return name.replace("_ptsz", "").replace("_ptds", "")
