// What each access costs the memory system, in Nsight Compute's terms.
#pragma once

#include <unordered_map>
#include <vector>

#include "memory/observer.h"

namespace ptxscope {

class Traffic final : public MemoryObserver {
 public:
  // L1 is first in, first out, with room for this many lines. With none, every sector misses.
  Traffic(size_t sites, u64 cached_lines)
      : rows_(2 * sites), warps_(2 * sites), cached_lines_(cached_lines) {}

  void on_shared(Requester by, Direction direction, Mask lanes, const PerLane<u32>& offset,
                 u32 bytes) override;
  void on_global(Requester by, Direction direction, Mask lanes, const PerLane<u64>& address,
                 u32 bytes) override;
  void on_shared_bulk(u32 site, u64 bytes) override;
  void on_global_bulk(u32 site, Direction direction, u64 address, u64 bytes) override;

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
