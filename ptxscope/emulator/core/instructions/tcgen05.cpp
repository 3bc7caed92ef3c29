// `tcgen05.mma` and `tcgen05.cp`, which one thread issues. They are computed then and there, and
// what they touch belongs to an agent until a `tcgen05.commit` has been waited for.
#include "instructions/mbarriers.h"
#include "instructions/tensor_memory.h"
#include "instructions/tiles.h"
#include "races/presence.h"

namespace ptxscope {
namespace {

constexpr u32 kRows = TensorMemory::kRows;

struct CoreQueues {
  PerLane<Queue> by_lane;
};

// One thread's instruction. The mode says how many blocks take part: its own, or a pair.
class CoreAccess : public TensorAccess {
 public:
  explicit CoreAccess(const Issuer& by)
      : TensorAccess{by, TensorUse::core,
                     by.warp.extras.get<CoreQueues>().by_lane[by.lane].ticket(by.run)},
        agent_(run, warp, lane, op, ticket) {
    ++run.changes;
  }

  [[nodiscard]] Block& block(u32 n) const {
    Block& own = warp.block;
    if (op.mode == 1) return own;
    const u32 rank = own.rank / 2 * 2 + n;
    if (rank >= own.cluster.blocks.size()) throw Unknown{"`cta_group::2` needs a pair of blocks"};
    Block& found = *own.cluster.blocks[rank];
    require_running(*this, found, in_block(kSharedWindow, rank));
    return found;
  }
  const Tile& tile(Block& from, u64 descriptor, const TileShape& shape) {
    Tile& tile = from.extras.get<Tile>();
    tile.read(*this, agent_, from, Descriptor::of_tcgen05(descriptor), shape);
    if (run.observer != nullptr)
      run.observer->on_shared_bulk(op.site, tile.data.size() * kChunkBytes);
    return tile;
  }

 private:
  Agent agent_;
};

// What an instruction descriptor says.
struct MmaForm {
  MmaForm(MmaKind kind, u32 bits, u32 blocks) {
    auto field = [&](u32 first, u32 width) { return bits >> first & ((1U << width) - 1); };
    const bool is_scaled = kind >= MmaKind::mxf8f6f4;
    rows = (is_scaled ? field(27, 2) << 7 : field(24, 5) << 4) / blocks;
    columns = field(17, 6) << 3;
    a = input(kind, field(7, 3));
    b = input(kind, field(10, 3));
    in_chunk = kind == MmaKind::mxf4 ? 32 : std::min(8 * kChunkBytes / bits_of(a), 16U);
    d = is_scaled || field(4, 2) != 0 ? Element::f32 : Element::f16;
    if (kind == MmaKind::i8) d = field(3, 1) != 0 ? Element::s32_satfinite : Element::s32;
    scale = field(23, 1) != 0 ? Element::ue8m0 : Element::e4m3;
    negates = {field(13, 1) != 0, field(14, 1) != 0};
    transposes = {field(15, 1) != 0, field(16, 1) != 0};
    scale_bytes = {field(29, 2), field(4, 2)};
    const bool is_deeper = kind == MmaKind::mxf4 && field(31, 1) != 0;
    if (field(2, 1) != 0 || is_deeper || (rows != kRows && (rows != kRows / 2 || is_scaled)) ||
        columns - 1 >= 256 || columns % (8 * blocks) != 0) {
      throw Unknown{"the emulator does not know the shape in a `tcgen05.mma`'s descriptor"};
    }
  }

  u32 rows, columns;  // of one block's part of D
  u32 in_chunk;       // elements of A or B; the depth is two chunks
  Element a, b, d, scale;
  std::array<bool, 2> negates, transposes;
  std::array<u32, 2> scale_bytes;  // where the scales start in their cells

 private:
  static Element input(MmaKind kind, u32 code) {
    using E = Element;
    static const std::array<std::map<u32, Element>, 6> kCodes{
        {{{0, E::f16}, {1, E::bf16}},
         {{2, E::tf32}},
         {{0, E::e4m3}, {1, E::e5m2}, {3, E::e2m3}, {4, E::e3m2}, {5, E::e2m1}},
         {{0, E::u8}, {1, E::s8}},
         {{0, E::e4m3}, {1, E::e5m2}, {3, E::e2m3}, {4, E::e3m2}, {5, E::e2m1}},
         {{1, E::e2m1}}}};
    const auto found = kCodes[u32(kind)].find(code);
    if (found != kCodes[u32(kind)].end()) return found->second;
    throw Unknown{"a `tcgen05.mma`'s descriptor names a type that its kind does not have"};
  }
};

// The sources and the table of a `tensor_mma`. Those sources that it does not have are zeros.
enum MmaSource : u8 { kNoise, kD, kA, kB, kForm, kAdds, kScaleA, kScaleB, kFirstLaneMask };
enum MmaField : u8 { kKind, kIsAInTensorMemory, kStretches, kHalvings, kSummation };

class TensorProduct {
 public:
  explicit TensorProduct(CoreAccess& access)
      : access_(access),
        op_(access.op),
        form_(MmaKind(op_.table[kKind]), access.source(kForm), op_.mode),
        how_(&op_.table[kSummation]),
        product_(access.block(0).extras.get<Product>()),
        noise_{u32(access.source(kNoise))} {}

  void run() {
    for (u32 n = 0; n < op_.mode; ++n) {
      TensorMemory& memory = access_.block(n).extras.get<TensorMemory>();
      product_.reshape(form_.rows, form_.columns, 2 * form_.in_chunk);
      take_a(access_.block(n), memory);
      take_b();
      if (op_.table[kStretches] != 0) {
        scale(memory, product_.a, 0);
        scale(memory, product_.b, 1);
      }
      add_to(memory, kFirstLaneMask + n * kRows / 32);
      access_.run.tallies[op_.site].flops += u64{2} * form_.rows * form_.columns * product_.a.depth;
    }
  }

 private:
  // Calls `visit` with the first of each sixteen rows, and the lane that it lies in. Sixty-four
  // rows of one block take half of each quarter of the lanes.
  template <class Visit>
  void for_bands(u32 address, Visit visit) const {
    const u32 spread = form_.rows == kRows || op_.mode == 2 ? 1 : 2;
    for (u32 row = 0; row < form_.rows; row += TensorMemory::kBandRows) {
      visit(row, (address >> 16) + row * spread);
    }
  }

  void take_a(Block& block, TensorMemory& memory) {
    Factor& a = product_.a;
    const u32 bits = bits_of(form_.a);
    if (op_.table[kIsAInTensorMemory] == 0) {
      const TileShape shape{0, a.lines, a.depth, bits, form_.in_chunk, form_.transposes[0]};
      access_.tile(block, access_.source(kA), shape).unpack(a);
      return a.decode_as(form_.a, how_, noise_, form_.negates[0]);
    }
    const u32 address = access_.source(kA);
    const u32 in_cell = form_.in_chunk / 4;
    const u32 padding = bits == 4 && in_cell == 4 ? 2 : 0;  // it lies in the middle of its byte
    for_bands(address, [&](u32 first_row, u32 lane) {
      const Patch patch{lane, TensorMemory::kBandRows, address & 0xffff, a.depth / in_cell};
      const bool is_inside = memory.touch(access_, patch, false);
      for (u32 row = first_row; row < first_row + patch.lanes; ++row) {
        for (u32 step = 0; step < a.depth; ++step) {
          const size_t cell =
              TensorMemory::cell(lane + row - first_row, patch.column + step / in_cell);
          const u32 shift = step % in_cell * (32 / in_cell) + padding;
          a.codes[step * a.lines + row] = is_inside ? memory.data[cell] >> shift : 0;
          if (!is_inside || memory.undefined[cell] >> shift << (32 - bits) != 0) a.spoil(row);
        }
      }
    });
    a.decode_as(form_.a, how_, noise_, form_.negates[0]);
  }

  // Each block of a pair holds half of its columns.
  void take_b() {
    Factor& b = product_.b;
    const TileShape shape{
        0, b.lines / op_.mode, b.depth, bits_of(form_.b), form_.in_chunk, form_.transposes[1]};
    for (u32 n = 0; n < op_.mode; ++n) {
      access_.tile(access_.block(n), access_.source(kB), shape).unpack(b, n * shape.lines);
    }
    b.decode_as(form_.b, how_, noise_, form_.negates[1]);
  }

  // A column has the scales of 32 lines, and each quarter of the lanes must have a copy of B's.
  void scale(TensorMemory& memory, Factor& factor, u32 side) {
    Factor& scales = product_.scales;
    scales.reshape(factor.lines, op_.table[kStretches]);
    const u32 address = access_.source(kScaleA + side);
    const Patch patch{0, kRows, address & 0xffff, (factor.lines + 31) / 32};
    const bool is_inside = memory.touch(access_, patch, false);
    for (u32 line = 0; line < scales.lines; ++line) {
      for (u32 n = 0; n < scales.depth; ++n) {
        const u32 shift = (form_.scale_bytes[side] + n) % 4 * 8;
        const size_t first =
            TensorMemory::cell(side == 0 ? line : line % 32, patch.column + line / 32);
        const u8 code = is_inside ? memory.data[first] >> shift : 0;
        scales.codes[n * scales.lines + line] = code;
        for (size_t cell = first; cell < first + (side == 0 ? 1 : kRows); cell += 32) {
          const bool is_sound = is_inside && u8(memory.undefined[cell] >> shift) == 0 &&
                                u8(memory.data[cell] >> shift) == code;
          if (!is_sound) scales.spoil(line);
        }
      }
    }
    scales.decode_as(form_.scale, how_, {});
    factor.scale_by(scales, how_);
  }

  // Calls `visit` with each band of each column: the column, the first row, and its cell.
  // A pair's sixty-four rows have the later half of their columns in the later half of the lanes.
  template <class Visit>
  void for_cells(u32 address, Visit visit) const {
    const u32 width = form_.columns / halves();
    for (u32 column = 0; column < form_.columns; ++column) {
      const u32 first = address + column % width + (column / width * form_.rows << 16);
      for_bands(first, [&](u32 row, u32 lane) {
        visit(column, row, TensorMemory::cell(lane, first & 0xffff));
      });
    }
  }
  [[nodiscard]] u32 halves() const { return form_.rows != kRows && op_.mode == 2 ? 2 : 1; }

  void add_to(TensorMemory& memory, size_t first_mask) {
    constexpr u32 kBand = TensorMemory::kBandRows;
    const u32 address = access_.source(kD);
    bool is_inside = true;
    for (u32 half = 0; half < halves(); ++half) {
      for_bands(address + (half * form_.rows << 16), [&](u32 /*row*/, u32 lane) {
        const Patch patch{lane, kBand, address & 0xffff, form_.columns / halves()};
        is_inside = is_inside && memory.touch(access_, patch, true);
      });
    }
    if (!is_inside) return;
    u32* codes = product_.codes.data();
    std::vector<double>& sums = product_.sums;
    const bool adds = access_.source(kAdds) != 0;
    if (adds) {
      for_cells(address, [&](u32 column, u32 row, size_t cell) {
        std::memcpy(codes + column * form_.rows + row, &memory.data[cell], kBand * sizeof(u32));
      });
      decode(form_.d, codes, sums.data(), sums.size());
    } else {
      std::fill(sums.begin(), sums.end(), 0);
    }
    for (size_t n = 0; op_.table[kHalvings] != 0 && n < sums.size(); ++n) {
      sums[n] /= bit(op_.table[kHalvings] % 16);
    }
    access_.run.steps += product_.accumulate(product_.b, product_.a, form_.d, how_, noise_);
    encode(form_.d, sums.data(), codes, sums.size(), noise_);
    std::array<Mask, kRows / 32> disabled;
    for (size_t n = 0; n < disabled.size(); ++n) disabled[n] = access_.source(first_mask + n);
    const u32 kept = !adds ? 0 : form_.d == Element::f16 ? 0xffff : ~0U;
    for_cells(address, [&](u32 column, u32 row, size_t cell) {
      const Mask off = disabled[cell % kRows / 32] >> cell % 32;
      const u32* __restrict from = codes + column * form_.rows + row;
      const u8* __restrict spoilt = &product_.a.spoilt[row];
      const u32 spoilt_column = product_.b.spoilt[column];
      u32* __restrict data = &memory.data[cell];
      u32* __restrict undefined = &memory.undefined[cell];
      for (u32 n = 0; n < kBand; ++n) {
        const bool is_off = (off & kLaneBits[n]) != 0;
        const u32 bits = -u32(((undefined[n] & kept) | spoilt[n] | spoilt_column) != 0);
        data[n] = is_off ? data[n] : from[n];
        undefined[n] = is_off ? undefined[n] : bits;
      }
    });
  }

  CoreAccess& access_;
  const Op& op_;
  MmaForm form_;
  Summation how_;
  Product& product_;
  Noise noise_;
};

void multiply_in_tensor_memory(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.for_lanes_in_turn(lanes, [&](u32 lane) {
    CoreAccess access({run, warp, lane, op});
    TensorProduct(access).run();
  });
}

bool has_blocks(const Op& op) { return op.mode == 1 || op.mode == 2; }

bool is_valid_tensor_product(const Op& op) {
  return has_blocks(op) && op.table.size() == kSummation + Summation::kFields &&
         Summation::is_valid(&op.table[kSummation]) && op.table[kKind] <= u32(MmaKind::mxf4) &&
         op.table[kStretches] <= 4 && op.sources.size() == kFirstLaneMask + op.mode * kRows / 32;
}

// The sources are the address and the descriptor. The size is a row's chunks, and the table has,
// for each quarter of the lanes, which 32 rows it gets.
void copy_to_tensor_memory(Run& run, Warp& warp, const Op& op, Mask lanes) {
  constexpr u32 kChunkCells = kChunkBytes / sizeof(u32);
  const u32 rows = (*std::max_element(op.table.begin(), op.table.end()) + 1) * 32;
  run.for_lanes_in_turn(lanes, [&](u32 issuer) {
    CoreAccess access({run, warp, issuer, op});
    const Patch patch = Patch::at(access.source(0), kRows, op.size * kChunkCells);
    for (u32 n = 0; n < op.mode; ++n) {
      TensorMemory& memory = access.block(n).extras.get<TensorMemory>();
      const Tile& tile = access.tile(access.block(n), access.source(1),
                                     {0, rows, patch.columns, 32, kChunkCells, false});
      if (!memory.touch(access, patch, true)) continue;
      for (u32 lane = 0; lane < kRows; ++lane) {
        for (u32 column = 0; column < patch.columns; ++column) {
          const size_t chunk =
              (op.table[lane / 32] * 32 + lane % 32) * op.size + column / kChunkCells;
          const size_t byte = column % kChunkCells * sizeof(u32);
          const size_t cell = TensorMemory::cell(lane, patch.column + column);
          memory.data[cell] = load<u32>(&tile.data[chunk][byte]);
          memory.undefined[cell] = load<u32>(&tile.undefined[chunk][byte]);
        }
      }
    }
  });
}

bool is_valid_tensor_copy(const Op& op) {
  return has_blocks(op) && op.size - 1U < 2 && op.table.size() == 4 &&
         *std::max_element(op.table.begin(), op.table.end()) < 4;
}

// The sources are the mbarrier's generic address, and the blocks to tell; none for just that one.
void commit_to_mbarrier(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.for_lanes_in_turn(lanes, [&](u32 lane) {
    Queue& queue = warp.extras.get<CoreQueues>().by_lane[lane];
    queue.commit();
    const Issuer by{run, warp, lane, op};
    // What the products followed, whoever waits for them follows too.
    Clock done = warp.order.published(bit(lane), run.tick());
    done.join(queue.done(0));
    const u64 address = by.source(0);
    const Mask ranks = by.source(1);
    if (ranks == 0) arrive_after(by, address, done, 1);
    for_lanes(ranks, [&](u32 rank) { arrive_after(by, in_block(address, rank), done, 1); });
  });
}

}  // namespace

std::vector<Operation> tcgen05_operations() {
  return {
      {.name = "tensor_mma",
       .handler = multiply_in_tensor_memory,
       .flow = Flow::access,
       .is_valid = is_valid_tensor_product,
       .is_agent = true},
      {.name = "tensor_copy",
       .handler = copy_to_tensor_memory,
       .flow = Flow::access,
       .sources = 2,
       .is_valid = is_valid_tensor_copy,
       .is_agent = true},
      {.name = "tensor_commit", .handler = commit_to_mbarrier, .flow = Flow::access, .sources = 2}};
}

}  // namespace ptxscope
