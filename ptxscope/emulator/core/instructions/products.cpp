#include "instructions/products.h"

#include <limits>

#include "execution/run.h"

namespace ptxscope {
namespace {

constexpr u32 kTf32Bits = 0xffffe000;
constexpr float kModerate = 0x1p48F;
constexpr u32 kSumNan = 0x7fffffff;

template <class From, class To, class Convert>
void convert_all(const From* from, To* to, size_t size, Convert convert) {
  at_widest([&] {
    const From* in = from;
    To* out = to;
    const Convert own = convert;
#pragma GCC ivdep
    for (size_t n = 0, end = size; n < end; ++n) out[n] = own(in[n]);
  });
}

// Hardware truncates, but a compiler may have rounded first, so noise tries both ways.
float from_tf32_at_random(u32 code, Noise noise) {
  const float moved = narrowed_at_random(bit_cast<float>(code), 11, 126, noise);
  return bit_cast<float>(bit_cast<u32>(moved) & kTf32Bits);
}

// Says whether any is extreme.
bool find_powers(const float* __restrict values, float* __restrict powers, size_t size,
                 float least) {
  u32 extremes = 0;
  for (size_t n = 0; n < size; ++n) {
    const float power = std::max(binade_of(values[n]), least);
    powers[n] = values[n] == 0 ? 0 : power;
    extremes |= u32(power > kModerate) | (u32(power < 1 / kModerate) & u32(values[n] != 0));
  }
  return extremes != 0;
}

struct ElementTraits {
  u8 bits;
  double least_normal = 1;
};

constexpr std::array<ElementTraits, 18> kElementTraits{{{16, 0x1p-14},
                                                        {16, 0x1p-126},
                                                        {32, 0x1p-126},
                                                        {32, 0x1p-126},
                                                        {64, 0x1p-1022},
                                                        {8, 0x1p-6},
                                                        {8, 0x1p-14},
                                                        {6},
                                                        {6, 0x1p-2},
                                                        {4},
                                                        {8, 0x1p-127},
                                                        {1},
                                                        {4},
                                                        {4},
                                                        {8},
                                                        {8},
                                                        {32},
                                                        {32}}};

}  // namespace

u32 bits_of(Element element) { return kElementTraits[u32(element)].bits; }

double least_normal(Element element) { return kElementTraits[u32(element)].least_normal; }

template <class Real>
void decode(Element element, const u32* codes, Real* values, size_t size, Noise noise) {
  auto each = [&](auto convert) { convert_all(codes, values, size, convert); };
  switch (element) {
    case Element::f16:
      return each([](u32 code) { return from_f16(code); });
    case Element::bf16:
      return each([](u32 code) { return from_bf16(code); });
    case Element::tf32:
      if (noise.is_on()) return each([&](u32 c) { return from_tf32_at_random(c, noise); });
      return each([](u32 code) { return bit_cast<float>(code & kTf32Bits); });
    case Element::f32:
      return each([](u32 code) { return bit_cast<float>(code); });
    case Element::e4m3:
      return each([](u32 code) { return from_e4m3(code); });
    case Element::e5m2:
      return each([](u32 code) { return from_f16(code << 8); });
    case Element::e2m3:
      return each([](u32 code) { return from_finite<2, 3>(code); });
    case Element::e3m2:
      return each([](u32 code) { return from_finite<3, 2>(code); });
    case Element::e2m1:
      return each([](u32 code) { return from_finite<2, 1>(code); });
    case Element::ue8m0:
      return each([](u32 code) { return from_ue8m0(code); });
    case Element::b1:
      return each([](u32 code) { return s32(code & 1); });
    case Element::s4:
      return each([](u32 code) { return s32(code << 28) >> 28; });
    case Element::u4:
      return each([](u32 code) { return s32(code & 0xf); });
    case Element::s8:
      return each([](u32 code) { return s32(code << 24) >> 24; });
    case Element::u8:
      return each([](u32 code) { return s32(code & 0xff); });
    default:
      return each([](u32 code) { return s32(code); });
  }
}

template void decode(Element, const u32*, double*, size_t, Noise);

void encode(Element element, const double* values, u32* codes, size_t size, Noise noise) {
  using Limits = std::numeric_limits<s32>;
  auto each = [&](auto convert) { convert_all(values, codes, size, convert); };
  // Comparisons in this order turn a NaN, which only nonsense can give, into the lower bound.
  auto whole = [](double sum, double low, double high) {
    return u32(s64(sum > low ? std::min(sum, high) : low));
  };
  switch (element) {
    case Element::f16:
      if (!noise.is_on()) return each([](double sum) { return to_f16(float(sum)); });
      return each(
          [&](double sum) { return to_f16(narrowed_at_random(float(sum), 11, 14, noise)); });
    case Element::s32:
      return each([&](double sum) { return whole(sum, -0x1p62, 0x1p62); });
    case Element::s32_satfinite:
      return each([&](double sum) { return whole(sum, Limits::min(), Limits::max()); });
    default:
      return each([](double sum) { return sum != sum ? kSumNan : bit_cast<u32>(float(sum)); });
  }
}

void Factor::reshape(u32 new_lines, u32 new_depth) {
  lines = new_lines;
  depth = new_depth;
  codes.resize(size_t{lines} * depth);
  is_wide = is_moderate = false;
  picks.clear();
  spoilt.assign(lines, 0);
  is_spoilt = false;
}

void Factor::decode_as(Element element, const Summation& how, Noise noise, bool negates) {
  const size_t size = codes.size();
  narrow.values.resize(size);
  narrow.powers.resize(size);
  float* values = narrow.values.data();
  float* powers = narrow.powers.data();
  decode(element, codes.data(), values, size, noise);
  for (size_t n = 0; negates && n < size; ++n) values[n] = -values[n];
  least = least_normal(how.method == Method::widened ? Element::f16 : element);
  bool has_extremes = false;
  at_widest([&] { has_extremes = find_powers(values, powers, size, float(least)); });
  is_moderate = !has_extremes && element != Element::f32;
}

void Factor::widen() {
  if (is_wide) return;
  is_wide = true;
  wide.values.assign(narrow.values.begin(), narrow.values.end());
  wide.powers.resize(codes.size());
  convert_all(wide.values.data(), wide.powers.data(), codes.size(),
              [least = least](double value) { return power_of(value, least); });
}

// Each two bits of metadata place one unit of a row among four in B. A unit is a byte if the
// elements fit in one, and otherwise sixteen bits. Four lanes share two rows, eight apart; the
// selector says which of the four speak for them.
void Factor::pick_by(Registers& registers, Register metadata, u32 selector, u32 bits,
                     bool is_ordered) {
  // A bit for each value that two places may have together: adjacent, rising, or just different.
  constexpr u32 kWhole = 0x4010, kRising = 0x7310, kDifferent = 0x7bde;
  const u32 allowed = bits == 32 ? kWhole : is_ordered ? kRising : kDifferent;
  misplaced.clear();
  const u32 unit_bits = bits <= 8 ? 8 : 16;
  const u32 holders = depth * bits / unit_bits / 8;
  picks.resize(codes.size());
  for (u32 step = 0; step < depth; ++step) {
    const u32 unit = step * bits / unit_bits;
    for (u32 row = 0; row < lines; ++row) {
      const u32 holder = unit_bits == 8 ? unit / 16 * 2 + row / 8 : unit / 8;
      const u32 shift = 2 * (unit_bits == 8 ? unit % 16 : unit % 8 + row / 8 % 2 * 8);
      const u32 lane = row % 8 * 4 + (selector * holders + holder) % 4;
      const u32 place = unit / 2 * 4 + (registers.get(metadata, lane) >> shift & 3);
      picks[step * lines + row] =
          (place * unit_bits + step * bits % unit_bits) / bits % (2 * depth);
      if ((registers.undefined(metadata, lane) >> shift & 3) != 0) {
        spoil(row);
      } else if ((allowed & bit(registers.get(metadata, lane) >> (shift & ~3U) & 15)) == 0) {
        misplaced.push_back(step * lines + row);
      }
    }
  }
}

void Factor::check_metadata(Run& run, const Warp& warp, const Op& op) const {
  if (std::all_of(misplaced.begin(), misplaced.end(), [&](u32 at) { return codes[at] == 0; }))
    return;
  run.note(
      {.code = FaultCode::out_of_bounds,
       .site = op.site,
       .thread = warp.order.thread(0),
       .text =
           "the warp of {thread} gives `{opcode}` sparse metadata that the PTX ISA does not allow",
       .remedy =
           "name two different places in each four bits, and the lower first if it is ordered"});
}

void Factor::scale_by(Factor& scales, const Summation& how) {
  widen();
  scales.widen();
  is_moderate = false;
  auto& [values, powers] = wide;
  for (size_t step = 0; step < depth; ++step) {
    const size_t first = step * scales.depth / depth * lines;
    for (u32 line = 0; line < lines; ++line) {
      const size_t at = step * lines + line;
      values[at] *= scales.wide.values[first + line];
      powers[at] =
          scales.wide.powers[first + line] * (how.method == Method::grouped ? 1 : powers[at]);
    }
  }
  for (u32 line = 0; scales.is_spoilt && line < lines; ++line) {
    if (scales.spoilt[line] != 0) spoil(line);
  }
}

void Product::reshape(u32 m, u32 n, u32 k, bool is_sparse) {
  a.reshape(m, is_sparse ? k / 2 : k);
  b.reshape(n, k);
  codes.resize(size_t{m} * n);
  sums.resize(codes.size());
}

}  // namespace ptxscope
