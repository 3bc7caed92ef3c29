// Operations across the lanes of a warp. A `converge` before each has brought them together.
#include <limits>

#include "run.h"

namespace ptxscope {
namespace {

// emulator/warps.py and emulator/matrices.py have the same orders.
enum class Shuffle : u8 { up, down, butterfly, index };
enum class Reduction : u8 { add, bit_and, bit_or, bit_xor, min_u32, max_u32, min_s32, max_s32 };
enum class Elements : u8 { f32, f64, s32, s32_saturated };

// The results are the value and whether its lane was in range; the sources are the value, the
// lane, the clamp and the members.
void shuffle(Run& run, Warp& warp, const Op& op, Mask lanes) {
  Registers& registers = warp.registers;
  for (const u32 control : {1, 2}) {
    run.require_defined(warp, op, op.sources[control].slot, lanes, Trouble::undefined_address);
  }
  const u32* given = registers.lanes(op.sources[1].slot);
  const u32* clamps = registers.lanes(op.sources[2].slot);
  const u32* members = registers.lanes(op.sources[3].slot);
  const auto mode = Shuffle(op.mode);
  PerLane<u32> other;
  PerLane<u32> is_valid;
  for (s32 lane = 0; lane < s32(kLanes); ++lane) {
    const s32 b = s32(given[lane] % kLanes);
    const s32 segment = s32((clamps[lane] >> 8) % kLanes);
    const s32 limit = (lane & segment) | (s32(clamps[lane] % kLanes) & ~segment);
    s32 named = mode == Shuffle::up ? lane - b : lane + b;
    named = mode == Shuffle::butterfly ? lane ^ b : named;
    named = mode == Shuffle::index ? (lane & segment) | (b & ~segment) : named;
    is_valid[lane] = -u32(mode == Shuffle::up ? named >= limit : named <= limit);
    other[lane] = is_valid[lane] != 0 ? named : lane;
  }
  const Register source = op.sources[0];
  const Mask absent = lanes & lanes_where([&](u32 lane) {
                        return ((members[lane] & lanes) >> other[lane] & 1) == 0;
                      });
  const Mask tainted = registers.tainted(source.slot) != 0 ? lanes : 0;
  PerLane<u32> values;
  PerLane<u32> undefined;
  for (u32 lane = 0; lane < kLanes; ++lane)
    values[lane] = registers.lanes(source.slot)[other[lane]];
  for_lanes(tainted, [&](u32 lane) { undefined[lane] = registers.undefined(source, other[lane]); });
  registers.blend(op.results[0].slot, lanes, values.data());
  registers.blend(op.results[1].slot, lanes, is_valid.data());
  registers.define(op.results[0].slot, lanes);
  registers.define(op.results[1].slot, lanes);
  for_lanes(tainted,
            [&](u32 lane) { registers.set_undefined(op.results[0], lane, undefined[lane]); });
  // A lane that takes no part has no value to give.
  if (run.unwritten_bits != 0) registers.undefine(op.results[0].slot, absent);
}

// For these the sources are a value and the members. `compute` is given a lane and its members.
template <class Compute>
void across_members(Warp& warp, const Op& op, Mask lanes, bool is_bitwise, Compute compute) {
  Registers& registers = warp.registers;
  PerLane<Mask> members;
  PerLane<u32> results;
  const Mask tainted = registers.tainted(op.sources[0].slot);
  for_lanes(lanes, [&](u32 lane) {
    members[lane] = lanes & registers.lanes(op.sources[1].slot)[lane];
    results[lane] = compute(lane, members[lane]);
  });
  for_lanes(lanes, [&](u32 lane) {
    const Mask undefined = tainted & members[lane];
    registers.set(op.results[0], lane, results[lane],
                  is_bitwise ? undefined : -u32(undefined != 0));
  });
}

void ballot(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  const Mask holds = warp.registers.true_lanes(op.sources[0].slot);
  across_members(warp, op, lanes, true,
                 [&](u32 /*lane*/, Mask members) { return holds & members; });
}

void match(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  auto value = [&](u32 lane) { return warp.registers.get(op.sources[0], lane); };
  across_members(warp, op, lanes, false, [&](u32 own, Mask members) {
    return members & lanes_where([&](u32 lane) { return value(lane) == value(own); });
  });
}

u32 combine(Reduction reduction, u32 a, u32 b) {
  switch (reduction) {
    case Reduction::add:
      return a + b;
    case Reduction::bit_and:
      return a & b;
    case Reduction::bit_or:
      return a | b;
    case Reduction::bit_xor:
      return a ^ b;
    case Reduction::min_u32:
      return std::min(a, b);
    case Reduction::max_u32:
      return std::max(a, b);
    case Reduction::min_s32:
      return std::min<s32>(s32(a), s32(b));
    default:
      return std::max<s32>(s32(a), s32(b));
  }
}

void reduce(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  const u32* values = warp.registers.lanes(op.sources[0].slot);
  Mask last_members = 0;
  u32 total = 0;
  across_members(warp, op, lanes, false, [&](u32 /*lane*/, Mask members) {
    if (members == last_members || members == 0) return total;
    last_members = members;
    total = values[lowest(members)];
    for_lanes(members & (members - 1),
              [&](u32 lane) { total = combine(Reduction(op.mode), total, values[lane]); });
    return total;
  });
}

// Its tally counts as skipped the lanes in which a comparison fails.
void observe(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.tallies[op.site].skipped += count(lanes & ~warp.registers.true_lanes(op.sources[0].slot));
}

void require_whole(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  if (lanes != kAllLanes)
    throw Fault{Trouble::partial_warp, op.site, warp.order.thread(lowest(lanes))};
}

bool any_tainted(const Registers& registers, const Op& op) {
  return std::any_of(op.sources.begin(), op.sources.end(),
                     [&](Register each) { return registers.tainted(each.slot) != 0; });
}

constexpr u32 kHalves = 2 * kLanes;  // in a slot
constexpr size_t kMostRearranged = 4;

// The table names, for each half of each result in each lane, a half among the sources.
void rearrange(Run& /*run*/, Warp& warp, const Op& op, Mask /*lanes*/) {
  Registers& registers = warp.registers;
  std::array<u16, kMostRearranged * kHalves> halves;
  std::array<u16, kMostRearranged * kHalves> undefined;
  const bool is_tainted = any_tainted(registers, op);
  for (size_t n = 0; n < op.sources.size(); ++n) {
    std::memcpy(&halves[n * kHalves], registers.lanes(op.sources[n].slot), sizeof(Slot));
    for (size_t at = 0; is_tainted && at < kHalves; ++at) {
      undefined[n * kHalves + at] = registers.undefined(op.sources[n], at / 2) >> 16 * (at % 2);
    }
  }
  for (size_t n = 0; n < op.results.size(); ++n) {
    const u32* from = &op.table[n * kHalves];
    u16* result = registers.lanes<u16>(op.results[n].slot);
    for (u32 at = 0; at < kHalves; ++at) result[at] = halves[from[at]];
    registers.define(op.results[n].slot, kAllLanes);
    for (size_t at = 0; is_tainted && at < kHalves; at += 2) {
      registers.set_undefined(op.results[n], at / 2,
                              u32(undefined[from[at + 1]]) << 16 | undefined[from[at]]);
    }
  }
}

bool is_valid_rearrangement(const Op& op) {
  return op.sources.size() <= kMostRearranged && op.table.size() == op.results.size() * kHalves &&
         std::all_of(op.table.begin(), op.table.end(),
                     [&](u32 at) { return at < op.sources.size() * kHalves; });
}

// A product's table has m, n and k; then for each element of A, B and C, by rows, its place among
// the sources' lanes; then for each of the results' lanes, its place in D.
struct Product {
  static constexpr u32 kColumns = 8;  // n is a multiple of it
  static constexpr size_t kMostElements = 1024;
  static constexpr size_t kMostSources = 128;

  explicit Product(const Op& op)
      : m(op.table[0]),
        n(op.table[1]),
        k(op.table[2]),
        a(op.table.data() + 3),
        b(a + m * k),
        c(b + k * n),
        d(c + m * n) {}

  size_t m, n, k;
  const u32 *a, *b, *c, *d;
};

bool is_valid_product(const Op& op) {
  if (op.table.size() < 3 || op.sources.size() > Product::kMostSources) return false;
  const size_t m = op.table[0];
  const size_t n = op.table[1];
  const size_t k = op.table[2];
  if (std::max({m, n, k, m * k, k * n, m * n}) > Product::kMostElements ||
      n % Product::kColumns != 0 ||
      op.table.size() != 3 + m * k + k * n + m * n + op.results.size() * kLanes) {
    return false;
  }
  const Product product(op);
  return std::all_of(product.a, product.d,
                     [&](u32 at) { return at < op.sources.size() * kLanes; }) &&
         std::all_of(product.d, product.d + op.results.size() * kLanes,
                     [&](u32 at) { return at < m * n; });
}

// An undefined element spoils the whole row or column that it goes into.
void taint_product(Registers& registers, const Op& op, const Product& p) {
  auto is_tainted = [&](u32 at) {
    return (registers.tainted(op.sources[at / kLanes].slot) & bit(at % kLanes)) != 0;
  };
  std::vector<bool> rows(p.m);
  std::vector<bool> columns(p.n);
  for (size_t at = 0; at < p.m * p.k; ++at) rows[at / p.k] = rows[at / p.k] || is_tainted(p.a[at]);
  for (size_t at = 0; at < p.k * p.n; ++at)
    columns[at % p.n] = columns[at % p.n] || is_tainted(p.b[at]);
  std::vector<Mask> tainted(op.results.size());
  for (size_t n = 0; n < op.results.size(); ++n) {
    tainted[n] = lanes_where([&](u32 lane) {
      const u32 at = p.d[n * kLanes + lane];
      return rows[at / p.n] || columns[at % p.n] || is_tainted(p.c[at]);
    });
  }
  for (size_t n = 0; n < op.results.size(); ++n) {
    registers.define(op.results[n].slot, kAllLanes);
    registers.undefine(op.results[n].slot, tainted[n]);
  }
}

template <class T>
T narrowed(double sum, Elements elements) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    const double bound = 0x1p62;
    const bool saturates = elements == Elements::s32_saturated;
    return T(s64(std::clamp<double>(sum, saturates ? Limits::min() : -bound,
                                    saturates ? Limits::max() : bound)));
  }
  return T(sum);
}

// Sums in double precision, and rounds once.
template <class T>
void multiply_as(Registers& registers, const Op& op) {
  const Product p(op);
  std::array<double, Product::kMostSources * kLanes> given;
  std::array<double, Product::kMostElements> b;
  std::array<double, Product::kMostElements> d;
  for (size_t n = 0; n < op.sources.size(); ++n) {
    std::copy_n(registers.lanes<T>(op.sources[n].slot), kLanes, &given[n * kLanes]);
  }
  for (size_t at = 0; at < p.k * p.n; ++at) b[at] = given[p.b[at]];
  for (size_t row = 0; row < p.m; ++row) {
    for (size_t first = 0; first < p.n; first += Product::kColumns) {
      using Row =
          double __attribute__((vector_size(Product::kColumns * sizeof(double) / 2), aligned(8)));
      Row left{};
      Row right{};
      for (size_t step = 0; step < p.k; ++step) {
        const double a = given[p.a[row * p.k + step]];
        const auto* from = reinterpret_cast<const Row*>(&b[step * p.n + first]);
        left += a * from[0];
        right += a * from[1];
      }
      auto* to = reinterpret_cast<Row*>(&d[row * p.n + first]);
      to[0] = left;
      to[1] = right;
    }
  }
  for (size_t n = 0; n < op.results.size(); ++n) {
    T* result = registers.lanes<T>(op.results[n].slot);
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const u32 at = p.d[n * kLanes + lane];
      result[lane] = narrowed<T>(d[at] + given[p.c[at]], Elements(op.mode));
    }
  }
}

void multiply(Run& /*run*/, Warp& warp, const Op& op, Mask /*lanes*/) {
  Registers& registers = warp.registers;
  if (any_tainted(registers, op)) {
    taint_product(registers, op, Product(op));
  } else {
    for (const Register result : op.results) registers.define(result.slot, kAllLanes);
  }
  switch (Elements(op.mode)) {
    case Elements::f32:
      return multiply_as<float>(registers, op);
    case Elements::f64:
      return multiply_as<double>(registers, op);
    default:
      return multiply_as<s32>(registers, op);
  }
}

}  // namespace

std::vector<Operation> warp_operations() {
  return {{.name = "shuffle", .handler = shuffle, .results = 2, .sources = 4},
          {.name = "ballot", .handler = ballot, .results = 1, .sources = 2},
          {.name = "match", .handler = match, .results = 1, .sources = 2},
          {.name = "reduce", .handler = reduce, .results = 1, .sources = 2},
          {.name = "observe", .handler = observe, .sources = 1},
          {.name = "require_whole", .handler = require_whole},
          {.name = "rearrange", .handler = rearrange, .is_valid = is_valid_rearrangement},
          {.name = "multiply", .handler = multiply, .is_valid = is_valid_product}};
}

}  // namespace ptxscope
