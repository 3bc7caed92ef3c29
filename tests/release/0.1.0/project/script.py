"""A user's script for release 0.1.0. It passes every option, and reads every kind of result."""

import sys
from pathlib import Path

import ptxscope

scratch, nvcc = Path(sys.argv[1]), sys.argv[2]
old, new = "pairs/filter/correct.cu", Path("pairs/filter/buggy.cu")
labels = []
result = ptxscope.diff(
    old,
    new,
    arch="sm_80",
    kernel=["filt*"],
    launch="pairs/filter/launch.toml",
    block=64,
    static=False,
    show="ptx,sass",
    detail=True,
    device="laptop.yaml",
    include=[Path("pairs")],
    define="UNUSED=1",
    flags=["-std=c++20"],
    compile_commands=None,
    against=None,
    old_nvcc=nvcc,
    new_nvcc=nvcc,
    old_flags="-DOLD",
    new_flags=["-DNEW"],
    triton_python=sys.executable,
    cache=True,
    jobs=2,
    gpu=0,
    cpu=True,
    guess=False,
    timing=True,
    max_steps=1e8,
    max_memory=256,
    save_witness=scratch / "witness.npz",
    seed=7,
    timeout=300,
    l2="warm",
    margin=2.0,
    max_time=1,
    joint=True,
    progress=lambda done, total, label: labels.append(label),
)
assert isinstance(result, ptxscope.Diff) and result.schema == 1 and labels
(kernel,) = result.kernels
assert isinstance(kernel, ptxscope.KernelDiff) and kernel.has_other_ptx
assert (kernel.name, kernel.arch, kernel.basis) == ("filter", "sm_80", "ptx")
assert isinstance(kernel.new, ptxscope.Metrics) and kernel.new.block_threads == 64
assert kernel.delta["registers"] == kernel.new.registers - kernel.old.registers
change = next(each for each in kernel.changes if each.line == 12)
assert isinstance(change, ptxscope.Change) and change.file == "buggy.cu" and "GAIN" in change.source
(finding,) = kernel.findings
assert isinstance(finding, ptxscope.Finding) and finding.rule == "lost-readonly"
assert isinstance(kernel.flame, ptxscope.Flame) and kernel.flame.children
assert isinstance(kernel.listings["sass"][0], ptxscope.Row)
assert {row.mark for row in kernel.listings["ptx"]} > {"same"}

outputs = kernel.outputs
assert isinstance(outputs, ptxscope.Outputs) and isinstance(outputs.witness, ptxscope.Witness)
assert (outputs.verdict, outputs.launch, outputs.device) == ("differ", "file", "cpu")
assert (outputs.witness.buffer, outputs.witness.seed) == ("y", 7)
assert abs(outputs.witness.old - outputs.witness.new - 4) < 1e-4
assert (scratch / "witness.npz").exists()
work = kernel.executed.old
assert isinstance(kernel.executed, ptxscope.Executed) and isinstance(work, ptxscope.Work)
assert isinstance(work.lines[0], ptxscope.LineWork) and work.bytes_requested == 8 * work.shape["n"]
assert work.totals["executed_instructions"] == sum(each.instructions for each in work.lines)
assert all(isinstance(each, ptxscope.LineDelta) for each in kernel.executed.lines)

(speed,) = kernel.speed
assert isinstance(speed, ptxscope.Speed) and isinstance(speed.old, ptxscope.Timing)
assert (speed.l2, speed.margin_pct, speed.shape) == ("warm", 2.0, {"n": 4096})
roofline = next(each for each in kernel.rooflines if each.device == "My laptop")
assert isinstance(roofline, ptxscope.Roofline) and isinstance(roofline.new, ptxscope.Bound)
assert (roofline.new.bytes, roofline.new.launch_us, roofline.new.limit) == (8 * 4096, 4, "launch")

(scale,) = ptxscope.diff(
    old="pairs/scale/correct.py", new="pairs/scale/buggy.py::scale", static=True, arch=["sm_80"]
).kernels
assert isinstance(scale.specialisations[0], ptxscope.Specialisation)

inspection = ptxscope.inspect(source="kernels.ptx", kernel="assorted")
assert isinstance(inspection, ptxscope.Inspection)
assert isinstance(inspection.kernels[0], ptxscope.KernelInfo)
assert inspection.kernels[0].metrics.ptx_instructions > 20

for computed in (1, 0):
    swept = ptxscope.sweep(
        corpus="pairs", out=scratch / "out", pairs="filter", scheduler=None, static=True, arch=80
    )
    assert isinstance(swept, ptxscope.Sweep) and Path(swept.records[0]).exists()
    assert (swept.pairs, swept.computed, swept.reused) == (1, computed, 1 - computed)

module = ptxscope.parse_ptx(text=Path("kernels.ptx").read_text(), name="kernels.ptx")
assert isinstance(module, ptxscope.Module) and module.symbol("table").size == 16
assorted = module.functions["assorted"]
assert assorted in module.kernels and assorted.parameters[1].name == "texture"
assert str(assorted.instructions[3]) == "mov.u32 %r0, %tid.x;"
try:
    ptxscope.parse_ptx("not PTX")
except ptxscope.PtxscopeError as error:
    assert str(error).startswith("<ptx>:1:1")
else:
    raise AssertionError("it was parsed")
