#include "instructions/tiles.h"

#include "instructions/async_copies.h"

namespace ptxscope {
namespace {

constexpr u32 kPatternRowBytes = 128;  // a swizzle takes its key from the address above these

Descriptor common_fields(u64 bits) {
  auto bytes_at = [&](u32 shift) { return u32(bits >> shift & 0x3fff) * kChunkBytes; };
  return {bytes_at(0), bytes_at(16), bytes_at(32), u32(bits >> 49 & 7)};
}

template <u32 kBits>
u32 element_of(const Tile::Chunk& chunk, u32 n) {
  const u8* first = &chunk[n * kBits / 8];
  if constexpr (kBits == 32) return load<u32>(first);
  if constexpr (kBits == 16) return load<u16>(first);
  if constexpr (kBits == 6) return load<u16>(first) >> n * kBits % 8 & 0x3f;
  return *first >> n * kBits % 8 & 0xff >> (8 - std::min(kBits, 8U));
}

}  // namespace

Descriptor Descriptor::of_wgmma(u64 bits) {
  constexpr std::array<u32, 4> kRowBytes{kChunkBytes, 128, 64, 32};
  Descriptor found = common_fields(bits);
  found.row_bytes = kRowBytes[bits >> 62];
  return found;
}

Descriptor Descriptor::of_tcgen05(u64 bits) {
  constexpr std::array<u32, 8> kRowBytes{kChunkBytes, 128, 128, 0, 64, 0, 32, 0};
  Descriptor found = common_fields(bits);
  found.row_bytes = kRowBytes[bits >> 61];
  found.unit_bytes = bits >> 61 == 1 ? 2 * kChunkBytes : kChunkBytes;
  if (found.row_bytes == 0 || (bits >> 46 & 7) != 1) {
    throw Unknown{"a matrix descriptor has a reserved value in one of its fields"};
  }
  if ((bits >> 52 & 1) != 0) {
    throw Unknown{"the emulator does not know a matrix descriptor with an absolute stride"};
  }
  return found;
}

// By the PTX ISA's table of canonical layouts.
void Tile::locate(const Descriptor from) {
  const bool is_swizzled = from.row_bytes != kChunkBytes;
  const u32 in_row = from.row_bytes / kChunkBytes;
  const u32 keys = from.row_bytes / from.unit_bytes;
  const u32 rows = 8 * kChunkBytes / from.unit_bytes;  // in one pattern
  // The step to the next pattern down the rows, and to the next along them.
  const bool are_swapped = shape_.is_transposed && !is_swizzled;
  const u32 down = are_swapped ? from.leading_offset : from.stride_offset;
  const u32 along = are_swapped ? from.stride_offset : from.leading_offset;
  const u32 first_row = shape_.is_transposed ? 0 : shape_.first_line;
  const u32 first_chunk = shape_.is_transposed ? shape_.first_line / shape_.in_chunk : 0;
  const u32 all_rows = shape_.is_transposed ? shape_.depth : shape_.lines;
  const u32 chunks = (shape_.is_transposed ? shape_.lines : shape_.depth) / shape_.in_chunk;
  offsets_.resize(size_t{all_rows} * chunks);
  u32* next = offsets_.data();
  for (u32 row = first_row; row < first_row + all_rows; ++row) {
    const u32 start =
        from.start + (row & (rows - 1)) * from.row_bytes + (row >> lowest(rows)) * down;
    for (u32 chunk = first_chunk; chunk < first_chunk + chunks; ++chunk) {
      const u32 plain =
          start + (chunk & (in_row - 1)) * kChunkBytes + (chunk >> lowest(in_row)) * along;
      *next++ =
          plain ^ ((plain / kPatternRowBytes - from.base_offset) & (keys - 1)) * from.unit_bytes;
    }
  }
}

// In as few ranges as there can be.
void Tile::check_races(Block& block, Agent& agent, u32 low, u32 high) {
  is_read_.assign((high - low) / kChunkBytes, 0);
  u8* is_read = is_read_.data();
  for (const u32 offset : offsets_) is_read[(offset - low) / kChunkBytes] = 1;
  for (auto first = is_read_.begin(); first != is_read_.end();) {
    const auto last = std::find(first, is_read_.end(), 0);
    agent.access(block.shared, low + (first - is_read_.begin()) * kChunkBytes,
                 (last - first) * kChunkBytes, Touch::read);
    first = std::find(last, is_read_.end(), 1);
  }
}

void Tile::read(const Issuer& by, Agent& agent, Block& block, const Descriptor& from,
                const TileShape& shape) {
  if ((shape.is_transposed ? shape.lines : shape.depth) % shape.in_chunk != 0) {
    throw Unknown{"the emulator does not know a matrix that ends within 16 bytes"};
  }
  Run& run = by.run;
  shape_ = shape;
  locate(from);
  data.resize(offsets_.size());
  undefined.resize(offsets_.size());
  u32 low = ~0U;
  u32 high = 0;
  for (const u32 offset : offsets_) {
    low = std::min(low, offset);
    high = std::max(high, offset + kChunkBytes);
  }
  // A descriptor has no room for the number of its variable, so that is the one which it starts in.
  const auto* own = std::find_if(run.shared_variables.begin(), run.shared_variables.end(),
                                 [&](Extent each) { return from.start - each.start < each.size; });
  const u32 number = (own - run.shared_variables.begin()) % kSharedVariables;
  const Extent variable = run.shared_variables[number];
  if (low < variable.start || high > variable.start + variable.size) {
    const u32 outside = low < variable.start ? low : high - kChunkBytes;
    run.note(by.fault(FaultCode::out_of_bounds,
                      kSharedWindow + (number << kSharedOffsetBits) + outside,
                      "out of bounds: the `{opcode}` of {thread} reads {place}"));
    for (Chunk& chunk : data) chunk.fill(0);
    for (Chunk& chunk : undefined) chunk.fill(run.unwritten_bits);
    has_undefined_ = true;
    return;
  }
  check_races(block, agent, low, high);
  u64 any = 0;
  const u8* bytes = block.shared.data;
  const u8* mask = block.shared.mask();
  Chunk* next = data.data();
  Chunk* next_undefined = undefined.data();
  for (const u32 offset : offsets_) {
    *next++ = load<Chunk>(bytes + offset);
    *next_undefined++ = load<Chunk>(mask + offset);
    any |= load<u64>(mask + offset) | load<u64>(mask + offset + sizeof(u64));
  }
  has_undefined_ = any != 0;
  if (!has_undefined_ || &block != &by.warp.block) return;
  const auto first = std::find_if(undefined.begin(), undefined.end(),
                                  [](const Chunk& each) { return each != Chunk{}; });
  suspect_early_read(by, run.shared_address(offsets_[first - undefined.begin()]), kChunkBytes);
}

// Calls `visit` with each element's line, its depth and its bits.
template <class Visit>
void Tile::for_elements(const std::vector<Chunk>& chunks, Visit visit) const {
  auto walk = [&]<u32 kBits, u32 kInChunk>() {
    const Chunk* next = chunks.data();
    const u32 lines = shape_.lines;
    const u32 depth = shape_.depth;
    for (size_t step = 0; shape_.is_transposed && step < depth; ++step) {
      for (size_t line = 0; line < lines; line += kInChunk) {
        const Chunk chunk = *next++;
        for (u32 n = 0; n < kInChunk; ++n) visit(line + n, step, element_of<kBits>(chunk, n));
      }
    }
    for (size_t line = 0; !shape_.is_transposed && line < lines; ++line) {
      for (size_t step = 0; step < depth; step += kInChunk) {
        const Chunk chunk = *next++;
        for (u32 n = 0; n < kInChunk; ++n) visit(line, step + n, element_of<kBits>(chunk, n));
      }
    }
  };
  switch (shape_.bits) {
    case 32:
      return walk.template operator()<32, 4>();
    case 16:
      return walk.template operator()<16, 8>();
    case 8:
      return walk.template operator()<8, 16>();
    case 1:
      return walk.template operator()<1, 128>();
    case 6:
      return walk.template operator()<6, 16>();
    default:
      return shape_.in_chunk == 16 ? walk.template operator()<4, 16>()
                                   : walk.template operator()<4, 32>();
  }
}

void Tile::unpack(Factor& factor, u32 first_line) const {
  for_elements(data,
               [codes = factor.codes.data() + first_line, lines = factor.lines](
                   size_t line, size_t step, u32 bits) { codes[step * lines + line] = bits; });
  if (!has_undefined_) return;
  for_elements(undefined, [&](size_t line, size_t /*step*/, u32 bits) {
    if (bits != 0) factor.spoil(first_line + line);
  });
}

}  // namespace ptxscope
