// How many bytes of memory an x86-64 instruction touches. A page fault gives only the first.
#pragma once

#include <cstdint>
#include <string_view>

namespace ptxscope {

struct Width {
  unsigned bytes;
  bool is_sure;       // or else it is the most that it could be
  unsigned mask = 0;  // the number of the register that has a bit for each of its bytes, if any
};

namespace widths {

enum Prefix : std::uint8_t { none, x66, xF3, xF2 };

inline bool is_among(std::uint8_t code, std::string_view listed) {
  return listed.find(char(code)) != std::string_view::npos;
}

// SSE, AVX and AVX-512. Library code reads whole vectors past the end of a string, so none is sure.
inline Width of_vector(unsigned map, std::uint8_t code, unsigned prefix, bool is_wide,
                       unsigned bytes) {
  const unsigned scalar = is_wide ? 8 : 4;
  if (map == 1) {
    if (code == 0x2A && prefix >= xF3) return {scalar, false};
    if (prefix >= xF3 &&
        is_among(code, "\x10\x11\x2C\x2D\x51\x52\x53\x58\x59\x5A\x5C\x5D\x5E\x5F\xC2"))
      return {prefix == xF3 ? 4U : 8U, false};
    if (code == 0x2E || code == 0x2F) return {prefix == x66 ? 8U : 4U, false};
    if (prefix != xF3 && (code == 0x6E || code == 0x7E)) return {scalar, false};
    if (is_among(code, "\x7E\xD6") || (prefix < xF3 && is_among(code, "\x12\x13\x16\x17")))
      return {8, false};
    if (code == 0xC4) return {2, false};
  }
  const bool is_scalar_fma = code >= 0x99 && code <= 0xBF && code % 16 >= 9 && code % 2 == 1;
  if (map == 2 && is_scalar_fma) return {scalar, false};
  if (map == 2 && is_among(code, "\x18\x58")) return {4, false};
  if (map == 2 && is_among(code, "\x19\x59")) return {8, false};
  if (map == 3 && is_among(code, "\x14\x15\x16\x17\x20\x21\x22")) return {scalar, false};
  return {bytes, false};
}

}  // namespace widths

inline Width width_of(const std::uint8_t* at) {
  using namespace widths;
  unsigned prefix = none;
  bool is_short = false;
  for (; is_among(*at, "\x26\x2E\x36\x3E\x64\x65\x66\x67\xF0\xF2\xF3"); ++at) {
    is_short = is_short || *at == 0x66;
    prefix = *at == 0xF3 ? xF3 : *at == 0xF2 ? xF2 : prefix == none && is_short ? x66 : prefix;
  }
  const bool has_rex = *at >> 4 == 4;
  const bool is_wide = has_rex && (*at & 8) != 0;
  at += int(has_rex);
  const unsigned operand = is_wide ? 8 : is_short ? 2 : 4;
  switch (*at) {
    case 0xC5:
      return of_vector(1, at[2], at[1] & 3, false, 16 << (at[1] >> 2 & 1));
    case 0xC4:
      return of_vector(at[1] & 31, at[3], at[2] & 3, at[2] >> 7 != 0, 16 << (at[2] >> 2 & 1));
    case 0x62:
      if ((at[1] & 7) == 1 && (at[2] & 0x83) == xF2 && is_among(at[4], "\x6F\x7F")) {
        return {16U << (at[3] >> 5 & 3), false, at[3] & 7U};  // as in a short `memset`
      }
      return of_vector(at[1] & 7, at[4], at[2] & 3, at[2] >> 7 != 0, 16 << (at[3] >> 5 & 3));
    case 0x63:
      return {4, true};
    case 0x0F:
      if (is_among(at[1], "\xB0\xB6\xBE\xC0") || at[1] >> 4 == 9) return {1, true};
      if (is_among(at[1], "\xB7\xBF")) return {2, true};
      if (is_among(at[1], "\xAF\xB1\xB8\xBC\xBD\xC1\xC3") || at[1] >> 4 == 4)
        return {operand, true};
      if (at[1] == 0x38 || at[1] == 0x3A)
        return of_vector(at[1] == 0x38 ? 2 : 3, at[2], prefix, is_wide, 16);
      return of_vector(1, at[1], prefix, is_wide, 16);
    default:
      if (*at >> 3 == 0x1B) return {10, false};  // x87
      if (*at == 0x8F || (*at == 0xFF && (at[1] >> 3 & 7) >= 2)) return {8, true};
      return {*at % 2 == 0 ? 1 : operand, true};
  }
}

}  // namespace ptxscope
