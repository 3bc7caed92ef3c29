// Eight lanes at a time, with the few operations that g++'s own vectors lack.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include <cstring>

#include "interface.h"

// Vectors never cross the library's boundary, so how they are passed does not matter.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace ptxscope {

constexpr u32 kVectorLanes = 8;
using Words = u32 __attribute__((vector_size(32)));
using LooseWords = u32 __attribute__((vector_size(32), aligned(1)));
using Longs = u64 __attribute__((vector_size(32)));

inline Words blended(Words mask, Words chosen, Words other) {
  return (chosen & mask) | (other & ~mask);
}

#if defined(__AVX2__)

inline u32 top_bits(Words words) { return _mm256_movemask_ps(__m256(words)); }
inline bool any_bit(Words words) { return _mm256_testz_si256(__m256i(words), __m256i(words)) == 0; }
inline Words greater(Words a, Words b) { return Words(_mm256_max_epu32(__m256i(a), __m256i(b))); }
// Only the low three bits of each place count.
inline Words permuted(Words words, Words places) {
  return Words(_mm256_permutevar8x32_epi32(__m256i(words), __m256i(places)));
}

inline Words evens(Words front, Words back) {
  const __m256 mixed = _mm256_shuffle_ps(__m256(front), __m256(back), 0x88);
  return Words(_mm256_permute4x64_epi64(__m256i(mixed), 0xd8));
}
inline Words odds(Words front, Words back) {
  const __m256 mixed = _mm256_shuffle_ps(__m256(front), __m256(back), 0xdd);
  return Words(_mm256_permute4x64_epi64(__m256i(mixed), 0xd8));
}

// Of two runs of sixteen bytes.
inline Words joined(const u8* front, const u8* back) {
  return Words(_mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(back),
                                   reinterpret_cast<const __m128i*>(front)));
}

#else

inline u32 top_bits(Words words) {
  u32 bits = 0;
  for (u32 n = 0; n < kVectorLanes; ++n) bits |= words[n] >> 31 << n;
  return bits;
}
inline bool any_bit(Words words) { return top_bits(Words(words != 0)) != 0; }
inline Words greater(Words a, Words b) { return a > b ? a : b; }
inline Words permuted(Words words, Words places) {
  Words result{};
  for (u32 n = 0; n < kVectorLanes; ++n) result[n] = words[places[n] % kVectorLanes];
  return result;
}
inline Words joined(const u8* front, const u8* back) {
  Words result;
  std::memcpy(&result, front, sizeof result / 2);
  std::memcpy(reinterpret_cast<u8*>(&result) + sizeof result / 2, back, sizeof result / 2);
  return result;
}
inline Words evens(Words a, Words b) {
  return Words{a[0], a[2], a[4], a[6], b[0], b[2], b[4], b[6]};
}
inline Words odds(Words a, Words b) {
  return Words{a[1], a[3], a[5], a[7], b[1], b[3], b[5], b[7]};
}

#endif

// Long stretches of arithmetic are built for AVX-512 too, from the same source and to the same
// bits.
#if defined(__AVX2__)
#define PTXSCOPE_WIDE gnu::target("avx512f,avx512dq,avx512vl,avx512bw,prefer-vector-width=512")
inline bool has_wide_vectors() {
  return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512bw");
}
#else
#define PTXSCOPE_WIDE gnu::noinline
inline bool has_wide_vectors() { return false; }
#endif

template <class Work>
[[gnu::flatten, PTXSCOPE_WIDE]] void do_wide(const Work& work) {
  work();
}

template <class Work>
[[gnu::flatten]] void at_widest(const Work& work) {
  has_wide_vectors() ? do_wide(work) : work();
}

}  // namespace ptxscope
