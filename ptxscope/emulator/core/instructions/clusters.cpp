// Distributed shared memory, and the cluster's barrier.
#include "instructions/clusters.h"

#include "races/presence.h"

namespace ptxscope {
namespace {

struct ClusterBarrier {
  Clock arriving, completed;
  u32 completed_at = 0;
};

// A warp's lanes at its cluster's barrier.
struct ClusterLanes {
  Mask arrived = 0;  // in the phase that is open
  Mask due = 0;      // in one that has completed, and that they have yet to wait for
};

// Threads that have exited count as arrived.
void complete_cluster_phase(Run& run, Cluster& cluster) {
  for (const auto& block : cluster.blocks) {
    for (const auto& warp : block->warps) {
      if ((warp->live & ~warp->extras.get<ClusterLanes>().arrived) != 0) return;
    }
  }
  for (const auto& block : cluster.blocks) {
    for (const auto& warp : block->warps) {
      auto& lanes = warp->extras.get<ClusterLanes>();
      lanes = {0, lanes.arrived};
    }
  }
  auto& barrier = cluster.extras.get<ClusterBarrier>();
  barrier.completed = barrier.arriving;
  barrier.completed_at = run.tick() - 1;
  ++run.changes;
}

void arrive_in_cluster(Run& run, Warp& warp, const Op& op, Mask lanes) {
  auto& own = warp.extras.get<ClusterLanes>();
  if ((own.arrived & lanes) != 0) {
    throw Issuer{run, warp, lowest(own.arrived & lanes), op}.fault(
        FaultCode::bad_barrier, 0, "{thread} arrives twice at its cluster's barrier",
        "wait on the barrier after each arrival");
  }
  own.arrived |= lanes;
  warp.block.cluster.extras.get<ClusterBarrier>().arriving.join(
      releases(op.order) ? warp.order.published(lanes, run.tick()) : warp.order.fenced(lanes));
  ++run.changes;
  complete_cluster_phase(run, warp.block.cluster);
}

void wait_in_cluster(Run& run, Warp& warp, const Op& op, Mask lanes) {
  auto& own = warp.extras.get<ClusterLanes>();
  if ((lanes & ~own.due) != 0) complete_cluster_phase(run, warp.block.cluster);
  if ((lanes & ~own.due) != 0) {
    return warp.stall(lanes, Issuer{run, warp, lowest(lanes & ~own.due), op}.fault(
                                 FaultCode::stuck_at_barrier, 0,
                                 "deadlock: {thread} waits at a cluster barrier that some "
                                 "threads never arrive at",
                                 "have every thread of the cluster arrive"));
  }
  own.due &= ~lanes;
  const auto& barrier = warp.block.cluster.extras.get<ClusterBarrier>();
  warp.order.learn(lanes, barrier.completed);
  note_wait(run, warp.block, barrier.completed_at);
}

}  // namespace

SharedPlace locate_shared(const Issuer& by, u64 address, u64 bytes, u32 alignment) {
  const auto& blocks = by.warp.block.cluster.blocks;
  const u32 rank = rank_in(address);
  const u32 offset = address & kSharedOffsets;
  const Extent variable =
      by.run.shared_variables[(u32(address) >> kSharedOffsetBits) % kSharedVariables];
  if (address >> 32 != kSharedWindow >> 32) {
    throw by.fault(FaultCode::out_of_bounds, address,
                   "the `{opcode}` of {thread} needs shared memory, but is given {label}");
  }
  if (rank >= blocks.size() || bytes > variable.size ||
      offset - variable.start > variable.size - bytes) {
    throw by.fault(FaultCode::out_of_bounds, address,
                   "out of bounds: the `{opcode}` of {thread} reaches {place}");
  }
  if (offset % alignment != 0) {
    throw by.fault(FaultCode::misaligned, address,
                   "misaligned: the `{opcode}` of {thread} is given {byte}",
                   "align it to " + std::to_string(alignment) + " bytes");
  }
  require_running(by, *blocks[rank], address);
  return {blocks[rank].get(), offset, address};
}

std::vector<Operation> cluster_operations() {
  return {{.name = "cluster_arrive", .handler = arrive_in_cluster},
          {.name = "cluster_wait", .handler = wait_in_cluster, .flow = Flow::wait}};
}

}  // namespace ptxscope
