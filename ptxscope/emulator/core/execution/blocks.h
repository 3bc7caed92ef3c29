// The state of the warps, blocks and clusters that are running.
#pragma once

#include <list>
#include <span>

#include "execution/extras.h"
#include "execution/faults.h"

namespace ptxscope {

struct Stack {
  struct Frame {
    u32 return_site, variables;
  };
  Page memory;
  std::vector<Extent> variables;
  std::vector<Frame> frames;
  std::vector<std::pair<u64, u64>> saved;  // registers and their undefined bits, in a recursion
};

constexpr u32 kMostAccessBytes = 32;
constexpr u32 kMostCopiedBytes = 16;

// The bytes that the lanes of a `cp.async` move, one after another, and which bits are undefined.
struct Payload {
  alignas(32) std::array<u8, kLanes * kMostCopiedBytes> data, undefined;
};

// The least range of addresses that holds some others.
struct Span {
  u64 start = ~u64{0}, end = 0;

  void add(u64 address, u32 bytes) {
    start = std::min(start, address);
    end = std::max(end, address + bytes);
  }
  [[nodiscard]] bool meets(const Span& other) const {
    return start < other.end && other.start < end;
  }
};

// A `cp.async`, in the lanes that have yet to wait for it.
struct AsyncCopy {
  const Op* op;
  Mask lanes;
  u32 started;  // the time
  PerLane<u32> group;
  PerLane<u64> address, source;
  PerLane<u32> source_bytes;
  Span written, read;  // by all its lanes
  Payload payload;
};

// The lanes of a warp that a seeded schedule holds up. See delays.h.
struct Delay {
  Mask lanes = 0;
  u32 wanted = 0;  // quiet rounds in a row; 0 if it is not held up
  u32 quiet = 0;
  u32 rounds = 0;
  Mask ended = 0;  // lanes that have yet to make their access
};

struct Block;
struct Cluster;

struct Warp {
  Warp(Block& owner, u32 number, u32 slots) : registers(slots), block(owner), index(number) {}

  Registers registers;
  Block& block;
  u32 index;
  WarpOrder order;
  Mask live = 0;
  Mask at_barrier = 0;
  Mask parked = 0;   // until the other lanes that they name come
  Mask resting = 0;  // until the next round, since they seem to wait for another thread
  bool has_arrived = false;
  PerLane<u32> site{};
  PerLane<Mask> partners{};  // of a parked lane
  u64 polled = 0;            // a digest of the addresses that it read strongly in this iteration
  u64 polled_before = 0;
  u64 changes_before = 0;
  u32 polls = 0;
  std::vector<Stack> stacks;  // by lane; empty until needed
  std::list<AsyncCopy> copies;
  PerLane<u32> committed_groups{};
  Mask stalled = 0;          // in the operation that has just run
  u32 tries = 0;             // of the wait that it is in
  Fault deadlock{};          // to report if its latest stall never ends
  u32 blame = 0;             // of several stalls, that with the most is taken for the cause
  bool has_stalled = false;  // in its latest turn
  Delay delay;
  Extras extras;

  [[nodiscard]] Mask ready() const { return live & ~(at_barrier | parked | resting | delay.lanes); }
  [[nodiscard]] Mask lanes_at(u32 place) const {
    return lanes_of([&](u32 n) { return eight_at(site.data(), n) == place; });
  }
  [[nodiscard]] u32 least_site(Mask lanes) const {
    Words least{};  // inverted
    for (u32 n = 0; n < kEights; ++n)
      least = greater(least, ~eight_at(site.data(), n) & chosen(lanes, n));
    for (const Words across : {Words{4, 5, 6, 7}, Words{2, 3}, Words{1}})
      least = greater(least, permuted(least, across));
    return ~least[0];
  }
  // From an operation of Flow::wait: these lanes run it again in the next round.
  void stall(Mask lanes, Fault if_forever, u32 its_blame = 0) {
    stalled |= lanes;
    resting |= lanes;
    deadlock = std::move(if_forever);
    blame = its_blame;
    has_stalled = true;
  }
  Stack& stack(u32 lane) {
    if (stacks.empty()) stacks.resize(kLanes);
    return stacks[lane];
  }
};

struct Barrier {
  u32 arrived = 0;  // warps
  u32 waiting = 0;  // a bit for each of them that does not go on
  u32 wanted = 0;   // threads; 0 for all that have not exited
  u32 threads = 0;
  u32 votes = 0;
  Knowledge known;
};

// A warp's read of shared memory that no write has needed yet.
struct DeferredRead {
  alignas(32) PerLane<u32> offset;
  const Warp* warp;
  u32 time, bytes;
  Mask lanes;
};

class DeferredReads {
 public:
  [[gnu::always_inline]] void add(const Warp& by, u32 time, u32 bytes, Mask lanes,
                                  const PerLane<u32>& offset) {
    if (next_ == room_.data() + room_.size()) grow();
    DeferredRead& read = *next_++;
    copy_lanes(read.offset.data(), offset.data());
    read.warp = &by;
    read.time = time;
    read.bytes = bytes;
    read.lanes = lanes;
  }
  void clear() { next_ = room_.data(); }
  [[nodiscard]] std::span<const DeferredRead> all() const {
    return {room_.data(), size_t(next_ - room_.data())};
  }
  [[nodiscard]] bool empty() const { return all().empty(); }
  [[nodiscard]] bool is_full() const { return all().size() >= kMost; }

 private:
  static constexpr size_t kMost = 1U << 13;

  void grow() {
    const size_t size = room_.size();
    room_.resize(std::max<size_t>(2 * size, 8));
    next_ = room_.data() + size;
  }

  std::vector<DeferredRead> room_;
  DeferredRead* next_ = nullptr;
};

// Brent's search for a cycle in a cluster's state, over rounds in which memory does not change.
struct Repetition {
  u64 changes = 0;
  u64 rounds = 0;
  u64 polls = 0;
  bool is_proven = false;
  std::vector<u32> control;
  std::vector<std::vector<Slot>> registers;
};

struct Block {
  static constexpr u32 kBarriers = 16;

  Block(Cluster& owner, u32 number) : cluster(owner), rank(number) {}

  Cluster& cluster;
  u32 rank;
  bool has_started = false;
  std::vector<std::unique_ptr<Warp>> warps;
  u32 live_warps = 0;
  BlockOrder order;
  Page shared;
  u32 last_shared_write = 0;
  bool has_copied = false;  // with `cp.async`
  std::list<AsyncCopy> spare_copies;
  DeferredReads deferred;
  std::array<Barrier, kBarriers> barriers;
  Extras extras;

  // No earlier access to its shared memory can be in a race with a later one.
  [[nodiscard]] u32 horizon() const;
};

// The blocks that start together. In a launch with no clusters, each block is one.
struct Cluster {
  std::vector<std::unique_ptr<Block>> blocks;  // by rank
  u32 started = 0;                             // the time
  u32 turn = 0;                                // how many blocks have given way in this cycle
  u32 streak = 0;                              // the rounds since one did
  u64 stalled_rounds = 0;
  u64 polls = 0;
  u64 changes_seen = 0;  // after its last round
  bool polled_global = false;
  bool waits_for_others = false;
  Repetition repetition;
  Extras extras;

  [[nodiscard]] Warp* warp_of(u32 thread) const;  // null if it is in another cluster
};

inline u32 Block::horizon() const {
  return cluster.blocks.size() > 1 ? cluster.started : order.settled;
}

}  // namespace ptxscope
