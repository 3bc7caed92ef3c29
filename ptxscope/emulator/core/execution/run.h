// One execution of a launch under one schedule: its blocks and warps, and what it has found.
#pragma once

#include <optional>
#include <set>

#include "execution/delays.h"
#include "memory/observer.h"

namespace ptxscope {

class Run {
 public:
  Run(Device& device, const Program& lowered, Evidence& found, MemoryObserver* watching,
      const Settings& given);

  // Takes about this many more steps, and says whether it has ended.
  bool advance(u64 slice);
  bool absorb(Run& later);  // in merging.cpp; says whether it could
  [[nodiscard]] std::string report() const;
  [[nodiscard]] u64 finished() const { return finished_; }

  [[nodiscard]] bool is_seeded() const {
    return Interleaving(settings.interleaving) == Interleaving::seeded;
  }

  [[nodiscard]] bool refuses(Idiom idiom) const {
    return (settings.refused_idioms & bit(u32(idiom))) != 0;
  }

  // A fault after which the run goes on, so that the values can still be compared.
  void note(const Fault& fault);
  [[nodiscard]] bool has_noted(FaultCode code) const;
  // The register decides something, so no bit of it may be undefined.
  void require_defined(Warp& warp, const Op& op, u32 slot, Mask lanes, FaultCode use) {
    const Mask tainted = warp.registers.tainted(slot) & lanes;
    if (tainted != 0) note_use(use, op.site, warp.order.thread(lowest(tainted)));
  }
  template <class Visit>
  void for_lanes_in_turn(Mask lanes, Visit visit) {
    if (is_seeded()) {
      const Mask later = bit(delays.below(kLanes)) - 1;
      for_lanes(lanes & ~later, visit);
      return for_lanes(lanes & later, visit);
    }
    if (settings.is_reversed == 0) return for_lanes(lanes, visit);
    for (; lanes != 0; lanes &= ~bit(highest(lanes))) visit(highest(lanes));
  }
  // Counts a warp's pass over some operations in a row. The tallies have it once the run has ended.
  void count_straight(u32 first, u32 length, u32 threads) {
    const Passes pass{threads, 1};
    passes_[first] += pass;
    passes_[first + length] -= pass;
  }
  u32 tick();  // for a synchronisation; gives the new time
  u32 open_channel();
  [[nodiscard]] u64 shared_address(u32 offset) const;  // generic, with its variable's number
  void suspect(const Page& page, u32 offset, u32 bytes);

  const Program& program;
  Evidence& evidence;
  MemoryObserver* observer;  // null for none
  Settings settings;
  std::array<Extent, kSharedVariables> shared_variables{};
  std::vector<u8> traced;
  // Unwritten memory is undefined, except in a run that follows racy reads instead.
  u8 unwritten_bits;
  bool defers_reads;  // of shared memory, until a write needs them in the screen
  Memory memory;
  u32 now = 1;
  u64 steps = 0;
  u64 changes = 0;  // counts the stores that changed memory
  u64 clock_reads = 0;
  // It made a strong access, or one to another block, so another schedule may show more.
  bool is_synchronising = false;
  bool used_atomic_result = false;
  bool has_released = false;  // some page has `releases`
  std::vector<Tally> tallies;
  Delays delays;
  std::map<std::tuple<ConflictKind, u32, u32>, Conflict> conflicts;
  // The first read of a `cp.async` that was still under way. Some kernels read ahead and drop
  // what they get, so it is noted only once undefined bits matter.
  std::optional<Fault> early_read;
  std::string printed;
  u32 current_site = 0;
  Extras extras;

 private:
  [[nodiscard]] u64 room() const;  // for more clusters on the device
  [[gnu::noinline, gnu::cold]] void note_use(FaultCode use, u32 site, u32 thread) {
    note({use, site, thread});
  }
  void admit();
  void shuffle();
  void start(Cluster& cluster, u64 first_place);
  void start(Block& block, u64 place);
  void take_turn();
  void finish();
  void check_results();
  [[nodiscard]] bool is_noted_by_site(FaultCode code) const;

  // Threads and warps, by site: how many more passed than at the site before.
  using Passes = u64 __attribute__((vector_size(2 * sizeof(u64))));
  std::vector<Passes> passes_;
  std::vector<u64> sample_, uniforms_;
  u32 shared_bytes_ = 0;
  std::vector<std::unique_ptr<Cluster>> resident_, spare_;
  size_t turn_ = 0;  // how many resident clusters have yet to run in this cycle
  u64 first_unstarted_ = 0, end_unstarted_ = 0, finished_ = 0;  // blocks
  u32 channels_ = 0;
  bool any_finished_ = true;
  std::unordered_map<u64, std::vector<bool>> suspects_;
  std::vector<Fault> faults_;    // the first of each code; for some, at each site
  std::vector<bool> has_fault_;  // by site
  Stop stop_ = Stop::none;
  std::string unknown_;
  bool has_ended_ = false;
};

// Runs the warp's ready lanes until they all wait, or for a while. In interpreter.cpp.
void run_warp(Run& run, Warp& warp);

// In rounds.cpp.
void run_round(Run& run, Cluster& cluster);   // gives the warps of one of its blocks a turn
bool repeats(Cluster& cluster, u64 changes);  // an earlier state, with memory as it was
Fault looping(const Cluster& cluster, FaultCode code);

// In mbarriers.cpp: at the end of a block, no copy may still be writing its shared memory.
void require_copies_awaited(Run& run, Block& block);

// In bulk_copies.cpp: nor, if that idiom is refused, reading it.
void require_stores_awaited(Run& run, Block& block);

// In tensor_moves.cpp: and it must have freed its tensor memory.
void require_columns_freed(Run& run, Block& block);

// In barriers.cpp.
void meet(Run& run, Warp& warp, Mask lanes, u32 mode);
void converge(Run& run, Warp& warp, const Op& op, Mask lanes);
void arrive(Run& run, Warp& warp, Mask lanes);
void exit_lanes(Run& run, Warp& warp, Mask lanes);
Fault deadlock_of(const Block& block);

}  // namespace ptxscope
