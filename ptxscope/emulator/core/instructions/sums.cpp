// How each kind of tensor core sums a block of products along k, with the sum so far:
// 1. It multiplies exactly, after dropping a tf32's low 13 bits.
// 2. A product's exponent is the sum of its operands'. A subnormal has the least normal exponent,
//    and a zero term has none.
// 3. With E the greatest exponent in the block, it cuts each term towards zero to a multiple of
//    2^(E - kept bits), and adds them exactly.
// 4. It rounds an f32 towards zero, to no more fraction bits than it keeps, and an f16 to nearest.
// emulator/lowering/summations.py has each target's block and kept bits.
#include <limits>

#include "instructions/products.h"

namespace ptxscope {
namespace {

constexpr u64 kProductsInStep = 8;  // about as long as one lane's operation takes
constexpr u32 kScaledGroup = 16;
constexpr u32 kWidth = 8;  // the sums that are made side by side

using Four = double __attribute__((vector_size(4 * sizeof(double))));
using LooseFour = double __attribute__((vector_size(4 * sizeof(double)), aligned(8)));
using Eight = std::array<Four, 2>;

// One line of the outer factor over one block.
struct Terms {
  [[nodiscard]] double value(u32 n) const { return values[own[n]]; }
  [[nodiscard]] double power(u32 n) const { return powers[own[n]]; }

  u32 count;
  const double *values, *powers;  // from the line's first element
  std::array<u32, Factor::kMostDepth> own;
  std::array<u32, Factor::kMostDepth> starts;  // of the part of the inner factor that each meets
};

const LooseFour& four_at(const double* values, size_t half) {
  return reinterpret_cast<const LooseFour*>(values)[half];
}

LooseFour& four_at(double* values, size_t half) {
  return reinterpret_cast<LooseFour*>(values)[half];
}

void keep_greater(Four& most, const Four& other) { most = most > other ? most : other; }

void add_whole_part(Four& sum, const Four& x) {
  sum += Four{std::trunc(x[0]), std::trunc(x[1]), std::trunc(x[2]), std::trunc(x[3])};
}

double inverse_of_power(double power) {
  return bit_cast<double>(2 * bit_cast<u64>(1.0) - bit_cast<u64>(power));
}

// Doubles hold every product exactly, and every sum of aligned terms.
class Adder {
 public:
  Adder(const Factor& outer, const Factor& inner, Element sum, const Summation& how,
        std::vector<double>& sums)
      : outer_(outer), inner_(inner), sum_(sum), how_(how), sums_(sums) {}

  // A plain sum in double precision, in which `add` is given the sum so far and two elements.
  template <class Add>
  void chain(u32 first, Add add) {
    for_eights(first, [&](const Terms& terms, u32 column, double* sums) {
      for (u32 half : {0, 1}) {
        Four total = four_at(sums, half);
        for (u32 n = 0; n < terms.count; ++n) {
          const double a = terms.value(n);
          const Four b = four_at(&inner_.values[terms.starts[n] + column], half);
          total = Four{add(total[0], a, b[0]), add(total[1], a, b[1]), add(total[2], a, b[2]),
                       add(total[3], a, b[3])};
        }
        four_at(sums, half) = total;
      }
    });
  }

  // Each term is cut to a multiple of one unit, which the greatest exponent among them sets.
  template <u32 kGroup>
  void fuse(u32 first) {
    const double least = least_normal(sum_);
    const double floor = std::ldexp(least, -int(how_.reach));
    const double kept = std::ldexp(1.0, how_.kept_bits);
    for_eights(first, [&](const Terms& terms, u32 column, double* sums) {
      Eight tops;
      Eight scales;
      Eight totals{};
      auto* top = reinterpret_cast<double*>(&tops);
      auto* scale = reinterpret_cast<double*>(&scales);
#pragma GCC unroll 1
      for (u32 at = 0; at < kWidth; ++at) top[at] = std::max(power_of(sums[at], least), floor);
      Eight most = tops;
      for (u32 n = 0; n < terms.count; n += kGroup) {
        const double* right = &inner_.powers[terms.starts[n] + column];
        for (u32 half : {0, 1}) keep_greater(most[half], terms.power(n) * four_at(right, half));
      }
      tops = most;
#pragma GCC unroll 1
      for (u32 at = 0; at < kWidth; ++at) scale[at] = kept * inverse_of_power(top[at]);
      for (u32 half : {0, 1}) add_whole_part(totals[half], four_at(sums, half) * scales[half]);
      for (u32 n = 0; n + kGroup <= terms.count; n += kGroup) {
        for (u32 half : {0, 1}) {
          auto product = [&](u32 step, Four& into) {
            into = terms.value(step) * four_at(&inner_.values[terms.starts[step] + column], half);
          };
          Four group;
          Four next;
          product(n, group);
          for (u32 more = 1; more < kGroup; ++more) {
            product(n + more, next);
            group += next;
          }
          add_whole_part(totals[half], group * scales[half]);
        }
      }
      const double unit = inverse_of_power(kept);
      for (u32 half : {0, 1}) four_at(sums, half) = totals[half] * tops[half] * unit;
    });
    if (sum_ == Element::f16) {
      round_sums(10, 0x1p16, [](double units) { return std::nearbyint(units); });
    } else {
      round_sums(std::min(how_.kept_bits, 23U), 0x1p128,
                 [](double units) { return std::trunc(units); });
    }
  }

  // The exact sum, moved up or down by what rounding may cost: a last place of the terms' total
  // size, or half a unit of the alignment if that is more. Cutting errs towards zero every time, so
  // each run also leans one way. Where a long sum changes sign that may cancel by luck, as it would
  // not in another order, so a slight drift up or down is added.
  void shake(u32 first, Noise noise) {
    const double place = (sum_ == Element::f64 ? 0x1p-53 : 0x1p-24) * noise.wide_reach();
    const double cut = how_.kept_bits == 0 ? 0 : std::ldexp(0.5, -int(how_.kept_bits));
    const double lean = noise.phase() < 2 ? cut : -cut;
    const double drift = (noise.phase() % 2 == 0 ? place : -place) / 8;
    for_eights(first, [&](const Terms& terms, u32 column, double* sums) {
      Eight totals{four_at(sums, 0), four_at(sums, 1)};
      Eight sizes{-totals[0], -totals[1]};
      for (u32 half : {0, 1}) keep_greater(sizes[half], totals[half]);
      Eight largest = sizes;
      for (u32 n = 0; n < terms.count; ++n) {
        for (u32 half : {0, 1}) {
          Four term = terms.value(n) * four_at(&inner_.values[terms.starts[n] + column], half);
          totals[half] += term;
          keep_greater(term, -term);
          sizes[half] += term;
          keep_greater(largest[half], term);
        }
      }
      std::array<double, kWidth> steps;
      for (u32 half : {0, 1}) {
        Four step = place * sizes[half];
        keep_greater(step, cut * largest[half]);
        four_at(steps.data(), half) = step;
        four_at(sums, half) = totals[half];
      }
#pragma GCC unroll 1
      for (u32 at = 0; at < kWidth; ++at) {
        const double bias = lean * sums[at] + drift * std::abs(sums[at]);
        const double moved = sums[at] + bias + noise.sign_for(sums[at]) * steps[at];
        sums[at] = moved != moved ? sums[at] : moved;
      }
    });
  }

 private:
  // Calls `visit` with the terms of the block that starts at `first`, for each eight sums.
  template <class Visit>
  void for_eights(u32 first, Visit visit) {
    Terms terms;
    terms.count = std::min(how_.block, outer_.depth - first);
    for (u32 n = 0; n < terms.count; ++n) {
      terms.own[n] = step_at(first, n) * outer_.lines;
      terms.starts[n] = step_at(first, n) * inner_.lines;
    }
    for (u32 line = 0; line < outer_.lines; ++line) {
      terms.values = &outer_.values[line];
      terms.powers = &outer_.powers[line];
      for (u32 n = 0; !outer_.picks.empty() && n < terms.count; ++n) {
        terms.starts[n] = outer_.picks[terms.own[n] + line] * inner_.lines;
      }
      double* sums = &sums_[size_t{line} * inner_.lines];
      for (u32 column = 0; column < inner_.lines; column += kWidth) {
        visit(terms, column, sums + column);
      }
    }
  }

  // Widening puts the low pair of each four bytes in the first block, and the high in the second.
  [[nodiscard]] u32 step_at(u32 first, u32 n) const {
    const bool is_split = how_.method == Method::widened && outer_.depth == 2 * how_.block;
    return is_split ? (n / 2 * 4 + n % 2 + (first == 0 ? 0 : 2)) % outer_.depth : first + n;
  }

  // Any zero comes out as +0.
  template <class Round>
  void round_sums(u32 fraction_bits, double overflow, Round round) {
    const double least = least_normal(sum_);
    const double place = std::ldexp(1.0, -int(fraction_bits));
    for (double& sum : sums_) {
      const double unit = std::max(power_of(sum, least), least) * place;
      const double rounded = round(sum * inverse_of_power(unit)) * unit + 0.0;
      const double beyond = rounded * std::numeric_limits<double>::infinity();
      sum = std::abs(rounded) >= overflow ? beyond : rounded;
    }
  }

  const Factor &outer_, &inner_;
  Element sum_;
  const Summation& how_;
  std::vector<double>& sums_;
};

}  // namespace

Summation::Summation(const u32* fields) {
  const auto given = load<EncodedSummation>(reinterpret_cast<const u8*>(fields));
  method = Method(given.method);
  block = given.block;
  kept_bits = given.kept_bits;
  reach = given.reach;
  rounding = Rounding(given.rounding);
}

bool Summation::is_valid(const u32* fields) {
  const auto given = load<EncodedSummation>(reinterpret_cast<const u8*>(fields));
  return given.method <= u32(Method::differing) && given.block - 1 < Factor::kMostDepth &&
         given.kept_bits <= 40 && given.reach <= 64 && given.rounding <= u32(Rounding::rp);
}

u64 Product::accumulate(const Factor& outer, const Factor& inner, Element sum, const Summation& how,
                        Noise noise) {
  const u64 steps = sums.size() * outer.depth / kProductsInStep;
  Adder adder(outer, inner, sum, how, sums);
  auto for_blocks = [&](auto add) {
    for (u32 first = 0; first < outer.depth; first += how.block) add(first);
  };
  auto add_to_addends = [&] {
    for (size_t n = 0; n < sums.size(); ++n) sums[n] = float(addends_[n]) + float(sums[n]);
  };
  if (noise.is_on() && sum < Element::s32) {
    for_blocks([&](u32 first) {
      adder.shake(first, noise);
      if (sum != Element::f16 || first + how.block >= outer.depth) return;
      encode(sum, sums.data(), codes.data(), sums.size(), noise);
      decode(sum, codes.data(), sums.data(), sums.size());
    });
    return 2 * steps;
  }
  switch (how.method) {
    case Method::fused:
      for_blocks([&](u32 first) { adder.fuse<1>(first); });
      break;
    case Method::grouped:
      for_blocks([&](u32 first) { adder.fuse<kScaledGroup>(first); });
      break;
    case Method::widened:
      addends_ = sums;
      std::fill(sums.begin(), sums.end(), 0);
      for_blocks([&](u32 first) { adder.fuse<1>(first); });
      add_to_addends();
      break;
    case Method::scalar:
      for_blocks([&](u32 first) {
        addends_ = sums;
        std::fill(sums.begin(), sums.end(), sum == Element::f16 ? -0.0 : 0.0);
        // Not `float(total + a * b)`, whose rounding g++ 12 drops when it vectorises.
        adder.chain(first,
                    [](double total, double a, double b) { return float(total) + float(a * b); });
        add_to_addends();
      });
      break;
    case Method::chained:
      set_rounding(how.rounding);
      for_blocks([&](u32 first) {
        adder.chain(first, [](double total, double a, double b) { return std::fma(a, b, total); });
      });
      set_rounding(Rounding::rn);
      break;
    case Method::differing:
      for_blocks([&](u32 first) {
        adder.chain(first, [](double total, double a, double b) { return total + (a != b); });
      });
      break;
  }
  return steps;
}

}  // namespace ptxscope
