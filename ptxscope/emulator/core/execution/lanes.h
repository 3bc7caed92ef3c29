// Sets of a warp's lanes.
#pragma once

#include <array>
#include <cstring>

#include "interface.h"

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

template <class Test>
inline Mask lanes_where(Test test) {
  Mask mask = 0;
#pragma GCC unroll 1
  for (u32 lane = 0; lane < kLanes; ++lane) mask |= kLaneBits[lane] & -Mask(test(lane));
  return mask;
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
  std::memcpy(&to, &from, sizeof to);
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
