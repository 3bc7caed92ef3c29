// The first half of the race check: a summary for each cell of memory, which proves nearly every
// access ordered. Where it cannot, the launch is run again with that word's whole history kept.
#pragma once

#include <vector>

#include "races/ordering.h"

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

// A cell is as wide as the narrowest access so far. Many pages are only written, so reads and
// writes are kept apart.
struct Cells {
  std::vector<Summary> reads, writes;  // each is empty until the first of its kind
  u32 shift = kLanes - 1;              // wider than any access

  [[nodiscard]] size_t footprint() const {
    return (reads.size() + writes.size()) * sizeof(Summary);
  }
  [[nodiscard]] bool fit(u32 access_bytes, bool for_writes) const {
    return access_bytes >> shift != 0 && !(for_writes ? writes : reads).empty();
  }
  void refit(u32 page_bytes, u32 access_bytes, bool for_writes) {
    const u32 finer = std::min(shift, lowest(access_bytes));
    for (std::vector<Summary>* kind : {&reads, &writes}) {
      const bool is_wanted = kind == (for_writes ? &writes : &reads);
      if (kind->empty() ? !is_wanted : finer == shift) continue;
      std::vector<Summary> split((page_bytes >> finer) + 1);
      for (size_t n = 0; !kind->empty() && n < split.size(); ++n)
        split[n] = (*kind)[n >> (shift - finer)];
      *kind = std::move(split);
    }
    shift = finer;
  }
};

// One instruction's view of the cells.
struct Screen {
  const WarpOrder& order;
  u32 now;
  u32 horizon;  // nothing earlier matters to any thread: in shared memory, the last barrier
  bool is_atomic;

  // Whether a lane's access is surely in no race with these.
  [[nodiscard]] bool is_safe_after(Summary earlier, u32 lane) const {
    return earlier.time() < horizon || (is_atomic && earlier.is_atomic()) || knows(earlier, lane);
  }
  // Whatever follows this access follows those that it knows, so they need no place in the group.
  [[nodiscard]] Summary with(Summary earlier, u32 lane) const {
    const u32 thread = order.thread(lane);
    if (earlier.time() < horizon) return {thread, Group::thread, now, is_atomic};
    return {thread, knows(earlier, lane) ? Group::thread : holding(earlier, thread), now,
            is_atomic && earlier.is_atomic()};
  }
  // For a read made some time ago, when its thread may have known less than it does now.
  [[nodiscard]] Summary with_past(Summary earlier, u32 lane) const {
    const u32 thread = order.thread(lane);
    if (earlier.time() < horizon) return {thread, Group::thread, now, false};
    return {thread, holding(earlier, thread), std::max(now, earlier.time()), false};
  }

 private:
  [[nodiscard]] bool knows(Summary earlier, u32 lane) const {
    return order.knows(lane, earlier.who, earlier.group(), earlier.time());
  }
  static Group holding(Summary earlier, u32 thread) {
    const u32 apart = WarpOrder::distance(earlier.who, earlier.group(), thread);
    return Group(u32(apart != 0) + u32(apart >= kLanes) + u32(apart >= kBlockThreads));
  }
};

}  // namespace ptxscope
