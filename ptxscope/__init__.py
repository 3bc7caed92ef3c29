"""Reviews a change to a GPU kernel: its compiled code, its outputs and its speed."""

import importlib
from typing import TYPE_CHECKING, Any

from ptxscope.version import __version__ as __version__

if TYPE_CHECKING:
    from ptxscope.errors import PtxscopeError
    from ptxscope.gate.diff import diff
    from ptxscope.ptx.model import Module
    from ptxscope.ptx.parser import parse_ptx
    from ptxscope.results import (
        Bound,
        Change,
        Counters,
        Diff,
        Edit,
        Effect,
        Estimate,
        Executed,
        Finding,
        Flame,
        Forecast,
        Gap,
        Inspection,
        KernelDiff,
        KernelInfo,
        LaunchCounts,
        LineChange,
        LineCounters,
        LineDelta,
        LineWork,
        Metrics,
        Outputs,
        Profile,
        Profiles,
        Rewrite,
        Roofline,
        Row,
        Specialisation,
        Speed,
        Sweep,
        Timing,
        Traffic,
        TrafficDiff,
        VariantSweep,
        Verification,
        Witness,
        Work,
    )
    from ptxscope.review.execute import KernelFault, KernelOutcome, execute
    from ptxscope.review.inspect import inspect
    from ptxscope.review.verification.verify import verify
    from ptxscope.sweeps.sweep import sweep
    from ptxscope.sweeps.variants.sweep import sweep_variants

__all__ = [
    "Bound",
    "Change",
    "Counters",
    "Diff",
    "Edit",
    "Effect",
    "Estimate",
    "Executed",
    "Finding",
    "Flame",
    "Forecast",
    "Gap",
    "Inspection",
    "KernelDiff",
    "KernelFault",
    "KernelInfo",
    "KernelOutcome",
    "LaunchCounts",
    "LineChange",
    "LineCounters",
    "LineDelta",
    "LineWork",
    "Metrics",
    "Module",
    "Outputs",
    "Profile",
    "Profiles",
    "PtxscopeError",
    "Rewrite",
    "Roofline",
    "Row",
    "Specialisation",
    "Speed",
    "Sweep",
    "Timing",
    "Traffic",
    "TrafficDiff",
    "VariantSweep",
    "Verification",
    "Witness",
    "Work",
    "diff",
    "execute",
    "inspect",
    "parse_ptx",
    "sweep",
    "sweep_variants",
    "verify",
]

_HOMES = {
    "PtxscopeError": "errors",
    "Module": "ptx.model",
    "parse_ptx": "ptx.parser",
    "diff": "gate.diff",
    "inspect": "review.inspect",
    **dict.fromkeys(("execute", "KernelFault", "KernelOutcome"), "review.execute"),
    "verify": "review.verification.verify",
    "sweep": "sweeps.sweep",
    "sweep_variants": "sweeps.variants.sweep",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `ptxscope --help` answers at once.
    if name not in __all__:
        raise AttributeError(f"module 'ptxscope' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ptxscope.{_HOMES.get(name, 'results')}"), name)
