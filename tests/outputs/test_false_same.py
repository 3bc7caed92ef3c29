"""Wrong results that hide from a careless run. None of them may be `same` without a word."""

import pytest

import ptxscope
from tests.support import write_pair

SOURCE = """
#define I threadIdx.x
__global__ void masked(float* x, float* y) { y[I] = I > 20 ? -1e9f : x[I] * «1.5f¦2.5f»; }
__global__ void zeros_by_a_mask(float* x, float* y) { y[I] = I > 20 ? -1e9f : «0¦I»; }
__global__ void biased(float* x, float* y) { y[I] = x[I] * «1.5f¦1.50001f»; }
__global__ void mixed(float* x, float* y) { y[I] = x[I] * (I % 8 ? 1e6f : «1e-3f¦2e-3f»); }
__global__ void in_place(float* x, float* y) { if (I == 0) x[0] *= «1e-5f¦2e-5f»; }
__global__ void integers(float* x, void* y) { ((int*)y)[I] = -«2¦3» - I; }
__global__ void indices(float* x, int* y) { y[I] = «1000¦1001» + I; }

__global__ void nan_beside(float* x, float* y) { y[I] = logf(-«2¦3» - fabsf(x[I])); x[I] = 1; }
__global__ void nan_in_place(float* x, float* y) { if (I < 9) x[I] = logf(-«2¦3» - fabsf(x[I])); }
__global__ void mostly_nan(float* x, float* y) { y[I] = logf((float)I - 60.5f) + (I > 60 ? 0 : «1¦2»); }
__constant__ float taps[4];
__global__ void unfilled_constant(float* x, float* y) { y[I] = x[I] * taps[«0¦1»]; }
__device__ float weights[4];
__global__ void unfilled_device(float* x, float* y) { y[I] = x[I] * weights[«0¦1»]; }
__device__ float state[8];
__global__ void past_the_fill(float* x, float* y) { y[I] = state[0]; state[7] = «1¦2»; }
__device__ float pool[4];
__device__ float* cursor = pool;
__global__ void moved_pointer(float* x, float* y) { y[I] = 1; if (I == 0) cursor += «1¦2»; }

__device__ float fast_tanh(float v) { asm("tanh.approx.f32 %0, %0;" : "+f"(v)); return v; }
__global__ void rough_tanh(float* x, float* y) { y[I] = «tanhf¦fast_tanh»(x[I]); }
__global__ void rough_sine(float* x, float* y) { y[I] = «sinf¦__sinf»(1e4f * x[I]); }
__global__ void fine_sine(float* x, float* y) { y[I] = «sinf¦__sinf»(x[I]); }

__global__ void block_atomic(float* x, float* y) { «atomicAdd¦atomicAdd_block»(x, 1.0f); }
__global__ void own_block_atomic(float* x, float* y) { «atomicAdd¦atomicAdd_block»(x + blockIdx.x, 1.0f); }
__device__ unsigned ticket;
__global__ void block_fence(float* x, float* y) {
  if (I) return;
  x[blockIdx.x] = 2;
  «__threadfence¦__threadfence_block»();
  if (atomicAdd(&ticket, 1) == gridDim.x - 1) y[0] = x[0] + x[1];
}
__device__ volatile int ready;
__global__ void unfenced_flag(float* x, float* y) {
  if (I) return;
  if (blockIdx.x == 0) { x[0] = 2; «__threadfence();¦» ready = 1; return; }
  while (!ready) {}
  __threadfence();
  y[0] = x[0];
}
__global__ void stale_cache(float* x, float* y) {
  x[I] += 1;
  __syncthreads();
  y[I] = «*¦__ldg»(x + 63 - I);
}
__global__ void unreached(float* x, float* y) {
  if (blockIdx.x > 5)
    x[I] = «expf¦sqrtf»(x[I]);
  y[I] = x[I];
}
"""
# A kernel, what its launch adds, and the verdict with words from its reason.
CASES = {
    "masked": ("", "differ"),
    "zeros_by_a_mask": ("", "differ"),
    "biased": ("", "differ another function"),
    "mixed": ("", "differ"),
    "in_place": ("", "differ"),
    "integers": ("", "differ"),
    "indices": ("rtol = 1e-2", "differ"),
    "nan_beside": ("", "not_run only NaN to `y`"),
    "nan_in_place": ("", "not_run only NaN to `x`"),
    "mostly_nan": ("", "same 61 of 64 values in `y` are NaN"),
    "unfilled_constant": ("", "not_run nothing fills `taps`"),
    "unfilled_device": ("", "not_run nothing fills `weights`"),
    "past_the_fill": ('globals.state = { dtype = "float32", shape = [2] }', "differ"),
    "moved_pointer": ("", "not_run `cursor` is written"),
    "rough_tanh": ("", "not_run tanh.approx"),
    "rough_sine": ("", "not_run sin.approx"),
    "fine_sine": ("", "same off by at most"),
    "block_atomic": ("grid = 2", "fault a block's own atomic"),
    "own_block_atomic": ("grid = 2", "same bit for bit"),
    "block_fence": ("grid = 2", "fault race on `x`"),
    "unfenced_flag": ("grid = 2", "fault race on `x`"),
    "stale_cache": ("", "fault read-only cache"),
    "unreached": ("", "not_run never ran"),
}
ENTRY = """[[kernels]]
kernel = "{name}"
args = [
  {{ name = "x", dtype = "float32", shape = [64] }},
  {{ name = "y", dtype = "{dtype}", shape = [64], output = true }},
]
{more}
"""


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    launch = "grid = 1\nblock = 64\n" + "".join(
        ENTRY.format(name=name, more=more, dtype="int32" if name == "indices" else "float32")
        for name, (more, _) in CASES.items()
    )
    paths = write_pair(tmp_path_factory.mktemp("same"), SOURCE, launch)
    result = ptxscope.diff(*paths, arch="sm_80", cpu=True, estimate=False)
    return {kernel.name: kernel.outputs for kernel in result.kernels}


@pytest.mark.parametrize("name", CASES)
def test_case(outputs, name):
    verdict, _, words = CASES[name][1].partition(" ")
    assert outputs[name].verdict == verdict, outputs[name]
    assert words in (outputs[name].reason or "")
    assert outputs[name].side in (None, "new")
