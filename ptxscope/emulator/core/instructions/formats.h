// The narrow floating-point formats. Those used most have no branches, so that loops vectorise.
#pragma once

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>
#include <type_traits>

#include "execution/lanes.h"

namespace ptxscope {

constexpr u32 kSign = 0x80000000;
constexpr u32 kInfinity = 0x7f800000;
constexpr u32 kHalfNan = 0x7fff;

// Of the host's own arithmetic, which has all but `rna`.
inline void set_rounding(Rounding mode) {
#if defined(__AVX2__)
  // The C library sets the x87 unit too, which takes far longer than the operation.
  constexpr std::array<u32, 4> kModes{_MM_ROUND_NEAREST, _MM_ROUND_TOWARD_ZERO, _MM_ROUND_DOWN,
                                      _MM_ROUND_UP};
  _mm_setcsr(_MM_MASK_MASK | kModes[u32(mode) % kModes.size()]);
#else
  constexpr std::array<int, 4> kModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[u32(mode) % kModes.size()]);
#endif
}

template <class F>
using BitsOf = std::conditional_t<sizeof(F) == sizeof(u32), u32, u64>;

// By masks, since g++ makes branches of several conditions in a row.
template <class F>
F pick(bool condition, F a, F b) {
  const auto mask = -BitsOf<F>(condition);
  return bit_cast<F>((bit_cast<BitsOf<F>>(a) & mask) | (bit_cast<BitsOf<F>>(b) & ~mask));
}

// The greatest power of two that is not above a normal value's size.
template <class F>
F binade_of(F value) {
  constexpr F kExponentBits = std::numeric_limits<F>::infinity();
  return bit_cast<F>(bit_cast<BitsOf<F>>(value) & bit_cast<BitsOf<F>>(kExponentBits));
}

inline double two_to(int exponent) { return bit_cast<double>(u64(1023 + s64{exponent}) << 52); }

inline float flush(float value) {
  const u32 bits = bit_cast<u32>(value);
  return bit_cast<float>((bits & kInfinity) == 0 ? bits & kSign : bits);
}

// A NaN gives way to a number, and -0 is less than +0.
template <class F, class U, bool kIsMin>
F extreme(F a, F b) {
  const U zeros = kIsMin ? bit_cast<U>(a) | bit_cast<U>(b) : bit_cast<U>(a) & bit_cast<U>(b);
  const F picked = (kIsMin ? a < b : a > b) || b != b ? a : b;
  return a == b ? bit_cast<F>(zeros) : picked;
}

inline float from_bf16(u32 half) { return bit_cast<float>(half << 16); }

inline float from_f16(u32 half) {
  const u32 rest = (half & 0x7fff) << 13;
  const u32 normal = rest + (112U << 23);  // the difference of the two biases
  const u32 subnormal = bit_cast<u32>(float(s32(half & 0x3ff)) * 0x1p-24F);
  const u32 finite = (half & 0x7c00) == 0 ? subnormal : normal;
  return bit_cast<float>((half << 16 & kSign) |
                         ((half & 0x7c00) == 0x7c00 ? rest | kInfinity : finite));
}

inline u32 to_bf16(float value) {
  const u32 bits = bit_cast<u32>(value);
  return (bits & ~kSign) > kInfinity ? kHalfNan : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline u32 to_f16(float value) {
  const u32 bits = bit_cast<u32>(value);
  const u32 size = bits & ~kSign;
  // The last place of a half is that of a subnormal f16, so this sum does the rounding.
  const u32 subnormal = bit_cast<u32>(bit_cast<float>(size) + 0.5F) - bit_cast<u32>(0.5F);
  const u32 normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const u32 rounded = size < bit_cast<u32>(0x1p-14F) ? subnormal : std::min(normal, 0x7c00U);
  return size > kInfinity ? kHalfNan : (bits >> 16 & 0x8000) | rounded;
}

// Scaled by 2^-8, an e4m3 number has the exponent field and leading bits of an f16.
inline float from_e4m3(u32 byte) {
  const float value = from_f16((byte & 0x80) << 8 | (byte & 0x7f) << 7) * 0x1p8F;
  return (byte & 0x7f) == 0x7f ? NAN : value;
}

// The value must be one that the format holds.
inline u32 to_e4m3(float value) {
  const u32 half = to_f16(value * 0x1p-8F);
  return (half >> 8 & 0x80) | (half >> 7 & 0x7f);
}

// A format with no infinity or NaN. Moved into an f16's fields, it is off by a power of two.
template <u32 kExponent, u32 kFraction>
inline float from_finite(u32 code) {
  constexpr u32 kSize = kExponent + kFraction;
  const u32 half = (code >> kSize & 1) << 15 | code % (1U << kSize) << (10 - kFraction);
  return from_f16(half) * float(1U << (16 - (1U << (kExponent - 1))));
}

inline float from_ue8m0(u32 code) {
  const u32 exponent = code & 0xff;
  return exponent == 0xff ? NAN : std::max(bit_cast<float>(exponent << 23), 0x1p-127F);
}

// a * b + c, with its last bit set if inexact, so that rounding it to a half is still right.
inline float fma_to_odd(float a, float b, float c) {
  const double product = double(a) * b;
  const double sum = product + c;
  const double part = sum - product;
  const auto near = float(sum);
  const double error = (sum - near) + ((product - (sum - part)) + (c - part));
  const u32 bits = bit_cast<u32>(near);
  const u32 odd = (bits - u32((error < 0) != (sum < 0))) | 1;
  return bit_cast<float>(error < 0 || error > 0 ? odd : bits);
}

// Rounds to a format with this many bits, the hidden one included, and this least normal exponent.
// The result may be past the format's largest number.
inline double round_to(double value, int precision, int least_exponent, u64 mode) {
  const double unit = std::max(binade_of(value), two_to(least_exponent)) * two_to(1 - precision);
  const double units = value / unit;
  constexpr double kUnderHalf = 0x1.fffffffffffffp-2;
  const double away = std::trunc(units + std::copysign(kUnderHalf, units));
  double whole = pick(mode == u64(Rounding::rna), away, std::nearbyint(units));
  whole = pick(mode == u64(Rounding::rz), std::trunc(units), whole);
  whole = pick(mode == u64(Rounding::rm), std::floor(units), whole);
  whole = pick(mode == u64(Rounding::rp), std::ceil(units), whole);
  return pick(units == units, whole * unit, value);
}

}  // namespace ptxscope
