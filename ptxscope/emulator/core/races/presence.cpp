#include "races/presence.h"

namespace ptxscope {
namespace {

struct Presence {
  u32 awaited = 0;  // the time of the latest thing that it has waited for
  u32 visited = 0;  // the time of the latest access by another block, which these describe
  u32 site = 0, thread = 0;
  u64 address = 0;
};

void note_absence(Run& run, const Presence& visit, u32 rank, bool may_have_ended) {
  run.note({.code = FaultCode::async_race,
            .site = visit.site,
            .thread = visit.thread,
            .address = visit.address,
            .text = "race on {label}: {thread} reaches into the block of rank " +
                    std::to_string(rank) + ", which may " +
                    (may_have_ended ? "have ended" : "not have started"),
            .remedy = may_have_ended ? "synchronise the cluster before any block ends"
                                     : "synchronise the cluster first"});
}

}  // namespace

void require_running(const Issuer& by, Block& block, u64 address) {
  if (&block == &by.warp.block) return;
  by.run.is_synchronising = true;  // with the blocks in reverse, it may not be running
  auto& other = block.extras.get<Presence>();
  other = {other.awaited, by.run.now, by.op.site, by.warp.order.thread(by.lane), address};
  if (!block.has_started || by.warp.block.extras.get<Presence>().awaited == 0) {
    note_absence(by.run, other, block.rank, false);
  } else if (block.live_warps == 0) {
    note_absence(by.run, other, block.rank, true);
  }
}

void note_wait(Run& run, Block& block, u32 time) {
  if (run.settings.cluster_blocks == 1) return;
  u32& awaited = block.extras.get<Presence>().awaited;
  awaited = std::max(awaited, time);
}

void require_visits_awaited(Run& run, Block& block) {
  if (run.settings.cluster_blocks == 1) return;
  const auto& own = block.extras.get<Presence>();
  if (own.visited > own.awaited) note_absence(run, own, block.rank, true);
}

}  // namespace ptxscope
