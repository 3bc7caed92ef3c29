// Each kernel is one case: an edit marked «old¦new», under a comment with the expected result:
//   expect NAME: VERDICT; then, split by ";", each change as "KIND TEXT" and finding as "!RULE".
// With a closing "; ..." further changes are allowed. Every change must lie on an edited line.
#include <cassert>
#include <cstdio>
#include <cuda_fp16.h>
#include <mma.h>
#define I (blockIdx.x * blockDim.x + threadIdx.x)

// expect renamed_locals: identical
__global__ void renamed_locals(float* y) { float «a¦b» = y[I]; y[I] = «a * a¦b * b»; }

// expect new_name: identical
__global__ void «old_name¦new_name»(double* y, int k) { y[I] = y[I] / k - 17.0; }

namespace {
// expect hidden<3>: identical
template <int N> __global__ void hidden(int* y) { y[I] *= N; }
// expect hidden<5>: identical
}
void instantiate(int* y) { hidden<3><<<1, 1>>>(y); hidden<5><<<1, 1>>>(y); }

// expect asserting: identical
__global__ void asserting(int* y, int n) {«¦
  // a comment that moves the assert»
  assert(n > 0);
  y[I] = n;
}

__constant__ float unrelated[«4¦64»] = {«1¦2»};
__constant__ float shifted[4] = {1, 2, 3, 4};
// expect data_offset: identical
__global__ void data_offset(float* y, int k) { y[I] = shifted[k]; }

// expect slope: semantic; constant 0.01 -> 0.1
__global__ void slope(float* y) {
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    float v = y[I * 8 + k];
    y[I * 8 + k] = v > 0 ? v : «0.01f¦0.1f» * v;
  }
}

// expect stored_float: semantic; constant 1 -> 2.5
__global__ void stored_float(float* y) { y[I] = «1.0f¦2.5f»; }

// expect half_constant: semantic; constant 0.5 -> 0.25
__global__ void half_constant(half* y) { y[I] = y[I] * __float2half(«0.5f¦0.25f»); }

#define GAIN «1.5f¦1.75f»
// expect from_macro: semantic; constant 1.5 -> 1.75
__global__ void from_macro(float* y) { y[I] *= GAIN; }

// expect start_value: semantic; constant 3 -> 4
__global__ void start_value(float* y, int n) {
  float sum = «3.0f¦4.0f»;
#pragma unroll 1
  for (int k = 0; k < n; ++k) sum += y[k];
  y[I] = sum;
}

// expect bound: semantic; comparison setp.ge.s32 -> setp.gt.s32
__global__ void bound(float* y, int n) {
  int i = I;
  if (i «<¦<=» n) y[i] = expf(y[i]);
}

// expect operands: semantic; swapped
__global__ void operands(float* y) {
  float a = y[0], b = y[1];
  y[2] = «a - b¦b - a»;
}

// expect parameters: semantic; swapped a, b -> b, a
__global__ void parameters(float* y, float a, float b) { y[I] = y[I] * «a + b¦b + a»; }

// expect wrong_stride: semantic; parameter lda -> ldb
__global__ void wrong_stride(float* y, int lda, int ldb) {
  y[threadIdx.x * lda] = 1;
  y[threadIdx.y * ldb] = 2;
  y[blockIdx.x * «lda¦ldb»] = 3;
}

// expect axis: semantic; operand %tid.x -> %tid.y
__global__ void axis(int* y) { y[0] = threadIdx.«x¦y»; }

// expect operation: semantic; opcode max.f32 -> min.f32
__global__ void operation(float* y) { y[I] = sqrtf(«fmaxf¦fminf»(y[I], y[0])); }

// expect rounding: semantic; modifier rounding
__global__ void rounding(int* y, float x) { y[I] = «__float2int_rn¦__float2int_rz»(x); }

// expect shift: semantic; modifier signedness
__global__ void shift(int* y, int k) { y[I] = «(int)¦(unsigned)»y[I] >> k; }

// expect shuffle: semantic; modifier shuffle mode
__global__ void shuffle(float* y) { y[I] = «__shfl_xor_sync¦__shfl_down_sync»(~0u, y[I], 4); }

__constant__ float weights[4] = {1, 4, «6¦6.5f», 4};
// expect constant_table: semantic; table 6 -> 6.5
__global__ void constant_table(float* y, int k) { y[I] *= weights[k]; }

__device__ short codes[3] = {7, «-9¦-8», 11};
__device__ short* code_pointer = codes;
// expect table_behind_pointer: semantic; table codes; ...
__global__ void table_behind_pointer(int* y, int k) { y[I] = code_pointer[k]; }

__constant__ float alpha, beta;
// expect host_filled: semantic; operand alpha -> beta
__global__ void host_filled(float* y) { y[I] = «alpha¦beta»; }

// expect message: semantic; table 'old %d' -> 'new %d'
__global__ void message(int k) { printf(«"old %d"¦"new %d"», k); }

__device__ __noinline__ float helper(float x) { return x + «2.0f¦3.0f»; }
// expect calls: semantic; constant in helper
__global__ void calls(float* y) { y[I] = helper(y[I]); }

__device__ int first(int x) { return x + «5¦6»; }
__device__ int second(int x) { return x * x; }
__device__ int (*choices[])(int) = {first, second};
// expect through_pointer: semantic; constant 5 -> 6
__global__ void through_pointer(int* y, int (*f)(int)) { y[I] = f(y[I]); }

// expect bounded: codegen; attribute maxntid
__global__ void __launch_bounds__(«256¦128») bounded(float* y) { y[I] = 0; }

// expect tile: semantic; memory 256 shared bytes -> 512 shared bytes
__global__ void tile(float* y, int k) {
  __shared__ float s[«64¦128»];
  s[threadIdx.x] = y[I];
  __syncthreads();
  y[I] = s[k];
}

// expect one_more_parameter: semantic; signature
__global__ void one_more_parameter(«¦int unused, »float* y, float a) { y[I] += a; }

// expect dropped_root: structural; removed sqrt
__global__ void dropped_root(float* y) {
  float v = y[I] * y[0] + 1e-5f;
  v = «sqrtf(v)¦v»;
  y[I] = tanhf(v) * logf(v);
}

// expect extra_work: structural; added abs.f32
__global__ void extra_work(float* y) {
  float v = «y[I]¦fabsf(y[I])»;
  y[I] = tanhf(v) * logf(v);
}

// expect moved_barrier: semantic; order; ...
__global__ void moved_barrier(float* y, int k) {
  __shared__ float s[32];
  «s[threadIdx.x] = k; __syncthreads();¦__syncthreads(); s[threadIdx.x] = k;»
  y[I] = s[k];
}

// expect no_barrier: structural; removed bar.sync; !lost-barrier
__global__ void no_barrier(float* y, int k) {
  __shared__ float s[32];
  s[threadIdx.x] = y[I];
  «__syncthreads();¦»
  y[I] = s[k];
}

// expect shuffle_for_shared: structural; ...
__global__ void shuffle_for_shared(float* y) {
  «__shared__ float s[32]; s[threadIdx.x] = y[I]; __syncthreads();¦»
  y[I] = «s[threadIdx.x ^ 1]¦__shfl_xor_sync(~0u, y[I], 1)»;
}

// expect shuffle_distance: semantic; constant 16 -> 8
__global__ void shuffle_distance(float* y) { y[I] += __shfl_down_sync(~0u, y[I], «16¦8»); }

// expect double_literal: structural; !fp64; ...
__global__ void double_literal(float* y) { y[I] *= «0.1f¦0.1»; }

// expect now_with_sine: structural; ...
__global__ void now_with_sine(float* y) { y[I] = «expf¦sinf»(y[I]); }

// expect not_restricted: semantic; modifier read-only; !lost-readonly
__global__ void not_restricted(const float* «__restrict__¦» x, float* y) { y[I] = x[I]; }

// expect scalarised: structural; !narrower-access; ...
__global__ void scalarised(const float* x, float* y) {
  float4 v = «((const float4*)x)[I]¦make_float4(x[4 * I], x[4 * I + 1], x[4 * I + 2], x[4 * I + 3])»;
  y[I] = v.x + v.y + v.z + v.w;
}

// expect indexed: structural; !local-memory; ...
__global__ void indexed(float* y, int k) {
  float a[40] = {};
  «a[3] += y[k];¦for (int n = 0; n < k; ++n) a[(int)y[n]] += 1;»
  y[I] = a[3];
}

// expect squeezed: codegen; !spills; ...
__global__ void __launch_bounds__(«256¦1024») squeezed(float* y, int n) {
  float a[80];
#pragma unroll
  for (int k = 0; k < 80; ++k) a[k] = y[k * n + I];
#pragma unroll 1
  for (int r = 0; r < n; ++r)
#pragma unroll
  for (int k = 0; k < 80; ++k) a[k] = a[k] * a[(k + 1) % 80] + 1;
#pragma unroll
  for (int k = 0; k < 80; ++k) y[k * n + I] = a[k];
}

// expect crowded: semantic; memory shared bytes; !occupancy
__global__ void crowded(float* y, int k) {
  __shared__ float s[«256¦12000»];
  s[threadIdx.x] = y[I];
  __syncthreads();
  y[I] = s[k];
}

// expect by_hand: structural; !lost-tensor-core; ...
__global__ void by_hand(const half* a, float* c) {
  using namespace nvcuda::wmma;
  «fragment<matrix_a, 16, 16, 16, half, row_major> x; fragment<matrix_b, 16, 16, 16, half, row_major> w; fragment<accumulator, 16, 16, 16, float> z; load_matrix_sync(x, a, 16); load_matrix_sync(w, a, 16); fill_fragment(z, 0); mma_sync(z, x, w, z); store_matrix_sync(c, z, 16, mem_row_major);¦c[I] = __half2float(a[I]);»
}

// expect gone: removed
// expect fresh: added
«__global__ void gone(long long* y) { atomicMax(y, y[I] % 7); }¦__global__ void fresh(float* y, float* z) { z[I] = cbrtf(y[I]); }»
