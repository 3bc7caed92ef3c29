"""The kind of launch that a kernel's code needs, read from its PTX, or else from its SASS."""

import math
import re

from ptxscope.gpu.messages import Loadable
from ptxscope.inputs import handles
from ptxscope.inputs.build import Kernel
from ptxscope.launch.plan import Plan
from ptxscope.launch.target import HandleKind
from ptxscope.ptx.model import leaves

# Only a cooperative launch puts the address of the grid's barrier in these two registers.
_GRID_WORKSPACE = {"%envreg1", "%envreg2"}
# Their places in constant bank 0, from each compute capability on.
_GRID_WORKSPACE_OFFSETS = {70: (0x8C, 0x90), 90: (0x44, 0x48), 100: (0x254, 0x258)}
_BANK_0_OFFSET = re.compile(r"c\[0x0\]\[(?:U?R\w+\+)?(0x[0-9a-f]+)\]")
_CLUSTER_REGISTERS = ("%cluster", "%ncluster")  # %clusterid, %cluster_ctarank and their kin
_CLUSTER_OPCODES = ("barrier.cluster", "mapa", "getctarank")
_OBJECT_OPCODES: dict[HandleKind, tuple[str, ...]] = {
    "texture": ("TEX", "TLD", "TLD4", "TXD"),
    "surface": ("SULD", "SUST", "SURED"),
    "tensor_map": ("UTMALDG", "UTMASTG", "UTMAREDG", "UTMAPF"),
}
_NO_CLUSTER_SIZE = (
    "the kernel works in clusters whose size is set at launch; "
    "give it in the launch file, as in `cluster = [2]`, or [1] for none"
)


def loadable(kernel: Kernel, plan: Plan) -> Loadable:
    compiled_in = kernel.machine.attributes.get("reqnctapercluster", ())
    cluster = plan.cluster
    if not cluster and math.prod(compiled_in) > 1:
        x, y, z = compiled_in
        cluster = (x, y, z)
    cooperative = plan.cooperative or syncs_grid(kernel)
    emulated = _emulated_objects(kernel, plan)
    obstacle = _NO_CLUSTER_SIZE if not plan.cluster and takes_cluster_size(kernel) else emulated
    return Loadable(kernel.build.cubin.data, plan, cluster, cooperative, obstacle)


def objects_used(kernel: Kernel) -> set[HandleKind]:
    if kernel.function:
        return handles.kinds_used(kernel.ptx)
    names = {each.opcode.partition(".")[0] for each in kernel.sass}
    return {kind for kind, own in _OBJECT_OPCODES.items() if names.intersection(own)}


def _emulated_objects(kernel: Kernel, plan: Plan) -> str | None:
    """Why a GPU could not read what the launch gives. It can be given only a file's tensor maps."""
    used = objects_used(kernel)
    if used & {"texture", "surface"}:
        return "ptxscope makes textures and surfaces only on the CPU; time it in its own program"
    variant = kernel.build.triton
    makes_its_own = variant and variant.scratch_bytes and "nvTmaDesc" not in variant.types
    if used and not (plan.tensor_maps or makes_its_own):
        return "its tensor maps are the emulator's; give each a `tensor_map` in a launch file"
    return None


def syncs_grid(kernel: Kernel) -> bool:
    """Whether it can call `grid.sync()`, which traps unless the launch is cooperative."""
    if kernel.function:
        return bool(_ptx_names(kernel) & _GRID_WORKSPACE)
    capability = kernel.build.cubin.capability
    since = max(each for each in _GRID_WORKSPACE_OFFSETS if each <= capability)
    read = {int(at, 16) for each in kernel.sass for at in _BANK_0_OFFSET.findall(each.operands)}
    return bool(read.intersection(_GRID_WORKSPACE_OFFSETS[since]))


def takes_cluster_size(kernel: Kernel) -> bool:
    """Whether it works in clusters, and leaves their size to the launch."""
    attributes = kernel.machine.attributes
    if "reqnctapercluster" in attributes or kernel.build.cubin.capability < 90:
        return False
    if "explicitcluster" in attributes:
        return True
    if not kernel.function:
        return any(each.opcode.startswith("UCGABAR") for each in kernel.sass)
    return any(name.startswith(_CLUSTER_REGISTERS) for name in _ptx_names(kernel)) or any(
        each.opcode.startswith(_CLUSTER_OPCODES) or ".multicast::cluster" in each.opcode
        for each in kernel.ptx
    )


def _ptx_names(kernel: Kernel) -> set[str]:
    operands = (operand for each in kernel.ptx for operand in each.operands)
    return {leaf for operand in operands for leaf in leaves(operand) if isinstance(leaf, str)}
