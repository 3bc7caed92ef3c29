// The first half of the race check: a summary for each cell of memory, which proves nearly every
// access ordered. Where it cannot, the launch is run again with that word's whole history kept.
#pragma once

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
  Summary* reads = nullptr;  // each is null until the first of its kind
  Summary* writes = nullptr;
  u32 shift = kLanes - 1;  // wider than any access

  [[nodiscard]] bool fit(u32 access_bytes, bool for_writes) const {
    return access_bytes >> shift != 0 && (for_writes ? writes : reads) != nullptr;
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
    return (u32(earlier.time() < horizon) | u32(is_atomic && earlier.is_atomic())) != 0 ||
           knows(earlier, lane);
  }
  // Whatever follows this access follows those that it knows, so they need no place in the group.
  [[nodiscard]] Summary with(Summary earlier, u32 lane) const {
    const u32 thread = order.thread(lane);
    const u32 is_old = u32(earlier.time() < horizon);
    const u32 is_followed = is_old | u32(knows(earlier, lane));
    return {thread, Group(u32(holding(earlier, thread)) & (is_followed - 1)), now,
            is_atomic && (is_old | u32(earlier.is_atomic())) != 0};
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

// What a Screen comes to for nearly every weak access: the cell's earlier accesses are all before
// the horizon or the thread's own, so this one is safe and stands for them.
class Claim {
 public:
  explicit Claim(const Screen& screen)
      : first_(bit_cast<u64>(Summary(screen.order.thread(0), Group::thread, screen.now, false))),
        horizon_(screen.horizon) {}

  // Each says whether that held. `other` is the cell's summary of the other kind of access.
  bool takes(Summary& cell, Summary other, u32 lane) const {
    auto is_clear = [&](Summary earlier) {
      return earlier.time() < horizon_ || ((bit_cast<u64>(earlier) ^ (first_ + lane)) & kWho) == 0;
    };
    if (!is_clear(cell) || !is_clear(other)) return false;
    cell = bit_cast<Summary>(first_ + lane);
    return true;
  }
  // For an atomic, whose cell most often has only the atomics of all who can reach it, or nothing.
  bool joins(Summary& cell, Group all, u32 lane) const {
    const u32 is_old = u32(cell.time() < horizon_);
    const u32 is_full = u32(cell.is_atomic()) & u32(cell.group() == all);
    if ((is_old | is_full) == 0) return false;
    const auto own = bit_cast<Summary>(first_ + lane);
    cell = {own.who, Group(u32(all) & (is_old - 1)), own.time(), true};
    return true;
  }
  // All these cells or none. From one to the next, the lane goes up by `step`.
  template <u32 kCells>
  bool takes(Summary* cells, const Summary* others, u32 lane, u64 step) const {
    using Signed = s64 __attribute__((vector_size(sizeof(Longs))));
    auto claimed = [&](u32 n) { return first_ + lane + (Longs{0, 1, 2, 3} + 4 * n) * step; };
    Signed taken{};
    for (u32 n = 0; n < kCells / 4; ++n) {
      for (const auto earlier : {Longs(eight_at(cells, n)), Longs(eight_at(others, n))}) {
        taken |= ~((Signed(earlier >> kTimeShift) < s64{horizon_}) |
                   (((earlier ^ claimed(n)) & kWho) == 0));
      }
    }
    if (any_bit(Words(taken))) return false;
    for (u32 n = 0; n < kCells / 4; ++n) put_eight(cells, n, Words(claimed(n)));
    return true;
  }

 private:
  static constexpr u32 kTimeShift = 64 - Summary::kTimeBits;
  static constexpr u64 kWho = u64{3} << 33 | ~0U;  // the bits of the thread and the group

  u64 first_;  // the summary for the warp's first lane
  u32 horizon_;
};

}  // namespace ptxscope
