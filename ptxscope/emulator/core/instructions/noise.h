// Random rounding, which emulator/lowering/noise.py describes. Nothing here branches, so loops
// vectorise.
#pragma once

#include "instructions/formats.h"

namespace ptxscope {

// A run's seed. Zero is for no noise.
struct Noise {
  static constexpr u32 kPhases = 3U << kPhaseShift;

  u32 seed = 0;

  [[nodiscard]] bool is_on() const { return seed != 0; }
  [[nodiscard]] u32 has(u32 flag) const { return seed / flag & 1; }
  [[nodiscard]] u32 phase() const { return (seed & kPhases) >> kPhaseShift; }
  // In last places, how far a value may be moved before it is rounded.
  [[nodiscard]] float wide_reach() const { return float(s32(1 + 255 * has(kLoud))); }
  [[nodiscard]] float narrow_reach() const { return float(s32(has(kNarrowToo) + 7 * has(kLoud))); }
  // The share of its addend by which a sum that cancels may be moved.
  [[nodiscard]] float cancelling_share() const {
    const u32 bits = seed >> kCancellingShift & 0x7f;
    return pick(bits != 0, bit_cast<float>((128 - bits) << 23), 0.0F);
  }

  // Uniform between -1 and 1. The four phases of one seed draw from the four quarters.
  [[nodiscard]] float draw(u32 key) const {
    u32 hash = (key ^ (seed | kPhases) * 0x9e3779b1) * 0x85ebca6b;
    hash = (hash ^ hash >> 15) * 0xc2b2ae35;
    return float(s32((hash ^ hash << 13) + (phase() << 30))) * 0x1p-31F;
  }
  template <class F>
  [[nodiscard]] F sign_for(F value) const;
};

inline u32 key_of(float value) { return bit_cast<u32>(value); }
inline u32 key_of(double value) { return u32(bit_cast<u64>(value) ^ bit_cast<u64>(value) >> 32); }

template <class F>
F Noise::sign_for(F value) const {
  return draw(key_of(value)) < 0 ? -1 : 1;
}

// What a sum loses when it is rounded to nearest.
template <class F>
F error_of_sum(F a, F b, F sum) {
  const F part = sum - a;
  return (a - (sum - part)) + (b - part);
}

// For an f32 or f64 whose exact value is `nearest + error`. A sum gives one `addend`.
template <class F>
F at_random(F nearest, F error, Noise noise, F addend = 0) {
  constexpr u32 kLowQuarter = ~0U >> (32 - 2 * sizeof(F));
  // To a loud run, a value with that many digits was rounded earlier, if only by the compiler.
  const u32 digits = u32(bit_cast<BitsOf<F>>(nearest)) & kLowQuarter & -noise.has(kLoud);
  const F least = std::numeric_limits<F>::min() * F(s32(noise.has(kLoud)));
  const F place = std::max(
      binade_of(nearest) * (std::numeric_limits<F>::epsilon() * noise.wide_reach()), least);
  const F lost = pick<F>(std::abs(nearest) < std::abs(addend) / 4, std::abs(addend), 0);
  const F own = pick<F>(std::abs(error) + F(s32(digits)) > 0, place, 0);
  const F reach = std::max(own, lost * noise.cancelling_share());
  const u32 key = key_of(nearest) + 3 * key_of(error) + 5 * key_of(lost);
  const F moved = nearest + (error + reach * noise.draw(key));
  return pick(std::abs(moved) <= std::numeric_limits<F>::max(), pick(reach > 0, moved, nearest),
              nearest);
}

template <class F>
F sum_at_random(F a, F b, Noise noise, bool may_cancel = true) {
  return at_random<F>(a + b, error_of_sum(a, b, a + b), noise, may_cancel ? b : 0);
}

// Gives a value that the format holds, or one past its largest. `turn` tells apart the times that
// one value is rounded.
template <class F>
F narrowed_at_random(F value, u32 precision, u32 minus_least_exponent, Noise noise, u32 turn = 0) {
  const F least = bit_cast<float>((127 - minus_least_exponent) << 23);
  const F epsilon = bit_cast<float>((128 - precision) << 23);
  const F units = value / std::max(binade_of(value), least) / epsilon;
  // Just under a power of two, a step up lands among the coarser values above it.
  const F binade = std::max(binade_of(value * (1 + epsilon)), least);
  const float reach = pick(precision < 24, noise.narrow_reach(), noise.wide_reach());
  const F step = reach * noise.draw(key_of(value) + turn * 0x632be5ab);
  const F moved = std::nearbyint(value / binade / epsilon + step) * epsilon * binade;
  const F inexactness = std::abs(units - std::nearbyint(units));
  return pick(inexactness * reach > 0, pick(moved == moved, moved, value), value);
}

}  // namespace ptxscope
