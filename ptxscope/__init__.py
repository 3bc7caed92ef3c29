"""Reviews a change to a GPU kernel: its compiled code, its outputs and its speed."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ptxscope.errors import PtxscopeError
    from ptxscope.pipeline.executing import KernelFault, KernelRun, execute
    from ptxscope.pipeline.review import diff, inspect
    from ptxscope.ptx.model import Module
    from ptxscope.ptx.parser import parse_ptx
    from ptxscope.results import (
        Bound,
        Change,
        Diff,
        Executed,
        Finding,
        Flame,
        Inspection,
        KernelDiff,
        KernelInfo,
        LineDelta,
        LineWork,
        Metrics,
        Outputs,
        Roofline,
        Row,
        Specialisation,
        Speed,
        Sweep,
        Timing,
        Witness,
        Work,
    )
    from ptxscope.sweeps.sweep import sweep

__all__ = [
    "Bound",
    "Change",
    "Diff",
    "Executed",
    "Finding",
    "Flame",
    "Inspection",
    "KernelDiff",
    "KernelFault",
    "KernelInfo",
    "KernelRun",
    "LineDelta",
    "LineWork",
    "Metrics",
    "Module",
    "Outputs",
    "PtxscopeError",
    "Roofline",
    "Row",
    "Specialisation",
    "Speed",
    "Sweep",
    "Timing",
    "Witness",
    "Work",
    "diff",
    "execute",
    "inspect",
    "parse_ptx",
    "sweep",
]

_HOMES = {
    "PtxscopeError": "errors",
    "Module": "ptx.model",
    "parse_ptx": "ptx.parser",
    "diff": "pipeline.review",
    "inspect": "pipeline.review",
    **dict.fromkeys(("execute", "KernelFault", "KernelRun"), "pipeline.executing"),
    "sweep": "sweeps.sweep",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `ptxscope --help` answers at once.
    if name not in __all__:
        raise AttributeError(f"module 'ptxscope' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ptxscope.{_HOMES.get(name, 'results')}"), name)
