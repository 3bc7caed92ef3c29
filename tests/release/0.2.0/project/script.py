"""A user's script for release 0.2.0. It uses each function, option and result that was new."""

import sys
from pathlib import Path

import numpy as np

import ptxscope

scratch = Path(sys.argv[1])
result = ptxscope.diff(
    "pairs/blend/correct.cu",
    "pairs/blend/buggy.cu",
    arch="sm_80",
    cpu=True,
    timing=False,
    search=5,
    estimate=True,
    profiles=("profile.csv", "profile.csv"),
    device="laptop.yaml",
    run=None,
    run_timeout=60,
    max_recorded=16,
)
(kernel,) = result.kernels
assert not result.errors and not result.unlaunched
(edit,) = kernel.edits
assert isinstance(edit, ptxscope.Edit) and isinstance(edit.effects[0], ptxscope.Effect)
assert (edit.state, edit.line) == ("changed", 3) and "x[i]" in edit.old_source
assert kernel.rewrite is None and not kernel.untraced
outputs = kernel.outputs
assert (outputs.verdict, outputs.right, outputs.witness.buffer) == ("differ", "old", "y")
assert "expected" in outputs.reference and not outputs.stricter
assert isinstance(kernel.traffic, ptxscope.TrafficDiff) and kernel.traffic.lines
old, new = kernel.traffic.old.counters, kernel.traffic.new.counters
assert isinstance(old, ptxscope.Counters) and new.global_load_sectors > old.global_load_sectors
(estimate,) = kernel.estimates
assert isinstance(estimate, ptxscope.Estimate) and min(estimate.old_us, estimate.new_us) > 0
assert isinstance(kernel.profiles, ptxscope.Profiles) and kernel.profiles.new.time_us == 1234.5

source = """__constant__ float gain;
__global__ void k(const float* x, float* y) { y[threadIdx.x] = gain * x[threadIdx.x]; }"""
x, y = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
how = {"globals": {"gain": np.float32([2])}, "shared_bytes": 0, "blocks": [0], "max_steps": 1e6}
done = ptxscope.execute(source, None, 1, 8, [x, y], **how)
assert isinstance(done, ptxscope.KernelOutcome) and (y == 2 * x).all()
assert not done.faults and done.counts.instructions and done.printed == "" and not done.notes
fault = ptxscope.execute(source, "k", grid=1, block=9, args=[x, y], **how).faults[0]
assert isinstance(fault, ptxscope.KernelFault) and "out of bounds" in fault.message
assert (fault.kind, fault.thread, fault.block, fault.line) == (
    "out-of-bounds",
    (8, 0, 0),
    (0, 0, 0),
    2,
)

tuned = ptxscope.sweep_variants(
    "tuning/scale.cu", "tuning/variants.csv", out=scratch / "out", sample=1, scheduler=None, jobs=1
)
assert isinstance(tuned, ptxscope.VariantSweep) and not tuned.errors
assert (tuned.device, tuned.listed, tuned.failed_when_tuned, tuned.computed) == ("A10", 3, 1, 1)
