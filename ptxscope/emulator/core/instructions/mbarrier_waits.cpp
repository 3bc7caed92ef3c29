// Waits on an mbarrier, and what is to blame when one passes too soon or never.
#include "instructions/mbarrier_state.h"
#include "races/presence.h"

namespace ptxscope {
namespace {

constexpr u32 kPatience = 16;  // the rounds for which a wait is suspended before it gives up
constexpr const char* kParityRemedy = "start at parity 0, and flip it each time a phase completes";

// How surely a stalled wait is the cause of a deadlock.
enum Blame : u8 { kLacksArrivals = 1, kRepeatedPhase, kMissedPhase, kOvertaken, kWrongBytes };

// A warp that took one phase for the next has got ahead of the rest, and this wait pays for it.
std::optional<Fault> repeated_phase(const Issuer& by) {
  const Block& block = by.warp.block;
  for (const auto& [offset, barrier] : by.warp.block.extras.get<Mbarriers>().by_offset) {
    for (const auto& warp : block.warps) {
      const Sighting& seen = barrier.sightings[warp->index];
      if (seen.phases == 0 || seen.stale_site == kNoSite) continue;
      return Fault{.code = FaultCode::stuck_at_barrier,
                   .site = seen.stale_site,
                   .thread = warp->order.thread(lowest(seen.lanes)),
                   .address = by.run.shared_address(offset),
                   .text =
                       "wrong phase: {thread} waits twice for one phase of the mbarrier at "
                       "{byte}, and {other} then waits for ever",
                   .other_site = by.op.site,
                   .other_thread = by.warp.order.thread(by.lane),
                   .remedy = kParityRemedy};
    }
  }
  return {};
}

void stall_on(const Issuer& by, const Mbarrier& barrier, u64 address, Mask lanes) {
  // Most stalls end at once, and are not worth the words.
  const Cluster& cluster = by.warp.block.cluster;
  if (cluster.stalled_rounds == 0 && cluster.repetition.rounds < 2) {
    return by.warp.stall(lanes, by.fault(FaultCode::stuck_polling, address, {}));
  }
  if (barrier.pending == 0) {
    const Fault fault = wrong_bytes(by, barrier, address, FaultCode::stuck_at_barrier);
    return by.warp.stall(lanes, fault, kWrongBytes);
  }
  if ((barrier.overtaken & bit(by.warp.index)) != 0) {
    return by.warp.stall(
        lanes,
        by.fault(FaultCode::stuck_at_barrier, address,
                 "wrong phase: {thread} misses a phase of the mbarrier at {byte}, since the next "
                 "one does not wait for it",
                 "have the producer wait until its consumers release the stage"),
        kOvertaken);
  }
  const std::string waits = "{thread} waits for phase " + std::to_string(barrier.phase) +
                            " of the mbarrier at {byte}, which lacks " +
                            std::to_string(barrier.pending) + " of its " +
                            std::to_string(barrier.expected) + " arrivals";
  const bool has_missed = barrier.sightings[by.warp.index].phases < barrier.phase;
  if (const auto repeated = has_missed ? std::nullopt : repeated_phase(by)) {
    return by.warp.stall(lanes, *repeated, kRepeatedPhase);
  }
  const std::string text = has_missed
                               ? "wrong phase: " + waits + ", and never waited for the phase before"
                               : "deadlock: " + waits;
  const char* remedy =
      has_missed ? kParityRemedy : "check the count that it is initialised with, and the parity";
  by.warp.stall(lanes, by.fault(FaultCode::stuck_at_barrier, address, text, remedy),
                has_missed ? kMissedPhase : kLacksArrivals);
}

void observe_phase(Run& run, Warp& warp, const Op& op, Mbarrier& barrier, Mask lanes) {
  Sighting& seen = barrier.sightings[warp.index];
  if (seen.phases != barrier.phase) seen = {barrier.phase};
  seen.stale_site = barrier.phase == 0 || (seen.lanes & lanes) != 0 ? op.site : kNoSite;
  seen.lanes |= lanes;
  barrier.is_observed = true;
  if (barrier.phase > barrier.unawaited_phase) barrier.unawaited_site = kNoSite;
  if (barrier.phase == 0) return;
  Clock learnt = clock_of({barrier.channel, barrier.phase});
  learnt.join(barrier.past_finished);
  if (acquires(op.order)) {
    learnt.join(barrier.past_released);
  } else {
    warp.order.observe(lanes, barrier.past_released);
  }
  if (acquires(op.order) && op.scope != Scope::cta) {
    learnt.join(barrier.past_released_afar);
  } else if (!barrier.past_released_afar.empty()) {
    warp.order.observe(lanes, barrier.past_released_afar);
  }
  warp.order.learn(lanes, learnt);
  note_wait(run, warp.block, barrier.completed_at);
}

}  // namespace

// The sources are the address and a phase, of which only the parity counts.
//
// A test that would fail is suspended for a while first, and any test for one round, so that warps
// keep in step. An adversarial run lets them get ahead. There a warp's first try fails at once, and
// also where a copy could still be under way, which a loop gets past.
void test_mbarrier(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.require_defined(warp, op, op.sources[1].slot, lanes, FaultCode::undefined_branch);
  const bool is_first_try = warp.tries == 0;
  const bool pauses = is_first_try && run.settings.is_adversarial == 0;
  const bool gives_up = (is_first_try && !pauses) || warp.tries == kPatience;
  Mask failed = 0;
  for_mbarriers(run, warp, op, lanes, [&](Mbarrier& barrier, u64 address, Mask alike) {
    require_own_mbarrier({run, warp, lowest(alike), op}, address);
    Mask open = alike & lanes_where([&](u32 lane) {
                  return ((warp.registers.get(op.sources[1], lane) ^ barrier.phase) & 1) == 0;
                });
    u32& awaited = barrier.awaited[warp.index];
    if (awaited > barrier.sightings[warp.index].phases && barrier.phase > awaited) {
      barrier.overtaken |= bit(warp.index);
    }
    const bool stays = pauses || (open != 0 && !gives_up);
    awaited = stays ? barrier.phase + u32(open != 0) : 0;
    if (pauses) {
      failed |= alike;
      return warp.stall(alike, {FaultCode::endless, op.site, warp.order.thread(lowest(alike))});
    }
    if (is_first_try && barrier.had_agents) {
      open |= warp.order.lacking(alike, {barrier.channel, barrier.phase});
    }
    if (open != alike) observe_phase(run, warp, op, barrier, alike & ~open);
    if (open != 0 && !gives_up) stall_on({run, warp, lowest(open), op}, barrier, address, open);
    failed |= open;
  });
  warp.tries = failed == 0 ? 0 : warp.tries % kPatience + 1;
  for_lanes(gives_up ? lanes : lanes & ~failed, [&](u32 lane) {
    warp.registers.set(op.results[0], lane, -u32((failed & bit(lane)) == 0));
  });
}

Fault blamed_on_wait(Warp& warp, const Fault& race, Ticket ticket) {
  for (const auto& [offset, barrier] : warp.block.extras.get<Mbarriers>().by_offset) {
    const u32 site = barrier.sightings[warp.index].stale_site;
    if (site == kNoSite || !holds(barrier.finished, ticket)) continue;
    Fault fault = race;
    fault.site = site;
    fault.text =
        "wrong phase: {thread} waits for a phase that was already over, and so races on {label} "
        "with the `{other_opcode}`";
    fault.remedy = kParityRemedy;
    return fault;
  }
  return race;
}

}  // namespace ptxscope
