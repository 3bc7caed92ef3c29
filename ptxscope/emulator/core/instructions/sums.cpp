// How each kind of tensor core sums a block of products along k, with the sum so far:
// 1. It multiplies exactly, after dropping a tf32's low 13 bits.
// 2. A product's exponent is the sum of its operands'. A subnormal has the least normal exponent,
//    and a zero term has none.
// 3. With E the greatest exponent in the block, it cuts each term towards zero to a multiple of
//    2^(E - kept bits), and adds them exactly.
// 4. It rounds an f32 towards zero, to no more fraction bits than it keeps, and an f16 to nearest.
// emulator/lowering/summations.py has each target's block and kept bits.
#include <limits>
#include <tuple>

#include "instructions/products.h"

namespace ptxscope {
namespace {

constexpr u64 kProductsInStep = 8;  // about as long as one lane's operation takes
constexpr u32 kScaledGroup = 16;
constexpr u32 kWidth = 8;  // the sums that are made side by side

using Four = double __attribute__((vector_size(4 * sizeof(double))));
using LooseFour = double __attribute__((vector_size(4 * sizeof(double)), aligned(8)));
using Eight = std::array<Four, 2>;

using Floats = float __attribute__((vector_size(kWidth * sizeof(float))));
using Wholes = s32 __attribute__((vector_size(kWidth * sizeof(s32))));

// Up to this many, sixteen aligned products add up within 32 bits.
constexpr u32 kMostNarrowKeptBits = 25;
constexpr u32 kMostNarrowTerms = 16;

const LooseFour& four_at(const double* values, size_t half) {
  return reinterpret_cast<const LooseFour*>(values)[half];
}

LooseFour& four_at(double* values, size_t half) {
  return reinterpret_cast<LooseFour*>(values)[half];
}

template <class Vector>
void keep_greater(Vector& most, const Vector& other) {
  most = most > other ? most : other;
}

Four size_of(Four x) { return Four(Longs(x) << 1 >> 1); }

// `power_of`, four at a time.
Four powers_of(Four values, double least) {
  Four powers = Four(Longs(values) & u64{0x7ff} << 52);
  keep_greater(powers, Four{} + least);
  powers = powers < 0x1p200 ? powers : 0x1p200;
  return values == 0 ? 0 : powers;
}

Four whole_part(Four x) {
  return Four{std::trunc(x[0]), std::trunc(x[1]), std::trunc(x[2]), std::trunc(x[3])};
}

// The two ways to hold eight terms side by side. Both are exact; floats are twice as fast.
template <class Real>
struct Row;

template <>
struct Row<double> {
  using Sum = Row;

  static Row at(const double* from) { return {{four_at(from, 0), four_at(from, 1)}}; }
  static Row of(const Eight& scales) { return {scales}; }
  [[nodiscard]] Eight doubles() const { return halves; }
  Row operator*(double factor) const { return {{halves[0] * factor, halves[1] * factor}}; }
  Row operator*(const Row& by) const {
    return {{halves[0] * by.halves[0], halves[1] * by.halves[1]}};
  }
  void operator+=(const Row& other) {
    for (u32 half : {0, 1}) halves[half] += other.halves[half];
  }
  void raise_to(const Row& other) {
    for (u32 half : {0, 1}) keep_greater(halves[half], other.halves[half]);
  }
  [[nodiscard]] Row size() const { return {{size_of(halves[0]), size_of(halves[1])}}; }
  [[nodiscard]] Sum whole() const { return {{whole_part(halves[0]), whole_part(halves[1])}}; }

  Eight halves;
};

template <class Vector>
Eight as_doubles(Vector x) {
  return {Four{double(x[0]), double(x[1]), double(x[2]), double(x[3])},
          Four{double(x[4]), double(x[5]), double(x[6]), double(x[7])}};
}

template <>
struct Row<float> {
  struct Sum {
    void operator+=(const Sum& other) { all += other.all; }
    [[nodiscard]] Eight doubles() const { return as_doubles(all); }

    Wholes all;
  };

  static Row at(const float* from) { return {Floats(eight_at(from))}; }
  // A scale that is too large for a float has only zeros to scale.
  static Row of(const Eight& scales) {
    const auto [a, b] = scales;
    const Floats near{float(a[0]), float(a[1]), float(a[2]), float(a[3]),
                      float(b[0]), float(b[1]), float(b[2]), float(b[3])};
    return {near < 0x1p127F ? near : 0};
  }
  [[nodiscard]] Eight doubles() const { return as_doubles(all); }
  Row operator*(float factor) const { return {all * factor}; }
  Row operator*(const Row& by) const { return {all * by.all}; }
  void operator+=(const Row& other) { all += other.all; }
  void raise_to(const Row& other) { keep_greater(all, other.all); }
  [[nodiscard]] Sum whole() const { return {__builtin_convertvector(all, Wholes)}; }

  Floats all;
};

constexpr u32 kDenseLines = 4;  // that share each read of the inner factor

// Some lines of the outer factor and eight of the inner, over one block.
template <class Real, u32 kCount>
struct Square {
  static constexpr u32 kLines = kCount;

  struct Operands {
    const Real *outer, *inner;
  };
  struct Step {
    u32 outer, inner;
  };

  // Calls `visit` with each line's number and its products at one step of the block.
  template <class Visit>
  void for_products(Operands of, u32 step, Visit visit) const {
    const Row<Real> inner = Row<Real>::at(of.inner + steps[step].inner);
    const Real* outer = of.outer + steps[step].outer;
    for_lines([&](u32 line) { visit(line, inner * outer[line]); });
  }
  template <class Visit>
  static void for_lines(Visit visit) {
#pragma GCC unroll 4
    for (u32 line = 0; line < kLines; ++line) visit(line);
  }
  [[nodiscard]] double* sums(u32 line) const { return first_sum + line * columns; }

  u32 count;  // of steps
  const Step* steps;
  Operands values, powers;
  double* first_sum;
  size_t columns;
};

template <class Real>
const Decoded<Real>& decoded(const Factor& factor) {
  if constexpr (std::is_same_v<Real, float>) {
    return factor.narrow;
  } else {
    return factor.wide;
  }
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
    for_squares<double, 1>(first, [&](const auto square) {
      for (u32 half : {0, 1}) {
        Four total = four_at(square.sums(0), half);
        for (u32 n = 0; n < square.count; ++n) {
          const double a = square.values.outer[square.steps[n].outer];
          const Four b = four_at(square.values.inner + square.steps[n].inner, half);
          total = Four{add(total[0], a, b[0]), add(total[1], a, b[1]), add(total[2], a, b[2]),
                       add(total[3], a, b[3])};
        }
        four_at(square.sums(0), half) = total;
      }
    });
  }

  // Each term is cut to a multiple of one unit, which the greatest exponent among them sets.
  template <u32 kGroup, class Real = double>
  void fuse(u32 first) {
    using Part = Row<Real>;
    const double least = least_normal(sum_);
    const double floor = least * two_to(-int(how_.reach));
    const double kept = two_to(int(how_.kept_bits));
    const double unit = inverse_of_power(kept);
    for_squares<Real, std::is_same_v<Real, float> ? kDenseLines : 1>(first, [=](const auto square) {
      constexpr u32 kLines = decltype(square)::kLines;
      std::array<Part, kLines> most{};
      for (u32 n = 0; n < square.count; n += kGroup) {
        square.for_products(square.powers, n,
                            [&](u32 line, Part power) { most[line].raise_to(power); });
      }
      std::array<Eight, kLines> units;
      std::array<Part, kLines> scale;
      square.for_lines([&](u32 line) {
        Eight tops = most[line].doubles();
        Eight scales;
        for (u32 half : {0, 1}) {
          auto& sum = four_at(square.sums(line), half);
          keep_greater(tops[half], powers_of(sum, least));
          keep_greater(tops[half], Four{} + floor);
          units[line][half] = tops[half] * unit;
          scales[half] = Four(2 * bit_cast<u64>(1.0) - Longs(units[line][half]));
          sum = whole_part(sum * scales[half]) * units[line][half];
        }
        scale[line] = Part::of(scales);
      });
      for (u32 start = 0; start < square.count; start += kMostNarrowTerms) {
        std::array<typename Part::Sum, kLines> wholes{};
        const u32 end = std::min(start + kMostNarrowTerms, square.count);
        for (u32 n = start; n + kGroup <= end; n += kGroup) {
          std::array<Part, kLines> groups;
          square.for_products(square.values, n, [&](u32 line, Part term) { groups[line] = term; });
          for (u32 more = n + 1; more < n + kGroup; ++more) {
            square.for_products(square.values, more,
                                [&](u32 line, Part term) { groups[line] += term; });
          }
          square.for_lines([&](u32 line) { wholes[line] += (groups[line] * scale[line]).whole(); });
        }
        square.for_lines([&](u32 line) {
          const Eight whole = wholes[line].doubles();
          for (u32 half : {0, 1})
            four_at(square.sums(line), half) += whole[half] * units[line][half];
        });
      }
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
    const double cut = how_.kept_bits == 0 ? 0 : two_to(-1 - int(how_.kept_bits));
    const double lean = noise.phase() < 2 ? cut : -cut;
    const double drift = (noise.phase() % 2 == 0 ? place : -place) / 8;
    for_squares<double, 2>(first, [=](const auto square) {
      std::array<Row<double>, decltype(square)::kLines> totals, sizes, largest;
      square.for_lines([&](u32 line) {
        totals[line] = Row<double>::at(square.sums(line));
        largest[line] = sizes[line] = totals[line].size();
      });
      for (u32 n = 0; n < square.count; ++n) {
        square.for_products(square.values, n, [&](u32 line, Row<double> term) {
          totals[line] += term;
          sizes[line] += term.size();
          largest[line].raise_to(term.size());
        });
      }
      square.for_lines([&](u32 line) {
        Row<double> step = sizes[line] * place;
        step.raise_to(largest[line] * cut);
        std::array<double, kWidth> steps;
        double* sums = square.sums(line);
        for (u32 half : {0, 1}) {
          four_at(steps.data(), half) = step.halves[half];
          four_at(sums, half) = totals[line].halves[half];
        }
#pragma GCC unroll 1
        for (u32 at = 0; at < kWidth; ++at) {
          const double bias = lean * sums[at] + drift * std::abs(sums[at]);
          const double moved = sums[at] + bias + noise.sign_for(sums[at]) * steps[at];
          sums[at] = moved != moved ? sums[at] : moved;
        }
      });
    });
  }

 private:
  // Calls `visit` with each square of the block that starts at `first`.
  template <class Real, u32 kLines, class Visit>
  [[gnu::flatten]] void for_squares(u32 first, Visit visit) {
    // Each line of a sparse factor meets other parts of the inner one.
    if constexpr (kLines > 1) {
      if (!outer_.picks.empty()) return for_squares<Real, 1>(first, visit);
    }
    using Own = Square<Real, kLines>;
    const u32 count = std::min(how_.block, outer_.depth - first);
    const u32 columns = inner_.lines;
    std::array<typename Own::Step, Factor::kMostDepth> steps;
    for (u32 n = 0; n < count; ++n) {
      steps[n] = {step_at(first, n) * outer_.lines, step_at(first, n) * columns};
    }
    const auto& [outer, inner] = std::tie(decoded<Real>(outer_), decoded<Real>(inner_));
    for (u32 line = 0; line < outer_.lines; line += kLines) {
      for (u32 n = 0; !outer_.picks.empty() && n < count; ++n) {
        steps[n].inner = outer_.picks[steps[n].outer + line] * columns;
      }
      for (u32 column = 0; column < columns; column += kWidth) {
        visit(Own{count,
                  steps.data(),
                  {&outer.values[line], &inner.values[column]},
                  {&outer.powers[line], &inner.powers[column]},
                  &sums_[size_t{line} * columns + column],
                  columns});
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
    const double place = two_to(-int(fraction_bits));
    double* sums = sums_.data();
    for (size_t n = 0, size = sums_.size(); n < size; ++n) {
      double& sum = sums[n];
      const double unit = std::min(std::max(binade_of(sum), least), 0x1p200) * place;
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

u64 Product::accumulate(Factor& outer, Factor& inner, Element sum, const Summation& how,
                        Noise noise) {
  const u64 steps = sums.size() * outer.depth / kProductsInStep;
  Adder adder(outer, inner, sum, how, sums);
  auto for_blocks = [&](auto add) {
    for (u32 first = 0; first < outer.depth; first += how.block) add(first);
  };
  const bool is_noisy = noise.is_on() && sum < Element::s32;
  const bool is_narrow = outer.is_moderate && inner.is_moderate && !is_noisy &&
                         (how.method == Method::fused || how.method == Method::widened) &&
                         how.kept_bits <= kMostNarrowKeptBits;
  if (!is_narrow) {
    outer.widen();
    inner.widen();
  }
  auto fuse = [&](u32 first) {
    if (!is_narrow) return adder.fuse<1>(first);
    at_widest([&] { adder.fuse<1, float>(first); });
  };
  auto add_to_addends = [&] {
    for (size_t n = 0; n < sums.size(); ++n) sums[n] = float(addends_[n]) + float(sums[n]);
  };
  if (is_noisy) {
    for_blocks([&](u32 first) {
      at_widest([&] { adder.shake(first, noise); });
      if (sum != Element::f16 || first + how.block >= outer.depth) return;
      encode(sum, sums.data(), codes.data(), sums.size(), noise);
      decode(sum, codes.data(), sums.data(), sums.size());
    });
    return 2 * steps;
  }
  switch (how.method) {
    case Method::fused:
      for_blocks(fuse);
      break;
    case Method::grouped:
      for_blocks([&](u32 first) { adder.fuse<kScaledGroup>(first); });
      break;
    case Method::widened:
      addends_ = sums;
      std::fill(sums.begin(), sums.end(), 0);
      for_blocks(fuse);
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
