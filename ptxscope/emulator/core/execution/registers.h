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

struct alignas(32) Slot {
  PerLane<u32> lanes;
};

class Registers {
 public:
  // The spare slot lets the last one be read as a wide register.
  explicit Registers(u32 slots) : values_(slots + 1), taints_(slots + 1) {}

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
  void blend(u32 slot, Mask mask, const T* from) {
    T* to = lanes<T>(slot);
#pragma GCC ivdep
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const T chosen = -T((mask & kLaneBits[lane]) != 0);
      to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
    }
  }
  Mask true_lanes(u32 slot) {
    const u32* values = lanes(slot);
    return lanes_where([&](u32 lane) { return values[lane] != 0; });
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
  struct Taint {
    Mask any = 0;
    Mask partly = 0;  // of those, the lanes whose bits are in `bits_`; the rest are wholly so
  };
  static u64 all_bits(Register reg) { return reg.wide ? ~u64{0} : ~u32{0}; }

  std::vector<Slot> values_;
  std::vector<Taint> taints_;
  std::vector<PerLane<u64>> bits_;  // empty until first needed
};

}  // namespace ptxscope
