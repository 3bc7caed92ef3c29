"""Counts that ptxas's own changes to the code could spoil, and the waits for asynchronous work."""

import pytest

import ptxscope
from ptxscope.toolchain.ptxas import warnings_in
from tests.support import write_pair

WARPS, TRIPS = 2, 100
LAUNCH = f"""
grid = "blocks"
block = "threads"
args = [{{ dtype = "float32", shape = [4194304], fill = "normal" }}, {{ dtype = "int32", value = {TRIPS} }}]
check = [{{ blocks = 1, threads = 128 }}]
"""
COUNTED = r"""
#include <mma.h>
using namespace nvcuda::wmma;
#define KERNEL(name) extern "C" __global__ void name(float* x, int trips)
KERNEL(divides) { x[threadIdx.x + 64] = x[threadIdx.x] / 3.0f; }
KERNEL(takes_roots) { x[threadIdx.x + 64] = sqrtf(fabsf(x[threadIdx.x])); }
KERNEL(leaves_a_remainder) { for (int n = 0; n < trips; ++n) x[64 * n + threadIdx.x] += 1; }
KERNEL(switches) {
  asm volatile("{ T: .branchtargets A, B, C, D, E, F;\n brx.idx %0, T;\n"
               "A: st.global.f32 [%2], %1;\n ret;\n B: st.global.f32 [%2 + 4], %1;\n ret;\n"
               "C: st.global.f32 [%2 + 8], %1;\n ret;\n D: st.global.f32 [%2 + 12], %1;\n ret;\n"
               "E: st.global.f32 [%2 + 256], %1;\n ret;\n F: st.global.f32 [%2 + 20], %1;\n }"
               :: "r"(trips % 6), "f"(x[threadIdx.x]), "l"(x + threadIdx.x));
}
KERNEL(multiplies_integers) {
  int a = __float_as_int(x[threadIdx.x]), s[2] = {};
  for (int n = 0; n < trips; ++n)
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%2}, {%0, %1};" : "+r"(s[0]), "+r"(s[1]) : "r"(a));
  x[threadIdx.x + 64] = s[0] + s[1];
}
template <int PITCH> __device__ void product(float* x) {
  __shared__ __align__(32) half tile[16 * PITCH];
  for (int n = threadIdx.x; n < 16 * PITCH; n += 64) tile[n] = 1;
  __syncthreads();
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0), load_matrix_sync(a, tile, PITCH), load_matrix_sync(b, tile, PITCH);
  mma_sync(c, a, b, c);
  store_matrix_sync(x + threadIdx.x / 32 * 256, c, 16, mem_row_major);
}
KERNEL(padded_tiles) { product<40>(x); }
KERNEL(plain_tiles) { product<64>(x); }
"""
SUMS = ", ".join(f"%{n}" for n in range(8))
EDITED = rf"""
#include <cuda_pipeline.h>
#include <cstdio>
extern "C" __global__ void copies(float* x, int trips) {{
  __shared__ float ring[4][128];
  float sum = 0, *own = x + blockIdx.x * 16384 + threadIdx.x;
#pragma unroll 1
  for (int n = 0; n < trips; ++n) {{
#if «1¦0»
    __pipeline_memcpy_async(&ring[n % 4][threadIdx.x], own + n * 128, 4), __pipeline_commit();
    __pipeline_wait_prior(3);
#else
    ring[n % 4][threadIdx.x] = own[n * 128];
#endif
    if (n >= 3) sum += ring[(n + 1) % 4][threadIdx.x];
  }}
  *own = sum;
}}
extern "C" __global__ void products(float* x, int trips) {{
  __shared__ __align__(128) unsigned tile[512];
  for (int n = threadIdx.x; n < 512; n += 128) tile[n] = 0;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  «¦if (trips < 0) printf("no trips");»
  unsigned long long at = __cvta_generic_to_shared(tile) >> 4 & 0x3FFF | 8ull << 16 | 16ull << 32;
  float d[8] = {{}};
  for (int n = 0; n < trips; ++n) {{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < 8; ++k)
      asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {{{SUMS}}}, %8, %8, 1, 1, 1, 0, 0;"
                   : {", ".join(f'"+f"(d[{n}])' for n in range(8))} : "l"(at));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  }}
  for (int n = 0; n < 8; ++n) x[blockIdx.x * 1024 + n * 128 + threadIdx.x] = d[n];
}}
// The same loads, by all the warps and then by one.
extern "C" __global__ void one_warp(float* x, int trips) {{
  float sum = 0, *own = x + blockIdx.x * 16384;
  if («true¦threadIdx.x < 32»)
#pragma unroll 1
    for (int n = threadIdx.x; n < 128 * trips; n += «128¦32») sum += own[n];
  own[16000 + threadIdx.x] = sum;
}}
"""


def launch_of(text, shape):
    names = [each.partition(")")[0] for each in text.split("\nKERNEL(")[1:]]
    names = names or [each.partition("(")[0] for each in text.split("__global__ void ")[1:]]
    return f"{LAUNCH}time = [{shape}]\n" + "".join(f'[[kernels]]\nkernel = "{n}"\n' for n in names)


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    launch = launch_of(COUNTED, f"{{ blocks = 1, threads = {32 * WARPS} }}")
    source, _ = write_pair(tmp_path_factory.mktemp("counted"), COUNTED, launch)
    return {each.name: each.traffic for each in ptxscope.inspect(source, arch="sm_80").kernels}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    launch = launch_of(EDITED, "{ blocks = 132, threads = 128 }")
    return write_pair(tmp_path_factory.mktemp("edited"), EDITED, launch)


@pytest.fixture(scope="module")
def edited(files):
    return {each.name: each for each in ptxscope.diff(*files, arch="sm_90a", search=0).kernels}


@pytest.mark.parametrize(
    ("name", "requests"),
    [("divides", 1), ("takes_roots", 1), ("leaves_a_remainder", TRIPS), ("switches", 1)],
)
def test_every_access_is_counted_once(counted, name, requests):
    own = counted[name].counters
    assert own.global_load_sectors == own.global_store_sectors == 4 * WARPS * requests


def test_an_unrolled_loop_of_products_runs_each_once(counted):
    (line,) = (
        each for each in counted["multiplies_integers"].lines if "mma" in (each.source or "")
    )
    assert 1 <= line.counters.warp_instructions / (WARPS * TRIPS) <= 2.5  # ptxas pads with NOPs


def test_a_fragment_takes_a_wavefront_for_each_tile_and_conflict(counted):
    found = [counted[n].counters.shared_load_wavefronts for n in ("padded_tiles", "plain_tiles")]
    assert found == [WARPS * 2 * 4, WARPS * 2 * 4 * 8]


def test_no_line_has_more_lanes_than_a_warp(counted):
    lines = (line for each in counted.values() for line in each.lines)
    assert all(line.counters.totals.get("active_lanes", 0) <= 32 for line in lines)


@pytest.mark.parametrize(
    ("name", "rule", "words"),
    [
        ("copies", "lost-pipelining", "no longer asynchronous"),
        ("products", "compiler-warning", "one by one"),
        ("one_warp", None, "waiting"),
    ],
)
def test_more_waiting_is_slower_and_says_why(edited, name, rule, words):
    (estimate,) = edited[name].estimates
    assert (estimate.verdict, estimate.device) == ("likely_slower", "H100 SXM5")
    assert words in estimate.reason
    found = {each.rule for each in edited[name].findings} & {"lost-pipelining", "compiler-warning"}
    assert found == {rule} - {None}


def test_products_are_counted_wherever_ptxas_puts_them(edited):
    (estimate,) = edited["products"].estimates
    assert estimate.old.parts_us["tensor cores"] == estimate.new.parts_us["tensor cores"] > 0


def test_a_warning_that_both_sides_have_is_no_regression(files):
    again = files[1].with_name("again.cu")
    again.write_text(files[1].read_text().replace("no trips", "none"))
    (kernel,) = ptxscope.diff(
        files[1], again, kernel="products", arch="sm_90a", static=True
    ).kernels
    assert not kernel.findings
    (kernel,) = ptxscope.inspect(again, kernel="products", arch="sm_90a", static=True).kernels
    assert any("serialized" in each.message for each in kernel.findings)


def test_warnings_are_told_from_what_else_ptxas_prints():
    log = """ptxas-blackwell info    : Compiling entry function 'k' for 'sm_90a'
ptxas-blackwell info    : (C7511) Potential Performance Loss: serialized
ptxas warning : Value of minnctapersm is out of range
ptxas in.ptx, line 7; warning : Instruction is deprecated
"""
    found = [each.split()[-1] for each in warnings_in(log)]
    assert found == ["serialized", "range", "deprecated"]
