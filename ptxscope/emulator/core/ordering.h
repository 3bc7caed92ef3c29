// Happens-before, as the PTX ISA's memory model defines it (sections 8.8 and 8.9).
//
// Time is one counter for the run, which steps at each synchronisation. An access is named by its
// thread and the time. To "know" a thread up to time T is to be ordered after all its accesses
// with an earlier time. Barriers, which order whole warps and blocks, need just one number each.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "clock.h"
#include "program.h"

namespace ptxscope {

// A thread's number is its block's place in the launch, then ten bits for its place in the block.
constexpr u32 kBlockShift = 10;
constexpr u32 kBlockThreads = 1U << kBlockShift;

// A set of threads, named by one of them.
enum class Group : u8 { thread, warp, block, grid };

using ByScope = std::array<Clock, kScopes>;

// What a warp or a block knows.
struct Knowledge {
  u32 settled = 0;  // the time up to which it knows its own threads
  Clock others;
};

struct BlockOrder : Knowledge {
  bool knows_more = false;  // some warp or thread in it knows what the block does not
};

// The first halves of release and acquire patterns, which wait for their second.
struct Patterns {
  ByScope released;  // goes out with the thread's next strong write
  ByScope observed;  // comes in with its next acquire
};

struct ThreadOrder {
  Clock known;
  Patterns fences;
  std::unordered_map<u64, Patterns> by_address;
};

// What has been released at one address, by the block, cluster or grid that may acquire it.
struct Released {
  u32 writer = 0;
  Scope scope = Scope::gpu;
  std::unordered_map<u64, Clock> clocks;
};

// A strong access by one thread.
struct Synchronising {
  u32 lane;
  u64 address;
  Order order;
  Scope scope;
};

// Whether each of two strong accesses has the other's thread in its scope.
bool are_morally_strong(u32 thread, Scope scope, u32 other, Scope other_scope);

class WarpOrder : public Knowledge {
 public:
  void start(BlockOrder& block, u32 first_thread);

  [[nodiscard]] u32 thread(u32 lane) const { return first_thread_ + lane; }
  [[nodiscard]] bool knows(u32 lane, u32 who, Group group, u32 time) const {
    const u32 apart = distance(who, group, thread(lane));
    if (apart == 0) return true;
    if (apart < kBlockThreads && time < block_->settled) return true;
    if (apart < kLanes && time < settled) return true;
    return group != Group::grid && has_clocks() && clocks_know(lane, who, group, time);
  }
  // Less than the size of the least group that holds them all.
  static u32 distance(u32 who, Group group, u32 thread) {
    constexpr std::array<u32, 4> kSpans{0, kLanes - 1, kBlockThreads - 1, ~0U};
    return (who ^ thread) | kSpans[u32(group)];
  }

  // Each takes the time that its synchronisation began.
  void sync_lanes(Mask lanes, bool is_whole, u32 now);
  [[nodiscard]] Clock arrive(u32 now) const;  // at a barrier for part of the block
  void leave(const Clock& arrived);
  void hand_to_block();  // at a barrier for all of it
  void fence(u32 lane, Order order, Scope scope, u32 now);
  void read(const Synchronising& access, const Released& released);
  void write(const Synchronising& access, bool is_atomic, Released& released, u32 now);
  [[nodiscard]] bool has_state(u32 lane) const { return threads_[lane] != nullptr; }

 private:
  [[nodiscard]] bool has_clocks() const { return block_->knows_more || !block_->others.empty(); }
  [[nodiscard]] bool clocks_know(u32 lane, u32 who, Group group, u32 time) const;
  [[nodiscard]] Clock snapshot(u32 lane, u32 now) const;
  [[nodiscard]] Clock known_by_any(Mask lanes) const;
  ThreadOrder& own(u32 lane);
  void learn(u32 lane, const Clock& clock);

  BlockOrder* block_ = nullptr;
  u32 first_thread_ = 0;
  Mask with_state_ = 0;
  PerLane<std::unique_ptr<ThreadOrder>> threads_;  // null until a thread needs its own
};

}  // namespace ptxscope
