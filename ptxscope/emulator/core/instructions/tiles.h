// A matrix in shared memory, as `wgmma` and `tcgen05` find it through a descriptor.
#pragma once

#include "instructions/clusters.h"
#include "instructions/products.h"
#include "races/agents.h"

namespace ptxscope {

constexpr u32 kChunkBytes = 16;  // no swizzle parts them

struct Descriptor {
  static Descriptor of_wgmma(u64 bits);
  static Descriptor of_tcgen05(u64 bits);

  u32 start = 0, leading_offset = 0, stride_offset = 0;  // in bytes
  u32 base_offset = 0;                                   // where the swizzle's pattern starts
  u32 row_bytes = kChunkBytes;   // of the swizzle's pattern; one chunk for none
  u32 unit_bytes = kChunkBytes;  // what the swizzle moves
};

// Which of a matrix's lines are wanted, and how its elements lie.
struct TileShape {
  u32 first_line, lines, depth;
  u32 bits;            // of an element
  u32 in_chunk;        // elements; those of 4 or 6 bits may leave the end of a chunk empty
  bool is_transposed;  // a chunk runs across the lines, and not along one
};

class Tile {
 public:
  using Chunk = std::array<u8, kChunkBytes>;

  // Reads with every check on. A tile that leaves its shared variable is noted, and undefined.
  void read(const Issuer& by, Agent& agent, Block& block, const Descriptor& from,
            const TileShape& shape);
  void unpack(Factor& factor, u32 first_line = 0) const;

  // By line and then along it; if it is transposed, by depth and then across the lines.
  std::vector<Chunk> data, undefined;

 private:
  void locate(Descriptor from);
  void check_races(Block& block, Agent& agent, u32 low, u32 high);
  template <class Visit>
  void for_elements(const std::vector<Chunk>& chunks, Visit visit) const;

  TileShape shape_{};
  bool has_undefined_ = false;
  std::vector<u32> offsets_;
  std::vector<u8> is_read_;
};

}  // namespace ptxscope
