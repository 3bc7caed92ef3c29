// The first half of the race check: a summary for each cell of memory, which proves nearly every
// access ordered. Where it cannot, the launch is run again with that word's whole history kept.
#pragma once

#include <vector>

#include "ordering.h"

namespace ptxscope {

// Some accesses, as the least group that holds their threads and the time of the latest.
struct Summary {
  static constexpr u32 kTimeBits = 29;

  u32 who = 0;
  u32 packed = 0;  // 0 for no access, since time starts at 1

  Summary() = default;
  Summary(u32 thread, Group group, u32 time, bool is_atomic)
      : who(thread), packed(time << 3 | u32(group) << 1 | u32(is_atomic)) {}

  [[nodiscard]] bool empty() const { return packed == 0; }
  [[nodiscard]] u32 time() const { return packed >> 3; }
  [[nodiscard]] Group group() const { return Group(packed >> 1 & 3); }
  // All are strong, at a scope that holds every thread that can reach the cell.
  [[nodiscard]] bool is_atomic() const { return (packed & 1) != 0; }
};

struct Cell {
  Summary reads, writes;
};

// A cell is as wide as the narrowest access so far.
class Cells {
 public:
  [[nodiscard]] bool fit(u32 access_bytes) const { return access_bytes >> shift_ != 0; }
  [[nodiscard]] u32 width() const { return 1U << shift_; }
  [[nodiscard]] size_t footprint() const { return cells_.size() * sizeof(Cell); }
  Cell& at(u32 offset) { return cells_[offset >> shift_]; }

  void split(u32 page_bytes, u32 access_bytes) {
    const u32 shift = lowest(access_bytes);
    std::vector<Cell> finer((page_bytes + access_bytes - 1) >> shift);
    for (size_t n = 0; !cells_.empty() && n < finer.size(); ++n) {
      finer[n] = cells_[n >> (shift_ - shift)];
    }
    cells_ = std::move(finer);
    shift_ = shift;
  }

 private:
  std::vector<Cell> cells_;
  u32 shift_ = kLanes - 1;  // wider than any access
};

// One instruction's view of the cells. Each method says whether the access is surely in no race.
struct Screen {
  const WarpOrder& order;
  u32 now;
  u32 horizon;  // nothing earlier matters to any thread: in shared memory, the last barrier
  bool is_atomic;

  bool read(Cell& cell, u32 lane) const {
    const bool is_safe = follows(cell.writes, lane);
    cell.reads = with(cell.reads, lane);
    return is_safe;
  }
  bool write(Cell& cell, u32 lane) const {
    const bool is_safe = follows(cell.writes, lane) && follows(cell.reads, lane);
    cell.writes = with(cell.writes, lane);
    return is_safe;
  }
  // For a read made some time ago, when its thread may have known less than it does now.
  void add_read(Cell& cell, u32 lane) const {
    const Summary earlier = cell.reads;
    const u32 thread = order.thread(lane);
    cell.reads = earlier.time() < horizon ? Summary(thread, Group::thread, now, false)
                                          : Summary(thread, holding(earlier, thread),
                                                    std::max(now, earlier.time()), false);
  }

 private:
  static Group holding(Summary earlier, u32 thread) {
    const u32 apart = WarpOrder::distance(earlier.who, earlier.group(), thread);
    return Group(u32(apart != 0) + u32(apart >= kLanes) + u32(apart >= kBlockThreads));
  }
  [[nodiscard]] bool follows(Summary earlier, u32 lane) const {
    return earlier.time() < horizon || (is_atomic && earlier.is_atomic()) ||
           order.knows(lane, earlier.who, earlier.group(), earlier.time());
  }
  // Whatever follows this access follows those that it knows, so they need no place in the group.
  [[nodiscard]] Summary with(Summary earlier, u32 lane) const {
    const u32 thread = order.thread(lane);
    if (earlier.time() < horizon) return {thread, Group::thread, now, is_atomic};
    const bool is_known = order.knows(lane, earlier.who, earlier.group(), earlier.time());
    return {thread, is_known ? Group::thread : holding(earlier, thread), now,
            is_atomic && earlier.is_atomic()};
  }
};

}  // namespace ptxscope
