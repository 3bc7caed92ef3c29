// Gives a cluster's warps their turns, and finds when they can never finish.
#include <utility>

#include "execution/run.h"

namespace ptxscope {
namespace {

constexpr u64 kQuietRounds = 8;  // before a cycle is looked for
constexpr u32 kMostStreak = 256;
// A wait that reads a clock to back off never comes back to the same state.
constexpr u64 kMostStalledRounds = 1U << 14;

u32 first_site(const Warp& warp) { return warp.least_site(warp.ready()); }

// Whether each warp that took a turn ended it so. Both hold if none took one.
struct Round {
  bool all_rest = true;
  bool all_stall = true;
};

Round run_warps(Run& run, Block& block) {
  const bool is_lockstep = Interleaving(run.settings.interleaving) == Interleaving::lockstep;
  auto is_ready = [](const auto& warp) { return warp->ready() != 0; };
  if (!is_lockstep || std::none_of(block.warps.begin(), block.warps.end(), is_ready)) {
    for (auto& warp : block.warps) warp->resting = 0;
  }
  u32 furthest_back = ~0U;
  for (size_t n = 0; is_lockstep && n < block.warps.size(); ++n) {
    furthest_back = std::min(furthest_back, first_site(*block.warps[n]));
  }
  Round round;
  block.has_started = true;
  const size_t size = block.warps.size();
  const bool is_down = run.settings.is_reversed != 0 || run.settings.seed % 2 != 0;
  const size_t first = run.is_seeded() && !run.delays.is_opening() ? run.delays.below(size) : 0;
  for (size_t n = 0; n < size; ++n) {
    const size_t place = first + n < size ? first + n : first + n - size;
    Warp& warp = *block.warps[is_down ? size - 1 - place : place];
    if (warp.ready() == 0) continue;
    if (is_lockstep && first_site(warp) > furthest_back) continue;
    warp.has_stalled = false;
    run_warp(run, warp);
    round.all_rest = round.all_rest && warp.resting != 0;
    round.all_stall = round.all_stall && warp.has_stalled;
  }
  return round;
}

Mask going(const Warp& warp) { return warp.live & ~(warp.at_barrier | warp.parked); }

// The first of its warps for which this holds; null if there is none.
template <class Test>
Warp* find_warp(const Cluster& cluster, Test test) {
  for (const auto& block : cluster.blocks) {
    for (const auto& warp : block->warps) {
      if (test(*warp)) return warp.get();
    }
  }
  return nullptr;
}

std::vector<u32> control_state(const Cluster& cluster) {
  std::vector<u32> state{cluster.turn, cluster.streak};
  for (const auto& block : cluster.blocks) {
    for (const auto& warp : block->warps) {
      state.insert(state.end(),
                   {warp->live, warp->at_barrier, warp->parked, warp->resting, warp->tries});
      state.insert(state.end(), warp->site.begin(), warp->site.end());
      for (const Stack& stack : warp->stacks) {
        for (const Stack::Frame& frame : stack.frames) state.push_back(frame.return_site);
      }
    }
    for (const Barrier& barrier : block->barriers) state.push_back(barrier.arrived);
  }
  return state;
}

}  // namespace

Warp* Cluster::warp_of(u32 thread) const {
  return find_warp(*this, [&](const Warp& warp) { return thread - warp.order.thread(0) < kLanes; });
}

// A block keeps its turn while it can go on, so that one which ends too soon shows.
void run_round(Run& run, Cluster& cluster) {
  const size_t size = cluster.blocks.size();
  auto changes = [&] { return run.changes - run.clock_reads; };
  const u64 before = changes();
  const Round round = run_warps(
      run, *cluster.blocks[run.settings.is_reversed != 0 ? size - 1 - cluster.turn : cluster.turn]);
  const bool is_lockstep = Interleaving(run.settings.interleaving) == Interleaving::lockstep;
  if (size > 1 && (round.all_rest || is_lockstep || ++cluster.streak == kMostStreak)) {
    cluster.turn = (cluster.turn + 1) % size;
    cluster.streak = 0;
  }
  if (run.is_seeded()) {
    const bool waits = round.all_rest || cluster.waits_for_others;
    const bool is_unchanged = std::exchange(cluster.changes_seen, changes()) == changes();
    if (Delays::count_down(cluster, waits && is_unchanged)) {
      // It will go on, so it is in no cycle and no deadlock.
      cluster.repetition.rounds = cluster.stalled_rounds = 0;
      cluster.repetition.is_proven = false;
      cluster.waits_for_others = waits;
      return;
    }
  }
  const bool is_stalled = round.all_stall && changes() == before && !cluster.waits_for_others;
  cluster.stalled_rounds = is_stalled ? cluster.stalled_rounds + 1 : 0;
  if (!is_stalled) return;
  const bool is_live =
      find_warp(cluster, [](const Warp& warp) { return warp.live != 0; }) != nullptr;
  if (cluster.stalled_rounds > kMostStalledRounds ||
      (is_live && find_warp(cluster, going) == nullptr)) {
    throw looping(cluster, FaultCode::stuck_polling);
  }
}

bool repeats(Cluster& cluster, u64 changes) {
  Repetition& seen = cluster.repetition;
  if (changes != seen.changes) {
    seen.changes = changes;
    seen.rounds = 0;
    seen.is_proven = false;
  }
  if (seen.is_proven || ++seen.rounds < kQuietRounds) return seen.is_proven;
  if ((seen.rounds & (seen.rounds - 1)) == 0) {
    seen.polls = cluster.polls;
    seen.control = control_state(cluster);
    seen.registers.clear();
    for (const auto& block : cluster.blocks) {
      for (const auto& warp : block->warps) seen.registers.push_back(warp->registers.values());
    }
    return false;
  }
  auto before = seen.registers.begin();
  auto has_changed = [&](const Warp& warp) {
    const std::vector<Slot>& values = warp.registers.values();
    return std::memcmp(values.data(), (before++)->data(), values.size() * sizeof(Slot)) != 0;
  };
  // The first is the cheaper test while a wait is suspended, and the second otherwise.
  if (cluster.stalled_rounds != 0 && seen.control != control_state(cluster)) return false;
  if (find_warp(cluster, has_changed) != nullptr) return false;
  return seen.is_proven = seen.control == control_state(cluster);
}

// At the stall that is most to blame, or else at a thread that is still going round.
Fault looping(const Cluster& cluster, FaultCode code) {
  const Warp* blamed = nullptr;
  for (const auto& block : cluster.blocks) {
    for (const auto& warp : block->warps) {
      if (!warp->has_stalled || going(*warp) == 0) continue;
      blamed = blamed == nullptr || warp->blame > blamed->blame ? warp.get() : blamed;
    }
  }
  if (blamed != nullptr && code != FaultCode::not_resident) return blamed->deadlock;
  const Warp* warp = find_warp(cluster, going);
  if (warp == nullptr) {
    return deadlock_of(find_warp(cluster, [](const Warp& each) { return each.live != 0; })->block);
  }
  u32 first = lowest(going(*warp));
  for_lanes(going(*warp),
            [&](u32 lane) { first = warp->site[lane] < warp->site[first] ? lane : first; });
  return {code, warp->site[first], warp->order.thread(first)};
}

}  // namespace ptxscope
