// One source for nvcc and for g++. For g++, the intrinsics are written out from their documentation.
typedef unsigned long long u64;
typedef long long i64;
#ifdef __CUDACC__
#define SHARED __device__
SHARED unsigned narrow(float x) { unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
#else
#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#define SHARED static
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
#define ROUNDED(type, name, mode, parameters, value) \
  static type name parameters { fesetround(mode); volatile type r = value; fesetround(FE_TONEAREST); return r; }
ROUNDED(float, __fadd_rz, FE_TOWARDZERO, (float a, float b), a + b)
ROUNDED(float, __fadd_rd, FE_DOWNWARD, (float a, float b), a + b)
ROUNDED(float, __fmul_ru, FE_UPWARD, (float a, float b), a * b)
ROUNDED(float, __fdiv_rd, FE_DOWNWARD, (float a, float b), a / b)
ROUNDED(float, __fsqrt_ru, FE_UPWARD, (float a), sqrtf(a))
ROUNDED(float, __fmaf_rz, FE_TOWARDZERO, (float a, float b, float c), fmaf(a, b, c))
ROUNDED(float, __fmaf_ru, FE_UPWARD, (float a, float b, float c), fmaf(a, b, c))
ROUNDED(float, __double2float_rd, FE_DOWNWARD, (double a), a)
ROUNDED(float, __ll2float_ru, FE_UPWARD, (i64 a), a)
ROUNDED(double, __dadd_ru, FE_UPWARD, (double a, double b), a + b)
ROUNDED(double, __dmul_rz, FE_TOWARDZERO, (double a, double b), a * b)
ROUNDED(double, __ddiv_ru, FE_UPWARD, (double a, double b), a / b)
ROUNDED(double, __fma_rd, FE_DOWNWARD, (double a, double b, double c), fma(a, b, c))
// glibc's own return NaN for a signalling NaN, where CUDA's return the other operand.
#define fminf lesser
#define fmin lesser
#define fmaxf greater
#define fmax greater
template <class T> T lesser(T a, T b) { return a < b ? a : b; }
template <class T> T greater(T a, T b) { return a > b ? a : b; }
static float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
static unsigned narrow(float x) { _Float16 h = x; unsigned short r; memcpy(&r, &h, 2); return r; }
static unsigned __umulhi(unsigned a, unsigned b) { return (u64)a * b >> 32; }
static int __mulhi(int a, int b) { return (i64)a * b >> 32; }
static u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
static i64 __mul64hi(i64 a, i64 b) { return (__int128)a * b >> 64; }
static unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
static unsigned __usad(unsigned a, unsigned b, unsigned c) { return max(a, b) - min(a, b) + c; }
static int __popc(unsigned a) { return __builtin_popcount(a); }
static int __popcll(u64 a) { return __builtin_popcountll(a); }
static int __clz(int a) { return a ? __builtin_clz(a) : 32; }
static int __clzll(i64 a) { return a ? __builtin_clzll(a) : 64; }
static int __ffs(int a) { return __builtin_ffs(a); }
static unsigned __funnelshift_l(unsigned lo, unsigned hi, unsigned n) { return ((u64)hi << 32 | lo) << (n & 31) >> 32; }
static unsigned __brev(unsigned a) { unsigned r = 0; for (int n = 0; n < 32; ++n) r |= (a >> n & 1) << (31 - n); return r; }
static unsigned __dp4a(unsigned a, unsigned b, unsigned c) { for (int n = 0; n < 32; n += 8) c += (a >> n & 255) * (b >> n & 255); return c; }
static unsigned __byte_perm(unsigned a, unsigned b, unsigned s) {
  unsigned r = 0;
  for (int n = 0; n < 4; ++n) r |= (((u64)b << 32 | a) >> 8 * (s >> 4 * n & 7) & 255) << 8 * n;
  return r;
}
#endif

SHARED unsigned half_bits(float x) { return x != x ? 1 : narrow(x); }
SHARED u64 high_sum(u64 a, u64 b, u64 c, u64 d) { return (((unsigned __int128)a << 64 | b) + (unsigned __int128)c * d) >> 64; }
template <class T> SHARED T from_bits(u64 word) { T value; memcpy(&value, &word, sizeof value); return value; }
// A NaN's payload is not specified.
template <class T> SHARED u64 to_bits(T value) { u64 word = 0; memcpy(&word, &value, sizeof value); return value != value ? 1 : word; }

SHARED void body(const u64* in, u64* out, int t) {
BODY
}

#ifdef __CUDACC__
__global__ void evaluate(const u64* in, u64* out) { body(in, out, blockIdx.x * blockDim.x + threadIdx.x); }
#else
extern "C" void native(const u64* in, u64* out, int threads) { for (int t = 0; t < threads; ++t) body(in, out, t); }
#endif
