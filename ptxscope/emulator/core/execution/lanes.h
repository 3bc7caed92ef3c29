// Sets of a warp's lanes.
#pragma once

#include <array>
#include <cstring>

#include "execution/vectors.h"

namespace ptxscope {

constexpr u32 kWarpgroupWarps = 4;
using Mask = u32;
constexpr Mask kAllLanes = ~0U;

template <class T>
using PerLane = std::array<T, kLanes>;

constexpr Mask bit(u32 lane) { return 1U << lane; }
inline u32 lowest(Mask mask) { return __builtin_ctz(mask); }
inline u32 highest(Mask mask) { return kLanes - 1 - __builtin_clz(mask); }
inline u32 count(Mask mask) { return __builtin_popcount(mask); }

// A table, since a loop that shifts by its own counter is not vectorised.
inline constexpr PerLane<Mask> kLaneBits = [] {
  PerLane<Mask> bits{};
  for (u32 lane = 0; lane < kLanes; ++lane) bits[lane] = bit(lane);
  return bits;
}();

inline Words eight_at(const void* from, size_t eighth = 0) {
  return static_cast<const LooseWords*>(from)[eighth];
}
inline void put_eight(void* to, size_t eighth, Words words) {
  static_cast<LooseWords*>(to)[eighth] = words;
}

constexpr u32 kEights = kLanes / kVectorLanes;

// g++ would copy sixteen bytes at a time, which a read of eight lanes must then wait for.
template <class T>
[[gnu::always_inline]] inline void copy_lanes(T* to, const T* from) {
#pragma GCC unroll 8
  for (u32 n = 0; n < sizeof(PerLane<T>) / sizeof(Words); ++n) put_eight(to, n, eight_at(from, n));
}

// The lanes whose top bit is set. `test` is given the number of each eight lanes.
template <class Test>
inline Mask lanes_of(Test test) {
  Mask mask = 0;
#pragma GCC unroll 4
  for (u32 n = 0; n < kEights; ++n) mask |= top_bits(Words(test(n))) << n * kVectorLanes;
  return mask;
}

// All ones in those of some eight lanes that the mask has.
inline Words chosen(Mask mask, u32 eighth) {
  const Words bits = eight_at(kLaneBits.data(), eighth);
  return Words((bits & mask) == bits);
}

template <class Test>
inline Mask lanes_where(Test test) {
  alignas(32) PerLane<u32> holds;
#pragma GCC unroll 1
  for (u32 lane = 0; lane < kLanes; ++lane) holds[lane] = -u32(test(lane));
  return lanes_of([&](u32 n) { return eight_at(holds.data(), n); });
}

template <class Visit>
inline void for_lanes(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(lowest(mask));
}

// Calls `visit` with each distinct key among these lanes, and the lanes that have it.
template <class Key, class Visit>
inline void for_alike(Mask lanes, Key key, Visit visit) {
  while (lanes != 0) {
    const auto value = key(lowest(lanes));
    const Mask alike = lanes & lanes_where([&](u32 lane) { return key(lane) == value; });
    visit(value, alike);
    lanes &= ~alike;
  }
}

template <class To, class From>
inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
inline T load(const u8* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
inline void store(u8* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace ptxscope
