// Operations across the lanes of a warp. A `converge` before each has brought them together.
#include "execution/run.h"

namespace ptxscope {
namespace {

// The results are the value and whether its lane was in range; the sources are the value, the
// lane, the clamp and the members.
void shuffle(Run& run, Warp& warp, const Op& op, Mask lanes) {
  Registers& registers = warp.registers;
  for (const u32 control : {1, 2}) {
    run.require_defined(warp, op, op.sources[control].slot, lanes, FaultCode::undefined_address);
  }
  const u32* given = registers.lanes(op.sources[1].slot);
  const u32* clamps = registers.lanes(op.sources[2].slot);
  const u32* members = registers.lanes(op.sources[3].slot);
  const auto mode = Shuffle(op.mode);
  PerLane<u32> other;
  PerLane<u32> is_valid;
  for (s32 lane = 0; lane < s32(kLanes); ++lane) {
    const s32 b = s32(given[lane] % kLanes);
    const s32 segment = s32((clamps[lane] >> 8) % kLanes);
    const s32 limit = (lane & segment) | (s32(clamps[lane] % kLanes) & ~segment);
    s32 named = mode == Shuffle::up ? lane - b : lane + b;
    named = mode == Shuffle::bfly ? lane ^ b : named;
    named = mode == Shuffle::idx ? (lane & segment) | (b & ~segment) : named;
    is_valid[lane] = -u32(mode == Shuffle::up ? named >= limit : named <= limit);
    other[lane] = is_valid[lane] != 0 ? named : lane;
  }
  const Register source = op.sources[0];
  const Mask absent = lanes & lanes_where([&](u32 lane) {
                        return ((members[lane] & lanes) >> other[lane] & 1) == 0;
                      });
  const Mask tainted = registers.tainted(source.slot) != 0 ? lanes : 0;
  PerLane<u32> values;
  PerLane<u32> undefined;
  for (u32 lane = 0; lane < kLanes; ++lane)
    values[lane] = registers.lanes(source.slot)[other[lane]];
  for_lanes(tainted, [&](u32 lane) { undefined[lane] = registers.undefined(source, other[lane]); });
  registers.blend(op.results[0].slot, lanes, values.data());
  registers.blend(op.results[1].slot, lanes, is_valid.data());
  registers.define(op.results[0].slot, lanes);
  registers.define(op.results[1].slot, lanes);
  for_lanes(tainted,
            [&](u32 lane) { registers.set_undefined(op.results[0], lane, undefined[lane]); });
  // A lane that takes no part has no value to give.
  if (run.unwritten_bits != 0) registers.undefine(op.results[0].slot, absent);
}

// For these the sources are a value and the members. `compute` is given a lane and its members.
template <class Compute>
void across_members(Warp& warp, const Op& op, Mask lanes, bool is_bitwise, Compute compute) {
  Registers& registers = warp.registers;
  PerLane<Mask> members;
  PerLane<u32> results;
  const Mask tainted = registers.tainted(op.sources[0].slot);
  for_lanes(lanes, [&](u32 lane) {
    members[lane] = lanes & registers.lanes(op.sources[1].slot)[lane];
    results[lane] = compute(lane, members[lane]);
  });
  for_lanes(lanes, [&](u32 lane) {
    const Mask undefined = tainted & members[lane];
    registers.set(op.results[0], lane, results[lane],
                  is_bitwise ? undefined : -u32(undefined != 0));
  });
}

void ballot(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  const Mask holds = warp.registers.true_lanes(op.sources[0].slot);
  across_members(warp, op, lanes, true,
                 [&](u32 /*lane*/, Mask members) { return holds & members; });
}

void match(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  auto value = [&](u32 lane) { return warp.registers.get(op.sources[0], lane); };
  across_members(warp, op, lanes, false, [&](u32 own, Mask members) {
    return members & lanes_where([&](u32 lane) { return value(lane) == value(own); });
  });
}

u32 combine(Reduction reduction, u32 a, u32 b) {
  switch (reduction) {
    case Reduction::add:
      return a + b;
    case Reduction::and_:
      return a & b;
    case Reduction::or_:
      return a | b;
    case Reduction::xor_:
      return a ^ b;
    case Reduction::min_u32:
      return std::min(a, b);
    case Reduction::max_u32:
      return std::max(a, b);
    case Reduction::min_s32:
      return std::min<s32>(s32(a), s32(b));
    default:
      return std::max<s32>(s32(a), s32(b));
  }
}

void reduce(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  const u32* values = warp.registers.lanes(op.sources[0].slot);
  Mask last_members = 0;
  u32 total = 0;
  across_members(warp, op, lanes, false, [&](u32 /*lane*/, Mask members) {
    if (members == last_members || members == 0) return total;
    last_members = members;
    total = values[lowest(members)];
    for_lanes(members & (members - 1),
              [&](u32 lane) { total = combine(Reduction(op.mode), total, values[lane]); });
    return total;
  });
}

// Its tally counts as skipped the lanes in which a comparison fails.
void observe(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.tallies[op.site].skipped += count(lanes & ~warp.registers.true_lanes(op.sources[0].slot));
}

void require_whole(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  if (lanes != kAllLanes)
    throw Fault{FaultCode::partial_warp, op.site, warp.order.thread(lowest(lanes))};
}

}  // namespace

std::vector<Operation> warp_operations() {
  return {{.name = "shuffle", .handler = shuffle, .results = 2, .sources = 4},
          {.name = "ballot", .handler = ballot, .results = 1, .sources = 2},
          {.name = "match", .handler = match, .results = 1, .sources = 2},
          {.name = "reduce", .handler = reduce, .results = 1, .sources = 2},
          {.name = "observe", .handler = observe, .sources = 1},
          {.name = "require_whole", .handler = require_whole}};
}

}  // namespace ptxscope
