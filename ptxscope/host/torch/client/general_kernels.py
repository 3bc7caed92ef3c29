"""Compiles a kernel again without Triton's specialisations of 1 and of multiples of 16."""

import base64
import contextlib
import threading
from collections.abc import Sequence
from typing import Any

from triton.runtime import JITFunction

from .arguments import TritonArgument

_call = threading.local()
_ALIGNMENT = 16


def general(
    function: Any, arguments: Sequence[TritonArgument], variant: dict[str, Any]
) -> dict[str, Any] | None:
    """Compiles the general form of the kernel that `variant` describes, if it is specialised."""
    plain = {each.name for each in function.params if not each.is_constexpr}
    ones = [e.name for e in arguments if e.name in plain and not e.type and repr(e.value) == "1"]
    has_multiples = any(each.type and _is_multiple(each.value) for each in arguments)
    called, args, keywords = getattr(_call, "latest", None) or (None, (), {})
    if not (ones or has_multiples) or id(called) != id(function):
        return None
    given = dict(zip(function.arg_names, args, strict=False)) | keywords | dict.fromkeys(ones, 2)
    given |= {name: _ragged(value) for name, value in given.items() if name in plain}
    with contextlib.suppress(Exception):  # the kernel needs them as they are
        compiled = function.run(**given | {"warmup": True})
        return variant | {
            "ptx": compiled.asm["ptx"],
            "cubin": base64.b64encode(compiled.kernel).decode(),
            "types": ["i32" if each.name in ones else each.type for each in arguments],
            "shared_bytes": compiled.metadata.shared,
        }
    return None


def _is_multiple(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value % _ALIGNMENT == 0


def _ragged(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_ragged, value))
    return value + 2 if _is_multiple(value) else value


def install() -> None:
    run = JITFunction.run

    def remember_and_run(function: Any, *args: Any, **keywords: Any) -> Any:
        _call.latest = function, args, keywords
        try:
            return run(function, *args, **keywords)
        finally:
            _call.latest = None  # or it would keep the tensors alive

    JITFunction.run = remember_and_run
