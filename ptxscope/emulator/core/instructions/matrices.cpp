// Matrices that lie in one warp's registers: moving their elements between lanes, and `mma`.
#include <utility>

#include "execution/run.h"
#include "instructions/products.h"

namespace ptxscope {
namespace {

bool any_tainted(const Registers& registers, const Op& op) {
  return std::any_of(op.sources.begin(), op.sources.end(),
                     [&](Register each) { return registers.tainted(each.slot) != 0; });
}

template <class T, class Pick>
void pick_all(T* __restrict to, const u32* __restrict places, size_t size, Pick pick) {
#pragma GCC unroll 8
  for (size_t n = 0; n < size; ++n) to[n] = pick(places[n]);
}

constexpr size_t kMostRearranged = 4;

// The table names, for each part of each result in each lane, a part among the sources.
template <class Part>
void rearrange(Run& /*run*/, Warp& warp, const Op& op, Mask /*lanes*/) {
  constexpr size_t kParts = sizeof(Slot) / sizeof(Part);
  Registers& registers = warp.registers;
  std::array<Slot, kMostRearranged> values;
  std::array<Slot, kMostRearranged> undefined;
  const bool is_tainted = any_tainted(registers, op);
  for (size_t n = 0; n < op.sources.size(); ++n) {
    std::memcpy(&values[n], registers.lanes(op.sources[n].slot), sizeof(Slot));
    for (u32 lane = 0; is_tainted && lane < kLanes; ++lane) {
      undefined[n].lanes[lane] = registers.undefined({op.sources[n].slot}, lane);
    }
  }
  for (size_t n = 0; n < op.results.size(); ++n) {
    auto pick = [from = &op.table[n * kParts]](const void* among, void* into) {
      pick_all(static_cast<Part*>(into), from, kParts,
               [&](u32 at) { return static_cast<const Part*>(among)[at]; });
    };
    pick(values.data(), registers.lanes(op.results[n].slot));
    registers.define(op.results[n].slot, kAllLanes);
    if (!is_tainted) continue;
    PerLane<u32> bits;
    pick(undefined.data(), bits.data());
    for (u32 lane = 0; lane < kLanes; ++lane) {
      registers.set_undefined(op.results[n], lane, bits[lane]);
    }
  }
}

template <class Part>
bool is_valid_rearrangement(const Op& op) {
  constexpr size_t kParts = sizeof(Slot) / sizeof(Part);
  return op.sources.size() <= kMostRearranged && op.table.size() == op.results.size() * kParts &&
         std::all_of(op.table.begin(), op.table.end(),
                     [&](u32 at) { return at < op.sources.size() * kParts; });
}

// The table of a `multiply`, whose first source is the noise's seed. Its last is the
// metadata, if A is sparse. After these fields come those of a `Summation`; then the places of the
// elements of A, B, their scales and C, in the orders that `Product` keeps them; then, for each
// part of each result in each lane, its element of D.
//
// A place counts bits through the other sources, as if each had 64 bits in each lane.
struct Fragments {
  static constexpr size_t kOwnFields = 12;
  static constexpr size_t kFields = kOwnFields + Summation::kFields;
  static constexpr size_t kMostSources = 32;

  explicit Fragments(const std::vector<u32>& table)
      : m(table[0]),
        n(table[1]),
        k(table[2]),
        stretches(table[3]),
        a(Element(table[4])),
        b(Element(table[5])),
        scale(Element(table[6])),
        c(Element(table[7])),
        sum(Element(table[8])),
        d(Element(table[9])),
        sparse_bits(table[10]),
        selector(table[11]),
        how(&table[kOwnFields]) {}
  [[nodiscard]] size_t places() const {
    return m * (sparse_bits != 0 ? k / 2 : k) + n * k + (m + n) * stretches + m * n;
  }
  [[nodiscard]] u32 parts() const { return d == Element::f16 ? 2 : 1; }

  u32 m, n, k;
  u32 stretches;  // of k, each with its own scale; 0 for none
  Element a, b, scale, c, sum, d;
  u32 sparse_bits;  // that an element of a sparse A takes in its register; 0 if it is dense
  u32 selector;
  Summation how;
};

bool is_valid_multiplication(const Op& op) {
  const std::vector<u32>& table = op.table;
  if (table.size() < Fragments::kFields || op.sources.size() > Fragments::kMostSources + 1) {
    return false;
  }
  auto all_below = [&](size_t from, size_t to, size_t limit) {
    return std::all_of(table.data() + from, table.data() + to, [&](u32 at) { return at < limit; });
  };
  const Fragments own(table);
  const size_t results_at = Fragments::kFields + own.places();
  return all_below(0, 4, Factor::kMostDepth + 1) && (own.m | own.n) % 8 == 0 &&
         all_below(4, 10, u32(Element::s32_satfinite) + 1) && own.sparse_bits <= 32 &&
         Summation::is_valid(&table[Fragments::kOwnFields]) &&
         table.size() == results_at + op.results.size() * kLanes * own.parts() &&
         all_below(Fragments::kFields, results_at, (op.sources.size() - 1) * kLanes * kPlaceBits) &&
         all_below(results_at, table.size(), own.m * own.n);
}

class Multiplication {
 public:
  Multiplication(Run& run, Warp& warp, const Op& op)
      : run_(run),
        warp_(warp),
        registers_(warp.registers),
        op_(op),
        product_(warp.block.extras.get<Product>()),
        own_(op.table),
        noise_{registers_.lanes(op.sources[0].slot)[0]},
        is_tainted_(any_tainted(registers_, op)),
        next_(op.table.data() + Fragments::kFields) {}

  void run() {
    for (size_t n = 1; n < op_.sources.size(); ++n) {
      const Register source = op_.sources[n];
      u64* to = &words_[(n - 1) * kLanes];
      if (source.wide) {
        std::copy_n(registers_.lanes<u64>(source.slot), kLanes, to);
      } else {
        std::copy_n(registers_.lanes(source.slot), kLanes, to);
      }
    }
    product_.reshape(own_.m, own_.n, own_.k, own_.sparse_bits != 0);
    take(product_.a, own_.a);
    if (own_.sparse_bits != 0) {
      product_.a.pick_by(registers_, op_.sources.back(), own_.selector, own_.sparse_bits,
                         op_.mode == kHasOrderedMetadata);
      product_.a.check_metadata(run_, warp_, op_);
    }
    take(product_.b, own_.b);
    for (Factor* scaled : {&product_.a, &product_.b}) {
      if (own_.stretches == 0) break;
      product_.scales.reshape(scaled->lines, own_.stretches);
      take(product_.scales, own_.scale);
      scaled->scale_by(product_.scales, own_.how);
    }
    const u32* c_places = next_;
    take(product_.codes, product_.sums, own_.c);
    if (own_.c != Element::f64) {
      decode(own_.c, product_.codes.data(), product_.sums.data(), product_.sums.size());
    }
    run_.steps += product_.accumulate(product_.a, product_.b, own_.sum, own_.how, noise_);
    if (is_tainted_) find_spoilt(c_places);
    give_results();
  }

 private:
  // An f64 goes straight to `values`, and any other to `codes`.
  void take(std::vector<u32>& codes, std::vector<double>& values, Element element) {
    const u32* places = std::exchange(next_, next_ + codes.size());
    const size_t size = codes.size();
    const u8* bytes = reinterpret_cast<const u8*>(words_.data());
    if (element == Element::f64) {
      values.resize(size);
      for (size_t n = 0; n < size; ++n) values[n] = load<double>(bytes + places[n] / 8);
    } else if (bits_of(element) % 8 == 0) {
      pick_all(codes.data(), places, size, [&](u32 at) { return load<u32>(bytes + at / 8); });
    } else {
      pick_all(codes.data(), places, size,
               [&](u32 at) { return load<u32>(bytes + at / 8) >> at % 8; });
    }
  }

  void take(Factor& factor, Element element) {
    for (size_t n = 0; is_tainted_ && n < factor.codes.size(); ++n) {
      if (is_undefined(next_[n], element)) factor.spoil(n % factor.lines);
    }
    take(factor.codes, factor.wide.values, element);
    if (element != Element::f64) return factor.decode_as(element, own_.how, noise_);
    factor.wide.powers.resize(factor.codes.size());
    factor.is_wide = true;
  }

  [[nodiscard]] bool is_undefined(u32 place, Element element) const {
    const u32 word = place / kPlaceBits;
    const u64 bits = registers_.undefined(op_.sources[1 + word / kLanes], word % kLanes);
    return bits >> place % kPlaceBits << (64 - bits_of(element)) != 0;
  }

  // An undefined element spoils the whole row or column that it goes into.
  void find_spoilt(const u32* c_places) {
    for (u32 at = 0; at < own_.m * own_.n; ++at) {
      spoilt_.push_back(product_.a.spoilt[at / own_.n] != 0 ||
                        product_.b.spoilt[at % own_.n] != 0 || is_undefined(c_places[at], own_.c));
    }
  }

  void give_results() {
    const std::vector<double>& sums = product_.sums;
    const u32* codes = product_.codes.data();
    encode(own_.d, sums.data(), product_.codes.data(), sums.size(), noise_);
    const u32 parts = own_.parts();
    for (const Register result : op_.results) {
      const u32* from = std::exchange(next_, next_ + kLanes * parts);
      u32* to = registers_.lanes(result.slot);
      if (result.wide) {
        pick_all(registers_.lanes<double>(result.slot), from, kLanes,
                 [&](u32 at) { return sums[at]; });
      } else if (parts == 1) {
        pick_all(to, from, kLanes, [&](u32 at) { return codes[at]; });
      } else {
        for (size_t n = 0; n < kLanes; ++n)
          to[n] = codes[from[2 * n]] | codes[from[2 * n + 1]] << 16;
      }
      registers_.define(result.slot, kAllLanes);
      for (u32 lane = 0; is_tainted_ && lane < kLanes; ++lane) {
        const u64 low = spoilt_[from[parts * lane]] ? 0xffff : 0;
        const u64 high = spoilt_[from[parts * lane + parts - 1]] ? ~u64{0xffff} : 0;
        registers_.set_undefined(result, lane, low | high);
      }
    }
  }

  Run& run_;
  const Warp& warp_;
  Registers& registers_;
  const Op& op_;
  Product& product_;
  Fragments own_;
  Noise noise_;
  bool is_tainted_;
  const u32* next_;                                              // in the table
  std::array<u64, Fragments::kMostSources * kLanes + 1> words_;  // a read may pass the last
  std::vector<bool> spoilt_;                                     // of D
};

void multiply(Run& run, Warp& warp, const Op& op, Mask /*lanes*/) {
  Multiplication(run, warp, op).run();
}

}  // namespace

std::vector<Operation> matrix_operations() {
  return {
      {.name = "rearrange.b8", .handler = rearrange<u8>, .is_valid = is_valid_rearrangement<u8>},
      {.name = "rearrange.b16", .handler = rearrange<u16>, .is_valid = is_valid_rearrangement<u16>},
      {.name = "multiply", .handler = multiply, .sources = 1, .is_valid = is_valid_multiplication}};
}

}  // namespace ptxscope
