// Lanes that wait for their warp, and warps that wait at a block's barriers.
#include "execution/run.h"
#include "races/presence.h"

namespace ptxscope {
namespace {

const Op& op_at(const Run& run, const Warp& warp, u32 lane) {
  return run.program.ops[warp.site[lane]];
}

void step_past(Warp& warp, Mask lanes) {
  for (u32 lane = 0; lane < kLanes; ++lane) warp.site[lane] += u32((lanes & kLaneBits[lane]) != 0);
}

Mask beside(const Warp& warp, u32 first) { return warp.lanes_at(warp.site[first]); }

// A converge with a mode is a __syncwarp: it orders memory, and may meet another elsewhere.
void release_parked(Run& run, Warp& warp) {
  for (Mask left = warp.parked; left != 0; left &= left - 1) {
    const u32 first = lowest(left);
    const Mask wanted = warp.partners[first] & warp.live;
    if ((warp.parked & bit(first)) == 0 || (wanted & ~warp.parked) != 0) continue;
    const bool orders = op_at(run, warp, first).mode != 0;
    bool is_ready = true;
    for_lanes(wanted & ~beside(warp, first), [&](u32 lane) {
      is_ready = is_ready && orders && op_at(run, warp, lane).mode != 0 &&
                 warp.partners[lane] == warp.partners[first];
    });
    if (!is_ready) continue;
    meet(run, warp, wanted, op_at(run, warp, first).mode);
    warp.parked &= ~wanted;
    step_past(warp, wanted);
  }
  if (warp.parked == warp.live && warp.live != 0 &&
      (warp.live & ~lanes_where([&](u32 lane) { return warp.partners[lane] == kAllLanes; })) == 0) {
    throw Stop::split_warp;
  }
}

void leave_barrier(Run& run, Warp& warp, const Barrier& barrier) {
  const u32 first = lowest(warp.at_barrier);
  const bool is_together = (warp.at_barrier & ~beside(warp, first)) == 0;
  const bool has_results = !is_together || !op_at(run, warp, first).results.empty();
  for_lanes(has_results ? warp.at_barrier : 0, [&](u32 lane) {
    const Op& op = op_at(run, warp, lane);
    if (op.results.empty()) return;
    const auto mode = BarrierMode(op.mode);
    const bool holds =
        mode == BarrierMode::and_ ? barrier.votes == barrier.threads : barrier.votes > 0;
    warp.registers.set(op.results[0], lane,
                       mode == BarrierMode::popc ? barrier.votes : -u32(holds));
  });
  step_past(warp, warp.at_barrier);
  warp.at_barrier = 0;
  warp.has_arrived = false;
}

// Threads that have exited count as arrived.
void open_if_complete(Run& run, Block& block, Barrier& barrier) {
  const bool all_wait = count(barrier.waiting) == block.live_warps;
  // A barrier with a count says nothing of the warps that exited without coming to it.
  const bool is_whole = all_wait && (barrier.wanted == 0 || block.live_warps == block.warps.size());
  const bool has_enough = barrier.wanted != 0 ? barrier.arrived * kLanes >= barrier.wanted
                                              : barrier.arrived >= block.live_warps;
  if (barrier.arrived == 0 || !(all_wait || has_enough)) return;
  if (is_whole) {
    for (size_t n = 0; block.order.knows_more && n < block.warps.size(); ++n) {
      block.warps[n]->order.hand_to_block();
    }
    block.order.knows_more = false;
    block.order.settled = run.tick();
    block.deferred.clear();
  }
  for_lanes(barrier.waiting, [&](u32 index) {
    Warp& warp = *block.warps[index];
    if (!is_whole) warp.order.leave(barrier.known);
    leave_barrier(run, warp, barrier);
  });
  barrier = {};
}

// Lanes from different instructions may meet only if none is aligned, and at one barrier.
bool is_united(Run& run, Warp& warp, u32 name) {
  const u32 first = lowest(warp.live);
  bool is_one_barrier = true;
  for_lanes(warp.live & ~beside(warp, first), [&](u32 lane) {
    const Op& op = op_at(run, warp, lane);
    if (op.immediate != 0 || op_at(run, warp, first).immediate != 0) {
      throw Fault{FaultCode::split_barrier, std::min(op.site, warp.site[first]),
                  warp.order.thread(op.site < warp.site[first] ? lane : first)};
    }
    is_one_barrier = is_one_barrier && warp.registers.get(op.sources[0], lane) == name;
  });
  return is_one_barrier;
}

void arrive_if_whole(Run& run, Warp& warp) {
  if (warp.has_arrived || warp.live == 0 || warp.at_barrier != warp.live) return;
  const u32 first = lowest(warp.live);
  const Op& op = op_at(run, warp, first);
  for (const Register source : op.sources) {
    run.require_defined(warp, op, source.slot, warp.live & beside(warp, first),
                        FaultCode::undefined_branch);
  }
  const u32 name = warp.registers.get(op.sources[0], first);
  const u32 wanted = warp.registers.get(op.sources[1], first);
  if (name >= Block::kBarriers || wanted % kLanes != 0) {
    throw Fault{FaultCode::bad_barrier, op.site, warp.order.thread(first)};
  }
  if (!is_united(run, warp, name)) return;
  Block& block = warp.block;
  Barrier& barrier = block.barriers[name];
  barrier.wanted = wanted;
  ++barrier.arrived;
  barrier.threads += count(warp.live);
  for_lanes(op.results.empty() ? 0 : warp.live, [&](u32 lane) {
    barrier.votes += u32(warp.registers.get(op_at(run, warp, lane).sources[2], lane) != 0);
  });
  // One that waits for the whole block needs no clock.
  if (wanted != 0) barrier.known.join(warp.order.arrive(run.tick()));
  if (BarrierMode(op.mode) == BarrierMode::arrive) {
    leave_barrier(run, warp, barrier);
  } else {
    warp.has_arrived = true;
    barrier.waiting |= bit(warp.index);
  }
  open_if_complete(run, block, barrier);
}

}  // namespace

void meet(Run& run, Warp& warp, Mask lanes, u32 mode) {
  if (mode != kSyncsWarp && run.refuses(Idiom::warp_order)) return;
  if (mode != 0) {
    warp.order.sync_lanes(lanes, lanes == warp.live, run.tick());
  } else if (lanes == warp.live && (!run.evidence.watched.empty() || run.program.has_agents)) {
    // Only a history or an agent asks.
    warp.order.settle_reads(run.tick());
  }
}

void converge(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.require_defined(warp, op, op.sources[0].slot, lanes, FaultCode::undefined_branch);
  for_lanes(lanes, [&](u32 lane) {
    warp.partners[lane] = warp.registers.get(op.sources[0], lane);
    if ((warp.partners[lane] & bit(lane)) == 0) {
      throw Fault{FaultCode::outside_mask, op.site, warp.order.thread(lane)};
    }
  });
  warp.parked |= lanes;
  release_parked(run, warp);
}

void arrive(Run& run, Warp& warp, Mask lanes) {
  warp.at_barrier |= lanes;
  arrive_if_whole(run, warp);
}

void exit_lanes(Run& run, Warp& warp, Mask lanes) {
  warp.live &= ~lanes;
  if (warp.live != 0) {
    release_parked(run, warp);
    return arrive_if_whole(run, warp);
  }
  if (--warp.block.live_warps == 0) {
    if (run.program.has_agents) {
      require_copies_awaited(run, warp.block);
      require_stores_awaited(run, warp.block);
      require_columns_freed(run, warp.block);
    }
    require_visits_awaited(run, warp.block);
  }
  for (Barrier& barrier : warp.block.barriers) {
    if (barrier.arrived != 0) open_if_complete(run, warp.block, barrier);
  }
}

Fault deadlock_of(const Block& block) {
  Fault found{FaultCode::stuck_at_barrier, 0, 0};
  for (size_t n = block.warps.size(); n-- > 0;) {
    const Warp& warp = *block.warps[n];
    if (warp.live == 0 || (warp.parked == 0 && found.code == FaultCode::stuck_in_warp)) continue;
    const u32 lane = lowest(warp.parked != 0 ? warp.parked : warp.live);
    found = {warp.parked != 0 ? FaultCode::stuck_in_warp : FaultCode::stuck_at_barrier,
             warp.site[lane], warp.order.thread(lane)};
  }
  return found;
}

}  // namespace ptxscope
