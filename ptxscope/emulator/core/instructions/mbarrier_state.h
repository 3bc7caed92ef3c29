// What is kept of an mbarrier, for the operations that update it and those that wait on it.
#pragma once

#include "instructions/mbarriers.h"

namespace ptxscope {

// What the lanes of one warp last found by waiting.
struct Sighting {
  u32 phases = 0;  // that were complete
  Mask lanes = 0;
  u32 stale_site = kNoSite;  // of its last wait, if that showed it no new phase
};

struct Mbarrier {
  u32 channel = 0;  // on which the ticket of phase N is N + 1
  u32 init_site = 0, init_thread = 0, init_time = 0;
  u32 phase = 0;
  u32 expected = 0, pending = 0;  // arrivals
  u64 expected_bytes = 0, bytes = 0;
  u32 last_arriver = ~0U;
  u32 expect_site = kNoSite, copy_site = kNoSite;
  // The latest copy that signals it, until some thread has waited for that.
  u32 unawaited_site = kNoSite, unawaited_thread = 0, unawaited_phase = 0;
  bool is_observed = true;  // the phase before this one
  bool has_agents = false, had_agents = false;
  bool is_visited = false;  // by another block
  u32 completed_at = 0;
  // What arrivals from other blocks have released, in a run that heeds scopes.
  Clock released_afar, past_released_afar;
  Clock released, finished;            // by the threads that arrived, and the agents that completed
  Clock past_released, past_finished;  // as they were when the last phase completed
  Mask overtaken = 0;                  // the warps that have slept through a phase
  PerLane<u32> awaited{};         // by warp: the phase in which the wait that it is in passes, or 0
  PerLane<Sighting> sightings{};  // by warp
};

struct Mbarriers {
  std::unordered_map<u32, Mbarrier> by_offset;
};

Mbarrier& mbarrier_at(const Issuer& by, u64 address);      // throws the fault if there is none
void require_own_mbarrier(const Issuer& by, u64 address);  // in the thread's own block
Fault wrong_bytes(const Issuer& by, const Mbarrier& barrier, u64 address, FaultCode code);
void test_mbarrier(Run& run, Warp& warp, const Op& op, Mask lanes);

// Calls `visit` with each mbarrier that the first source names, and the lanes that name it.
template <class Visit>
void for_mbarriers(Run& run, Warp& warp, const Op& op, Mask lanes, Visit visit) {
  run.is_synchronising = true;
  run.require_defined(warp, op, op.sources[0].slot, lanes, FaultCode::undefined_address);
  auto address_of = [&](u32 lane) { return warp.registers.get(op.sources[0], lane); };
  for_alike(lanes, address_of, [&](u64 address, Mask alike) {
    visit(mbarrier_at({run, warp, lowest(alike), op}, address), address, alike);
  });
}

}  // namespace ptxscope
