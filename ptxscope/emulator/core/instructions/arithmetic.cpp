// The pure operations, each a function of one lane. Lowering builds the rest of PTX from these.
// They run on idle lanes too, so none may trap on any input.
#include <limits>
#include <type_traits>

#include "execution/program.h"
#include "instructions/noise.h"

namespace ptxscope {
namespace {

template <class T>
struct Source {
  explicit Source(const void* slot) : lanes(static_cast<const T*>(slot)) {}
  T operator[](u32 lane) const { return lanes[lane]; }

  const T* lanes;
};

// All lanes have the same seed, so what follows from it is worked out once.
template <>
struct Source<Noise> {
  explicit Source(const void* slot) : noise(*static_cast<const Noise*>(slot)) {}
  Noise operator[](u32 /*lane*/) const { return noise; }

  Noise noise;
};

template <class F, class R, class... A>
[[gnu::flatten]] void each_lane(void* result, const void* a, const void* b, const void* c,
                                const void* d) {
  auto apply = [result](const Source<A>... sources) {
    auto* to = static_cast<R*>(result);
#pragma GCC ivdep
    for (u32 lane = 0; lane < kLanes; ++lane) to[lane] = F{}(sources[lane]...);
  };
  [&]<size_t... N>(std::index_sequence<N...>) {
    const std::array<const void*, 4> sources{a, b, c, d};
    apply(Source<A>(sources[N])...);
  }(std::index_sequence_for<A...>{});
}

template <class F, class R, class... A>
[[gnu::flatten, PTXSCOPE_WIDE]] void each_lane_wide(void* result, const void* a, const void* b,
                                                    const void* c, const void* d) {
  each_lane<F, R, A...>(result, a, b, c, d);
}

class Table {
 public:
  template <class F>
  void add(const std::string& name, F /*compute*/, Spread spread = Spread::all) {
    add<F>(name, spread, &F::operator());
  }
  template <class F>
  void add_long(const std::string& name, F compute) {
    add(name, compute);
    if (has_wide_vectors()) operations.back().pure = wide<F>(&F::operator());
  }
  std::vector<Operation> operations;

 private:
  template <class F, class R, class... A>
  void add(const std::string& name, Spread spread, R (F::* /*signature*/)(A...) const) {
    static_assert(sizeof(R) >= sizeof(u32));
    append(name, each_lane<F, R, A...>, spread, sizeof...(A));
  }
  template <class F, class R, class... A>
  static Pure wide(R (F::* /*signature*/)(A...) const) {
    return each_lane_wide<F, R, A...>;
  }
  [[gnu::noinline]] void append(const std::string& name, Pure pure, Spread spread, u32 sources) {
    operations.push_back(
        {.name = name, .pure = pure, .spread = spread, .results = 1, .sources = sources});
  }
};

u32 truth(bool holds) { return -u32(holds); }

template <class T>
constexpr u32 kBits = 8 * sizeof(T);

template <class U>
void add_bits(Table& t, const std::string& type) {
  t.add("mov" + type, [](U a) { return a; }, Spread::moves_one);
  t.add("select" + type, [](U a, U b, u32 p) { return p != 0 ? a : b; }, Spread::moves_two);
  t.add("and" + type, [](U a, U b) { return a & b; }, Spread::bit_and);
  t.add("or" + type, [](U a, U b) { return a | b; }, Spread::bit_or);
  t.add("xor" + type, [](U a, U b) { return a ^ b; }, Spread::bit_xor);
  t.add("shl" + type, [](U a, u32 n) { return n < kBits<U> ? a << n : 0; }, Spread::moves_one);
  t.add("add" + type, [](U a, U b) { return a + b; });
  t.add("sub" + type, [](U a, U b) { return a - b; });
  t.add("mul" + type, [](U a, U b) { return a * b; });
  t.add("mad" + type, [](U a, U b, U c) { return a * b + c; });
  t.add("eq" + type, [](U a, U b) { return truth(a == b); });
  t.add("ne" + type, [](U a, U b) { return truth(a != b); });
  t.add("popc" + type, [](U a) { return u32(__builtin_popcountll(a)); });
  t.add("clz" + type, [](U a) { return a == 0 ? kBits<U> : __builtin_clzll(a) - (64 - kBits<U>); });
  auto reverse = [](U a) {
    U flipped = 0;
    for (u32 n = 0; n < kBits<U>; ++n) flipped = flipped << 1 | (a >> n & 1);
    return flipped;
  };
  t.add("brev" + type, reverse, Spread::moves_one);
}

// The ISA leaves division by zero open; GPUs give all ones.
template <class T>
T divide(T a, T b, bool wants_remainder) {
  using U = std::make_unsigned_t<T>;
  if (b == 0) return T(~U{0});
  if (std::is_signed_v<T> && b == T(-1)) return wants_remainder ? 0 : T(-U(a));
  return wants_remainder ? a % b : a / b;
}

// It saturates. NaN gives 0, but the top bit alone where 64 bits are involved.
template <class T, class F>
T to_integer(F value) {
  using Limits = std::numeric_limits<T>;
  if (value != value) return sizeof(T) == 8 || sizeof(F) == 8 ? T(u64{1} << (kBits<T> - 1)) : 0;
  if (value >= F(Limits::max())) return Limits::max();
  return value <= F(Limits::min()) ? Limits::min() : T(value);
}

template <class T, class Wider>
void add_integers(Table& t, const std::string& type) {
  auto shift = [](T a, u32 n) { return n < kBits<T> ? a >> n : a >> (kBits<T> - 1) >> 1; };
  t.add("shr" + type, shift, Spread::moves_one);
  t.add("lt" + type, [](T a, T b) { return truth(a < b); });
  t.add("le" + type, [](T a, T b) { return truth(a <= b); });
  t.add("min" + type, [](T a, T b) { return a < b ? a : b; });
  t.add("max" + type, [](T a, T b) { return a > b ? a : b; });
  t.add("div" + type, [](T a, T b) { return divide(a, b, false); });
  t.add("rem" + type, [](T a, T b) { return divide(a, b, true); });
  t.add("mulhi" + type, [](T a, T b) { return T(Wider(a) * b >> kBits<T>); });
  t.add("cvt.f32" + type, [](T a) { return float(a); });
  t.add("cvt.f64" + type, [](T a) { return double(a); });
  t.add("cvt" + type + ".f32", [](float a) { return to_integer<T>(a); });
  t.add("cvt" + type + ".f64", [](double a) { return to_integer<T>(a); });
}

template <class F, class U>
void add_floats(Table& t, const std::string& type) {
  t.add("add" + type, [](F a, F b) { return a + b; });
  t.add("sub" + type, [](F a, F b) { return a - b; });
  t.add("mul" + type, [](F a, F b) { return a * b; });
  t.add("div" + type, [](F a, F b) { return a / b; });
  t.add("fma" + type, [](F a, F b, F c) { return std::fma(a, b, c); });
  t.add("sqrt" + type, [](F a) { return std::sqrt(a); });
  t.add("rsqrt" + type, [](F a) { return F(1 / std::sqrt(double(a))); });
  t.add("min" + type, [](F a, F b) { return extreme<F, U, true>(a, b); });
  t.add("max" + type, [](F a, F b) { return extreme<F, U, false>(a, b); });
  t.add("eq" + type, [](F a, F b) { return truth(a == b); });
  t.add("lt" + type, [](F a, F b) { return truth(a < b); });
  t.add("le" + type, [](F a, F b) { return truth(a <= b); });
  t.add("ne" + type, [](F a, F b) { return truth(a < b) | truth(a > b); });
  t.add("nan" + type, [](F a, F b) { return truth(a != a) | truth(b != b); });
  t.add("sat" + type, [](F a) { return a > 0 ? std::min<F>(a, 1) : 0; });
  t.add("relu" + type, [](F a) { return a <= 0 ? 0 : a; });
  t.add("rni" + type, [](F a) { return std::nearbyint(a); });
  t.add("rzi" + type, [](F a) { return std::trunc(a); });
  t.add("rmi" + type, [](F a) { return std::floor(a); });
  t.add("rpi" + type, [](F a) { return std::ceil(a); });
  t.add("flush" + type, [](F a) {
    return std::abs(a) < std::numeric_limits<F>::min() ? std::copysign(F{0}, a) : a;
  });
}

// Each takes a seed after its operands.
template <class F>
void add_random_roundings(Table& t, const std::string& type) {
  t.add_long("random_add" + type, [](F a, F b, Noise noise) { return sum_at_random(a, b, noise); });
  t.add_long("random_sub" + type,
             [](F a, F b, Noise noise) { return sum_at_random(a, -b, noise); });
  t.add_long("random_mul" + type, [](F a, F b, Noise noise) {
    return at_random(a * b, std::fma(a, b, -(a * b)), noise);
  });
  t.add_long("random_div" + type, [](F a, F b, Noise noise) {
    return at_random(a / b, std::fma(-(a / b), b, a) / b, noise);
  });
  t.add_long("random_sqrt" + type, [](F a, Noise noise) {
    const F root = std::sqrt(a);
    return at_random(root, std::fma(-root, root, a) / (2 * root), noise);
  });
  t.add_long("random_fma" + type, [](F a, F b, F c, Noise noise) {
    const F nearest = std::fma(a, b, c);
    const F product = a * b;
    const F lost = error_of_sum(product, c, product + c) + std::fma(a, b, -product);
    return at_random(nearest, (product + c - nearest) + lost, noise, c);
  });
  t.add_long("random_round" + type, [](F a, u32 format, Noise noise, u32 turn) {
    return narrowed_at_random(a, format & 0xff, format >> 8 & 0xff, noise, turn);
  });
  t.add_long("shake" + type, [](F a, F size, Noise noise) {
    const F moved = a + size * noise.sign_for(a);
    return moved == moved ? moved : a;
  });
}

// By Taylor's series in double precision, which vectorises where the C library's does not.
float power_of_two(float exponent) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  constexpr int kTerms = 12;
  const double x = std::min(std::max(exponent, -200.0F), 200.0F);
  const double shifted = x + kRounder;
  const double fraction = (x - (shifted - kRounder)) * M_LN2;
  double sum = 1;
#pragma GCC unroll 12
  for (int n = kTerms; n > 0; --n) sum = 1 + sum * fraction * (1.0 / n);
  return float(sum * bit_cast<double>((bit_cast<u64>(shifted) + 1023) << 52));
}

// `.ftz` rounds as if the exponent had no bound, and then flushes. So a result that reaches the
// least normal number only by a subnormal's coarser rounding is flushed too, which its double
// shows.
float flush_result(float result, float doubled) {
  constexpr float kLeast = std::numeric_limits<float>::min();
  constexpr float kNext = kLeast * (1 + std::numeric_limits<float>::epsilon());
  const float limit = std::abs(doubled) < 2 * kLeast ? kNext : kLeast;
  return std::abs(result) < limit ? std::copysign(0.0F, result) : result;
}

void add_functions(Table& t) {
  t.add_long("ex2.f32", [](float a) { return power_of_two(a); });
  t.add("lg2.f32", [](float a) { return float(std::log2(double(a))); });
  t.add("sin.f32", [](float a) { return float(std::sin(double(a))); });
  t.add("cos.f32", [](float a) { return float(std::cos(double(a))); });
  t.add("tanh.f32", [](float a) { return float(std::tanh(double(a))); });
  t.add_long("odd_fma.f32", [](float a, float b, float c) { return fma_to_odd(a, b, c); });
  // Under --use_fast_math these are most of a kernel.
  t.add_long("add.ftz.f32", [](float a, float b) { return flush(flush(a) + flush(b)); });
  t.add_long("sub.ftz.f32", [](float a, float b) { return flush(flush(a) - flush(b)); });
  t.add_long("mul.ftz.f32", [](float a, float b) {
    return flush_result(flush(a) * flush(b), 2 * flush(a) * flush(b));
  });
  t.add_long("div.ftz.f32", [](float a, float b) {
    return flush_result(flush(a) / flush(b), 2 * flush(a) / flush(b));
  });
  t.add_long("fma.ftz.f32", [](float a, float b, float c) {
    return flush_result(std::fma(flush(a), flush(b), flush(c)),
                        std::fma(2 * flush(a), flush(b), 2 * flush(c)));
  });
}

void add_conversions(Table& t) {
  t.add("cvt.u64.u32", [](u32 a) { return u64{a}; }, Spread::moves_one);
  t.add("cvt.s64.s32", [](s32 a) { return s64{a}; }, Spread::moves_one);
  t.add("low.b64", [](u64 a) { return u32(a); }, Spread::moves_one);
  t.add("high.b64", [](u64 a) { return u32(a >> 32); }, Spread::moves_one);
  t.add("pack.b64", [](u32 a, u32 b) { return u64{b} << 32 | a; }, Spread::moves_two);
  t.add("pack.b32", [](u32 a, u32 b) { return b << 16 | (a & 0xffff); }, Spread::moves_two);
  t.add("mulwide.u32", [](u32 a, u32 b) { return u64{a} * b; });
  t.add("mulwide.s32", [](s32 a, s32 b) { return s64{a} * b; });
  t.add("cvt.f64.f32", [](float a) { return double(a); });
  t.add("cvt.f32.f64", [](double a) { return float(a); });
  t.add("cvt.f32.f16", [](u32 a) { return from_f16(a); });
  t.add("cvt.f32.bf16", [](u32 a) { return from_bf16(a & 0xffff); });
  t.add("cvt.f32.e4m3", [](u32 a) { return from_e4m3(a); });
  t.add("cvt.f32.e5m2", [](u32 a) { return from_f16(a << 8); });
  t.add_long("cvt.f16.f32", [](float a) { return to_f16(a); });
  t.add("cvt.bf16.f32", [](float a) { return to_bf16(a); });
  t.add("cvt.e4m3.f32", [](float a) { return to_e4m3(a); });
  t.add("cvt.e5m2.f32", [](float a) { return to_f16(a) >> 8; });
  // `format` has the precision in its low byte, and minus the least exponent in the next.
  t.add_long("round.f64", [](double a, u32 format, u32 mode) {
    return round_to(a, int(format & 0xff), -int(format >> 8 & 0xff), mode);
  });
}

u32 permute(u32 a, u32 b, u32 selector) {
  u32 result = 0;
#pragma GCC unroll 4
  for (u32 position = 0; position < 4; ++position) {
    const u32 choice = selector >> 4 * position;
    const u32 byte = ((choice & 4) != 0 ? b : a) >> 8 * (choice & 3) & 0xff;
    result |= ((choice & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * position;
  }
  return result;
}

u32 find_nth_set(u32 mask, u32 base, s32 offset) {
  if (offset == 0) return base < kLanes && (mask & bit(base)) != 0 ? base : ~0U;
  s64 left = std::abs(s64{offset});
  for (u32 at = base; at < kLanes; at += offset > 0 ? 1 : -1) {
    if ((mask & bit(at)) != 0 && --left == 0) return at;
  }
  return ~0U;
}

}  // namespace

std::vector<Operation> pure_operations() {
  Table t;
  add_bits<u32>(t, ".b32");
  add_bits<u64>(t, ".b64");
  add_integers<u32, u64>(t, ".u32");
  add_integers<s32, s64>(t, ".s32");
  add_integers<u64, __uint128_t>(t, ".u64");
  add_integers<s64, __int128_t>(t, ".s64");
  add_floats<float, u32>(t, ".f32");
  add_floats<double, u64>(t, ".f64");
  add_random_roundings<float>(t, ".f32");
  add_random_roundings<double>(t, ".f64");
  add_functions(t);
  add_conversions(t);
  t.add("prmt.b32", [](u32 a, u32 b, u32 c) { return permute(a, b, c); }, Spread::moves_two);
  t.add("fns.b32", [](u32 mask, u32 base, s32 n) { return find_nth_set(mask, base, n); });
  return t.operations;
}

}  // namespace ptxscope
