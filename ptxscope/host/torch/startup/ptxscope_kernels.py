"""What a Python process needs so that a fault in any library's kernel names the user's own lines.

Every Python under the command imports this, of whatever age.
"""

import _signal  # `signal` itself is slow to import
import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NUMBA_COMPILER = "numba.cuda.compiler"


def offer_traces() -> None:
    """Dumps Python's stack to a file on a signal, which our CUDA client raises to name a caller."""
    if hasattr(os, "memfd_create"):
        file = os.memfd_create("ptxscope-trace")
        faulthandler.register(_signal.SIGRTMAX, file, all_threads=False)
        os.putenv("PTXSCOPE_PYTHON_TRACE", str(file))


def keep_numba_s_lines(name: str) -> None:
    """Compiles every Numba kernel with `lineinfo=True`, for which Numba has no setting."""
    compiler: Any = sys.modules[name]
    original = compiler.compile_cuda

    def compile_cuda(*arguments: "Any", **options: "Any") -> "Any":
        return original(*arguments, **dict(options, lineinfo=not options.get("debug")))

    compiler.compile_cuda = compile_cuda
    __import__("numba.cuda.debuginfo")
    sys.modules["numba.cuda.debuginfo"].DIBuilder._set_module_flags = _make_linkable


def _make_linkable(builder: "Any") -> None:
    """Mends a module's line information, which cannot be linked with NVRTC's as Numba leaves it."""
    for function in builder.module.functions:
        scope = function.metadata.get("dbg")
        for each in (each for block in function.blocks for each in block.instructions):
            if scope and each.opname == "call" and "dbg" not in each.metadata:
                nowhere = builder.module.add_debug_info("DILocation", {"line": 0, "scope": scope})
                each.set_metadata("dbg", nowhere)
    must_agree, version = builder._const_int(1), builder._const_int(builder.DEBUG_INFO_VERSION)
    flag = builder.module.add_metadata([must_agree, "Debug Info Version", version])
    flags = builder.module.namedmetadata.get("llvm.module.flags")
    if flags is None or flag not in flags.operands:
        builder.module.add_named_metadata("llvm.module.flags", flag)
