// The arithmetic that every tensor-core instruction shares: D = A * B + C.
#pragma once

#include <vector>

#include "execution/program.h"
#include "instructions/noise.h"

namespace ptxscope {

u32 bits_of(Element element);
double least_normal(Element element);

// Two to a value's exponent, which is no less than that of `least`; 0 for zero. An infinity or a
// NaN gets a power that is finite, but above all others.
inline double power_of(double value, double least) {
  const auto power = bit_cast<double>(bit_cast<u64>(value) & u64{0x7ff} << 52);
  return value == 0 ? 0 : std::min(std::max(power, least), 0x1p200);
}

struct Summation {
  static constexpr size_t kFields = sizeof(EncodedSummation) / sizeof(u32);

  explicit Summation(const u32* fields);
  static bool is_valid(const u32* fields);

  Method method;
  u32 block, kept_bits, reach;
  Rounding rounding;
};

// A code has its element in its low bits; the rest are ignored. Neither takes f64.
template <class Real>
void decode(Element element, const u32* codes, Real* values, size_t size, Noise noise = {});
void encode(Element element, const double* values, u32* codes, size_t size, Noise noise);

// In the order of the codes.
template <class Real>
struct Decoded {
  std::vector<Real> values;
  std::vector<Real> powers;  // by `power_of`
};

// A or B. Its lines are the rows of A, or the columns of B; there are a multiple of eight.
struct Factor {
  static constexpr u32 kMostDepth = 256;

  u32 lines = 0, depth = 0;
  std::vector<u32> codes;  // by depth, then by line
  Decoded<float> narrow;
  Decoded<double> wide;    // once it is widened
  std::vector<u8> picks;   // like the codes, for a sparse A: the depth in B that each element meets
  std::vector<u8> spoilt;  // by line: whether any bit in it is undefined
  std::vector<u32> misplaced;  // the elements whose metadata the ISA does not allow
  bool is_spoilt = false;
  bool is_wide = false;
  bool is_moderate = false;  // floats hold the products of two such factors, even once aligned
  double least = 1;          // the least power

  void reshape(u32 new_lines, u32 new_depth);
  void spoil(u32 line) {
    spoilt[line] = 1;
    is_spoilt = true;
  }
  void decode_as(Element element, const Summation& how, Noise noise, bool negates = false);
  void widen();
  // Makes it the sparse A of sixteen rows that a warp's metadata describes. `bits` are those that
  // an element takes in a register.
  void pick_by(Registers& registers, Register metadata, u32 selector, u32 bits, bool is_ordered);
  // Once it has its codes. Zeros are excused, since a masked tile has no metadata either.
  void check_metadata(Run& run, const Warp& warp, const Op& op) const;
  // Each stretch of the depth has one scale for each line.
  void scale_by(Factor& scales, const Summation& how);
};

// A block keeps one, so that a product allocates nothing.
struct Product {
  Factor a, b, scales;
  std::vector<u32> codes;    // of C and then of D, by the outer factor's line, then the inner's
  std::vector<double> sums;  // likewise

  // `k` is the depth of B, half of which a sparse A stores.
  void reshape(u32 m, u32 n, u32 k, bool is_sparse = false);
  // Adds to `sums`, and gives the steps that this is worth.
  u64 accumulate(Factor& outer, Factor& inner, Element sum, const Summation& how, Noise noise);

 private:
  std::vector<double> addends_;
};

}  // namespace ptxscope
