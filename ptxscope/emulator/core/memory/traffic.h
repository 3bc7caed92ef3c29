// What each access costs the memory system, in Nsight Compute's terms. docs/estimate.md has them.
#pragma once

#include <unordered_map>
#include <vector>

#include "execution/lanes.h"

namespace ptxscope {

constexpr u32 kSectorBytes = 32;
constexpr u32 kLineBytes = 128;
constexpr u32 kWidths = 3;  // an access's own, then 8 and 16 bytes, as ptxas may merge it

// One site's requests to one space. emulator/traffic.py has the same fields.
struct Requests {
  u64 site = 0;
  u64 is_shared = 0;
  u64 requests = 0;
  u64 lanes = 0;
  u64 addresses = 0;  // distinct within each request
  u64 sectors = 0;
  u64 ideal_sectors = 0;
  u64 lines = 0;
  u64 misses = 0;             // sectors that went to L2
  u64 missed_lines = 0;       // each is one request to L2
  u64 missed_requests = 0;    // that waited for any, or for one that another warp had just missed
  u64 partial_sectors = 0;    // of which a store wrote only some bytes
  u64 turns = 0;              // the most lanes at one address, summed over the requests
  u64 blocks = 1, warps = 0;  // that came to it, if the run is of one block
  std::array<u64, kWidths> wavefronts{}, ideal_wavefronts{};
  // The request that wasted the most.
  u64 worst_excess = 0;
  u64 worst_lanes = 0;
  PerLane<u64> worst_addresses{};
};

// A line of global memory that was touched. emulator/traffic.py has the same fields.
struct Line {
  u64 address = 0;
  u64 read = 0, written = 0, cached = 0;  // a bit for each sector; `read` if before any write
  u64 arrival = 0;                        // in L1, counted in lines
  u64 written_words = 0;                  // a bit for each, even if written in part
  // Atomics go one after another: at one address, and at one line a sector at a time.
  u64 address_turns = 0, sector_turns = 0;
};

enum class Direction : u8 { load, store, atomic };

struct Requester {
  u32 site;
  u32 warp;  // in its block
};

class Traffic {
 public:
  // L1 is first in, first out, with room for this many lines. With none, every sector misses.
  Traffic(size_t sites, u64 cached_lines)
      : rows_(2 * sites), warps_(2 * sites), cached_lines_(cached_lines) {}

  // One warp's request, of `bytes` for each lane.
  void add_shared(Requester by, Direction direction, Mask lanes, const PerLane<u32>& offset,
                  u32 bytes);
  void add_global(Requester by, Direction direction, Mask lanes, const PerLane<u64>& address,
                  u32 bytes);
  // Bytes that a copy engine or a tensor core moves, with no conflict and past L1.
  void add_shared_bulk(u32 site, u64 bytes);
  void add_global_bulk(u32 site, Direction direction, u64 address, u64 bytes);

  std::vector<Requests> requests;
  std::vector<Line> lines;  // none are kept unless there is an L1

 private:
  // For each sector of a line: the access that brought it to L1, and the warps that have had it.
  struct Fetch {
    std::array<u32, kLineBytes / kSectorBytes> sites{}, warps{};
  };

  Requests& row(u32 site, bool is_shared);
  Requests& row(Requester by, bool is_shared);
  bool waits(Requester by, u64 address, u32 sectors, bool has_missed);
  Line& line_at(u64 address);
  u32 misses(u64 address, u32 sectors, Direction direction);
  void add_writes(Requests& own, Direction direction, Mask lanes, const PerLane<u64>& address,
                  u32 bytes);

  std::vector<u32> rows_;       // by site and space: its place in `requests`, plus one
  std::vector<u32> warps_;      // likewise: a bit for each warp that came
  std::vector<Fetch> fetches_;  // for each of `lines`
  std::unordered_map<u64, u32> places_;
  u64 cached_lines_;
  u64 arrivals_ = 0;
};

}  // namespace ptxscope
