// What a warpgroup waits for: its other warps, and registers.
#include "instructions/clusters.h"

namespace ptxscope {
namespace {

constexpr u32 kSurestBlame = ~0U;

struct Meetings {
  u64 attended = 0;
  bool is_waiting = false;
};

// It orders no memory.
void meet_warpgroup(Run& run, Warp& warp, const Op& op, Mask lanes) {
  auto& own = warp.extras.get<Meetings>();
  if (!own.is_waiting) {
    ++own.attended;
    ++run.changes;
  }
  own.is_waiting = false;
  const auto& warps = warp.block.warps;
  const size_t first = size_t{warp.index} / kWarpgroupWarps * kWarpgroupWarps;
  const Issuer by{run, warp, lowest(lanes), op};
  if (first + kWarpgroupWarps > warps.size()) {
    throw by.fault(FaultCode::partial_warp, 0,
                   "`{opcode}` needs a whole warpgroup, but that of {thread} is not",
                   "launch a multiple of 128 threads");
  }
  for (size_t n = first; n < first + kWarpgroupWarps; ++n) {
    own.is_waiting = own.is_waiting || warps[n]->extras.get<Meetings>().attended < own.attended;
  }
  if (!own.is_waiting) return;
  warp.stall(lanes, by.fault(FaultCode::stuck_at_barrier, 0,
                             "deadlock: {thread} waits for warps of its warpgroup that never come",
                             "run `{opcode}` in all four"));
}

struct RegisterLimit {
  u64 registers = 0;  // of each thread; 0 until it sets one
};

// The immediate is the new limit; with a mode it is a rise, which waits for room. What a warp has
// before it sets one is ptxas's choice, so only a budget that no block could meet is found.
void limit_registers(Run& run, Warp& warp, const Op& op, Mask lanes) {
  constexpr u64 kBlockRegisters = 1U << 16;
  u64 total = u64{kLanes} * u32(op.immediate);
  for (const auto& other : warp.block.warps) {
    if (other.get() == &warp || other->live == 0) continue;
    total += kLanes * other->extras.get<RegisterLimit>().registers;
  }
  if (total <= kBlockRegisters) {
    warp.extras.get<RegisterLimit>().registers = u32(op.immediate);
    return;
  }
  const Fault fault = Issuer{run, warp, lowest(lanes), op}.fault(
      FaultCode::stuck_at_barrier, 0,
      "deadlock: with the `setmaxnreg` of {thread}, its block needs more than 65,536 registers",
      "lower a warpgroup's limit");
  if (op.mode == 0) throw Fault{fault};
  warp.stall(lanes, fault, kSurestBlame);
}

}  // namespace

std::vector<Operation> warpgroup_operations() {
  return {{.name = "limit_registers", .handler = limit_registers, .flow = Flow::wait},
          {.name = "meet_warpgroup", .handler = meet_warpgroup, .flow = Flow::wait}};
}

}  // namespace ptxscope
