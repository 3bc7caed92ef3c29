"""Each kind of tensor-core product is counted, and has a time."""

import pytest

import ptxscope
from ptxscope.hardware import descriptions
from tests.support import write_pair

WARPS, TRIPS = 8 * 4096, 64
SUMS = "{%0, %1, %2, %3}"
# The form, its sums, its other operands, and the products that one instruction makes.
FORMS = {
    "f64": ("sync.aligned.m8n8k4.row.col.f64.f64.f64.f64", "{%4, %5}", "{%6}, {%6}, {%4, %5}", 256),
    "int8": ("sync.aligned.m16n8k16.row.col.s32.s8.s8.s32", SUMS, f"{{%7, %7}}, {{%7}}, {SUMS}", 2048),
    "int4": ("sync.aligned.m16n8k32.row.col.s32.s4.s4.s32", SUMS, f"{{%7, %7}}, {{%7}}, {SUMS}", 4096),
    "int1": ("sync.aligned.m16n8k128.row.col.s32.b1.b1.s32.and.popc", SUMS, f"{{%7, %7}}, {{%7}}, {SUMS}", 16384),
    "f16": ("sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16", "{%0, %1}", "{%7, %7}, {%7, %7}, {%0, %1}, %8, 0", 1024),
}  # fmt: skip
KERNEL = """
__global__ void {}(int* x, int trips) {{
  int a = x[threadIdx.x], s[4] = {{}};
  double d[2] = {{}};
#pragma unroll 1
  for (int n = 0; n < «trips¦2 * trips»; ++n)
    asm volatile("mma.{} {}, {};" : "+r"(s[0]), "+r"(s[1]), "+r"(s[2]), "+r"(s[3]), "+d"(d[0]), "+d"(d[1])
                 : "d"(1.0), "r"(a), "r"(0x44444444));
  if (s[0] + s[1] + s[2] + s[3] == 1 || d[0] + d[1] == 1) x[0] = 0;
}}
"""
LAUNCH = f"""
grid = "blocks"
block = 256
args = [{{ dtype = "int32", shape = [256], fill = "zeros" }}, {{ dtype = "int32", value = {TRIPS} }}]
check = [{{ blocks = 1 }}]
time = [{{ blocks = {WARPS // 8} }}]
""" + "".join(f'[[kernels]]\nkernel = "of_{kind}"\n' for kind in FORMS)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    text = "".join(KERNEL.format(f"of_{x}", *form[:3]) for x, form in FORMS.items())
    files = write_pair(tmp_path_factory.mktemp("products"), text, LAUNCH)
    return {each.name: each for each in ptxscope.diff(*files, arch="sm_80", search=0).kernels}


@pytest.mark.parametrize("kind", FORMS)
def test_the_tensor_cores_are_busy_for_as_long_as_their_peak_says(kernels, kind):
    (estimate,) = kernels[f"of_{kind}"].estimates
    flops = 2 * FORMS[kind][-1] * TRIPS * WARPS
    least_us = flops / descriptions.find("a100").teraflops(f"tensor_{kind}") / 1e6
    busy = [each.parts_us["tensor cores"] for each in (estimate.old, estimate.new)]
    assert busy == pytest.approx([least_us, 2 * least_us], rel=0.05)
