// Happens-before, as the PTX ISA's memory model defines it (sections 8.8 and 8.9).
//
// Time is one counter for the run, which steps at each synchronisation. An access is named by its
// thread and the time. To "know" a thread up to time T is to be ordered after all its accesses
// with an earlier time. Barriers, which order whole warps and blocks, need just one number each.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "execution/program.h"
#include "races/clock.h"

namespace ptxscope {

constexpr u32 kBlockThreads = 1U << kBlockShift;

// A set of threads, named by one of them.
enum class Group : u8 { thread, warp, block, grid };

using ByScope = std::array<Clock, kScopes>;

// The first halves of release and acquire patterns, which wait for their second.
struct Patterns {
  ByScope released;  // goes out with the next strong write
  ByScope observed;  // comes in with the next acquire
};

// What a thread, a warp or a block knows, beyond what its barriers have settled.
//
// The ISA wants a fence and its strong access in one thread. Here a barrier may stand between them,
// as in `__threadfence(); __syncthreads(); if (first) atomicAdd(...)`, which much code relies on.
struct Knowledge {
  Clock clock;
  Patterns fences;

  void join(const Knowledge& other);
};

struct BlockOrder {
  u32 settled = 0;  // the time up to which it knows its own threads
  u32 cluster_blocks = 1;
  Knowledge known;
  bool has_fenced = false;
  bool knows_more = false;  // some warp or thread in it knows what the block does not
};

struct ThreadOrder {
  Knowledge known;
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

// An asynchronous operation's place on a channel, on which operations complete in order. A clock
// that holds it is ordered after that operation.
struct Ticket {
  u32 channel = 0;  // 0 for none
  u32 number = 0;

  [[nodiscard]] bool covers(Ticket other) const {
    return channel == other.channel && number >= other.number;
  }
};
Clock clock_of(Ticket ticket);
bool holds(const Clock& clock, Ticket ticket);

// Of the warp that starts at `first_thread`, the lanes whose accesses at this time a clock follows.
Mask lanes_known_to(const Clock& clock, u32 first_thread, u32 time);

class WarpOrder {
 public:
  void start(BlockOrder& block, u32 first_thread);

  [[nodiscard]] u32 thread(u32 lane) const { return first_thread_ + lane; }
  [[nodiscard]] bool knows(u32 lane, u32 who, Group group, u32 time) const {
    const u32 apart = distance(who, group, thread(lane));
    // With no branches, since scattered accesses give no pattern.
    const bool is_settled =
        (u32(apart == 0) | (u32(apart < kBlockThreads) & u32(time < block_->settled)) |
         (u32(apart < kLanes) & u32(time < settled_))) != 0;
    if (!has_clocks()) return is_settled;
    return is_settled || (group != Group::grid && clocks_know(lane, who, group, time));
  }
  [[nodiscard]] Mask known_lanes(u32 lane, u32 first_thread, u32 time) const;  // of that warp
  [[nodiscard]] bool knows(u32 lane, Ticket ticket) const {
    return lacking(bit(lane), ticket) == 0;
  }
  [[nodiscard]] Mask lacking(Mask lanes, Ticket ticket) const;
  // Whether each of two strong accesses has the other's thread in its scope.
  [[nodiscard]] bool are_morally_strong(u32 thread, Scope scope, u32 other,
                                        Scope other_scope) const;
  // Less than the size of the least group that holds them all.
  static u32 distance(u32 who, Group group, u32 thread) {
    constexpr std::array<u32, 4> kSpans{0, kLanes - 1, kBlockThreads - 1, ~0U};
    return (who ^ thread) | kSpans[u32(group)];
  }

  // A warp that meets at a shuffle or a vote has issued its reads, so its later writes follow them.
  // The ISA does not promise this, but Triton's code relies on it.
  void settle_reads(u32 now) { reads_settled_ = now; }
  [[nodiscard]] bool has_issued(u32 who, u32 time) const {
    return (who ^ first_thread_) < kLanes && time < reads_settled_;
  }

  [[nodiscard]] bool knows_issued(u32 lane, u32 first_thread, u32 time) const;

  // For barriers that threads arrive at one by one. An arrival that releases gives what its lanes
  // know, and a relaxed one what their fences have released. A wait that acquires learns that, and
  // a relaxed one only observes it, for a later fence.
  [[nodiscard]] Clock published(Mask lanes, u32 now) const;
  [[nodiscard]] Clock fenced(Mask lanes) const;
  void learn(Mask lanes, const Clock& clock);
  void observe(Mask lanes, const Clock& clock);

  // Each takes the time that its synchronisation began.
  void sync_lanes(Mask lanes, bool is_whole, u32 now);
  [[nodiscard]] Knowledge arrive(u32 now) const;  // at a barrier for part of the block
  void leave(const Knowledge& arrived);
  void hand_to_block();  // at a barrier for all of it
  void fence(u32 lane, Order order, Scope scope, u32 now);
  void read(const Synchronising& access, const Released& released);
  void write(const Synchronising& access, bool is_atomic, Released& released, u32 now);
  [[nodiscard]] bool has_any_state() const { return with_state_ != 0 || block_->has_fenced; }
  [[nodiscard]] bool has_state(u32 lane) const {
    return threads_[lane] != nullptr || block_->has_fenced;
  }

 private:
  [[nodiscard]] bool has_clocks() const {
    return block_->knows_more || !block_->known.clock.empty();
  }
  [[nodiscard]] bool clocks_know(u32 lane, u32 who, Group group, u32 time) const;
  [[nodiscard]] u64 instance(u32 thread, u32 scope) const;
  [[nodiscard]] u32 time_at(u32 lane, u64 key) const;
  [[nodiscard]] Knowledge known_by_any(Mask lanes) const;
  [[nodiscard]] Clock pending(u32 lane, ByScope Patterns::* half, u32 level) const;
  ThreadOrder& own(u32 lane);

  BlockOrder* block_ = nullptr;
  u32 first_thread_ = 0;
  u32 settled_ = 0;  // the time up to which it knows its own threads
  u32 reads_settled_ = 0;
  Knowledge known_;
  Mask with_state_ = 0;
  PerLane<std::unique_ptr<ThreadOrder>> threads_;  // null until a thread needs its own
};

}  // namespace ptxscope
