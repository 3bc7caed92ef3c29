// A warp's registers, and which of their bits are undefined.
#pragma once

#include <algorithm>
#include <vector>

#include "execution/lanes.h"

namespace ptxscope {

// A slot holds 32 bits for each lane. A wide register takes two slots, as one array of 64 bits.
// A predicate is all ones or zero.
struct Register {
  u32 slot = 0;
  bool wide = false;
};

struct alignas(64) Slot {
  PerLane<u32> lanes;
};

class Registers {
 public:
  struct Taint {
    Mask any = 0;
    Mask partly = 0;  // of those, the lanes whose bits are in `bits_`; the rest are wholly so
  };
  // For a loop that would otherwise look these up again after each call.
  struct View {
    Slot* values;
    Taint* taints;
  };

  // The spare slot lets the last one be read as a wide register.
  explicit Registers(u32 slots) : values_(slots + 1), taints_(slots + 1) {}

  View view() { return {values_.data(), taints_.data()}; }
  template <class T = u32>
  T* lanes(u32 slot) {
    return reinterpret_cast<T*>(&values_[slot]);
  }
  u64 get(Register reg, u32 lane) {
    return reg.wide ? lanes<u64>(reg.slot)[lane] : lanes(reg.slot)[lane];
  }
  void set(Register reg, u32 lane, u64 value, u64 undefined = 0) {
    if (reg.wide) {
      lanes<u64>(reg.slot)[lane] = value;
    } else {
      lanes(reg.slot)[lane] = u32(value);
    }
    set_undefined(reg, lane, undefined);
  }
  template <class T>
  [[gnu::always_inline]] void blend(u32 slot, Mask mask, const T* from) {
    T* to = lanes<T>(slot);
    constexpr u32 kVectors = sizeof(T) * kLanes / sizeof(Words);
    if (mask == kAllLanes) return copy_lanes(to, from);
#pragma GCC unroll 8
    for (u32 n = 0; n < kVectors; ++n) {
      const Words is_new = sizeof(T) == sizeof(u32)
                               ? chosen(mask, n)
                               : Words((Longs{1, 2, 4, 8} << 4 * n & mask) != 0);
      put_eight(to, n, blended(is_new, eight_at(from, n), eight_at(to, n)));
    }
  }
  Mask true_lanes(u32 slot) {
    return ~lanes_of([values = lanes(slot)](u32 n) { return eight_at(values, n) == 0; });
  }

  // The lanes in which any bit is undefined.
  [[nodiscard]] Mask tainted(u32 slot) const { return taints_[slot].any; }
  void define(u32 slot, Mask mask) { taints_[slot].any &= ~mask; }
  void undefine(u32 slot, Mask mask) {
    taints_[slot].any |= mask;
    taints_[slot].partly &= ~mask;
  }
  void reset(u32 first_slot, Mask undefined) {
    std::fill(taints_.begin() + first_slot, taints_.end(), Taint{undefined, 0});
  }
  [[nodiscard]] u64 undefined(Register reg, u32 lane) const {
    const Taint taint = taints_[reg.slot];
    if ((taint.any & bit(lane)) == 0) return 0;
    return (taint.partly & bit(lane)) != 0 ? bits_[reg.slot][lane] : all_bits(reg);
  }
  void set_undefined(Register reg, u32 lane, u64 bits) {
    bits &= all_bits(reg);
    if (bits == 0) return define(reg.slot, bit(lane));
    undefine(reg.slot, bit(lane));
    if (bits == all_bits(reg)) return;
    bits_.resize(taints_.size());
    bits_[reg.slot][lane] = bits;
    taints_[reg.slot].partly |= bit(lane);
  }

  [[nodiscard]] const std::vector<Slot>& values() const { return values_; }

 private:
  static u64 all_bits(Register reg) { return reg.wide ? ~u64{0} : ~u32{0}; }

  std::vector<Slot> values_;
  std::vector<Taint> taints_;
  std::vector<PerLane<u64>> bits_;  // empty until first needed
};

}  // namespace ptxscope
