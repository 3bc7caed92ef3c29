// Runs one warp. Each lane has its own place in the program, and those furthest back run together,
// which brings lanes that have parted back into step.
#include "execution/run.h"
#include "instructions/formats.h"

namespace ptxscope {
namespace {

constexpr u64 kTurnOps = 1U << 13;
constexpr u64 kShortTurnOps = 1U << 6;
constexpr u32 kMostCallDepth = 1024;
// A loop that keeps changing memory may still be waiting, so it too gives way this often.
constexpr u32 kPollsBetweenRests = 1U << 12;

void compute(const Op& op, void* result, const void* a, const void* b, const void* c,
             const void* d) {
  if (op.mode == 0) return op.pure(result, a, b, c, d);
  set_rounding(Rounding(op.mode));
  op.pure(result, a, b, c, d);
  set_rounding(Rounding::rn);
}

// The undefined bits of a pure operation's result, in the lanes where a source has some.
PerLane<u64> spread(Registers& registers, const Op& op, Mask tainted) {
  PerLane<u64> result{};
  if (op.spread == Spread::moves_one || op.spread == Spread::moves_two) {
    const size_t moved = op.spread == Spread::moves_one ? 1 : 2;
    // The operation is run on the masks: each moved source has two slots, and the result the next.
    constexpr u32 kResultSlot = 4;
    Registers masks(kResultSlot + 2);
    std::array<const void*, 4> inputs{};
    Mask controls = 0;
    for (u32 n = 0; n < op.sources.size(); ++n) {
      const Register source = op.sources[n];
      inputs[n] = n < moved ? masks.lanes(2 * n) : registers.lanes(source.slot);
      if (n >= moved) controls |= registers.tainted(source.slot);
      for_lanes(n < moved ? tainted : 0, [&](u32 lane) {
        masks.set({2 * n, source.wide}, lane, registers.undefined(source, lane));
      });
    }
    op.pure(masks.lanes(kResultSlot), inputs[0], inputs[1], inputs[2], inputs[3]);
    for_lanes(tainted, [&](u32 lane) {
      result[lane] =
          (controls & bit(lane)) != 0 ? ~u64{0} : masks.get({kResultSlot, op.result.wide}, lane);
    });
    return result;
  }
  for_lanes(tainted, [&](u32 lane) {
    const u64 a = registers.undefined(op.sources[0], lane);
    const u64 b = registers.undefined(op.sources[1], lane);
    result[lane] = a | b;
    if (op.spread == Spread::bit_xor) return;
    // A known 0 settles an `and`, and a known 1 an `or`.
    const u64 flip = op.spread == Spread::bit_or ? ~u64{0} : 0;
    result[lane] &= a | (registers.get(op.sources[0], lane) ^ flip);
    result[lane] &= b | (registers.get(op.sources[1], lane) ^ flip);
  });
  return result;
}

[[gnu::noinline]] void taint_result(Registers& registers, const Op& op, Mask tainted) {
  if (op.spread == Spread::all) return registers.undefine(op.result.slot, tainted);
  const PerLane<u64> bits = spread(registers, op, tainted);
  for_lanes(tainted, [&](u32 lane) { registers.set_undefined(op.result, lane, bits[lane]); });
}

[[gnu::noinline]] void run_pure_in_part(Registers& registers, const Op& op, Mask lanes) {
  const auto [a, b, c, d] = op.inputs;
  alignas(32) PerLane<u64> scratch;
  compute(op, &scratch, registers.lanes(a), registers.lanes(b), registers.lanes(c),
          registers.lanes(d));
  if (op.result.wide) {
    registers.blend(op.result.slot, lanes, scratch.data());
  } else {
    registers.blend(op.result.slot, lanes, reinterpret_cast<const u32*>(scratch.data()));
  }
}

[[gnu::always_inline]] inline void run_pure(Registers& registers, Registers::View view,
                                            const Op& op, Mask lanes, bool is_whole) {
  const auto [a, b, c, d] = op.inputs;
  const u32 result = op.result.slot;
  const auto [values, taints] = view;
  const Mask tainted = (taints[a].any | taints[b].any | taints[c].any) & lanes;
  if (tainted != 0) [[unlikely]]
    taint_result(registers, op, tainted);
  taints[result].any &= ~lanes | tainted;
  if (!is_whole || op.mode != 0) [[unlikely]]
    return run_pure_in_part(registers, op, lanes);
  op.pure(&values[result], &values[a], &values[b], &values[c], &values[d]);
}

void move_to(Warp& warp, Mask lanes, u32 site) {
  for (u32 n = 0; n < kEights; ++n) {
    put_eight(warp.site.data(), n, chosen(lanes, n) != 0 ? site : eight_at(warp.site.data(), n));
  }
}

// At the end of a loop's iteration: whether it read the same flags as in the last, to no effect.
bool is_spinning(Run& run, Warp& warp) {
  const bool is_idle = warp.polled == warp.polled_before && run.changes == warp.changes_before;
  warp.polled_before = warp.polled;
  warp.changes_before = run.changes;
  warp.polled = 0;
  return is_idle || ++warp.polls % kPollsBetweenRests == 0;
}

// For an indexed branch or a call, whose source is an index into its table.
u32 target_of(Run& run, Warp& warp, const Op& op, u32 lane) {
  run.require_defined(warp, op, op.sources[0].slot, bit(lane), FaultCode::undefined_branch);
  const u64 index = warp.registers.get(op.sources[0], lane) - op.immediate;
  if (index >= op.table.size())
    throw Fault{FaultCode::bad_target, op.site, warp.order.thread(lane)};
  return op.table[index];
}

void transfer_control(Run& run, Warp& warp, const Op& op, Mask lanes) {
  switch (op.flow) {
    case Flow::branch:
      return move_to(warp, lanes, op.table[0]);
    case Flow::table:
      return for_lanes(lanes, [&](u32 lane) { warp.site[lane] = target_of(run, warp, op, lane); });
    case Flow::call:
      return for_lanes(lanes, [&](u32 lane) {
        Stack& stack = warp.stack(lane);
        if (stack.frames.size() >= kMostCallDepth) throw Stop::depth;
        stack.frames.push_back({op.site + 1, u32(stack.variables.size())});
        warp.site[lane] = target_of(run, warp, op, lane);
      });
    case Flow::ret:
      return for_lanes(lanes, [&](u32 lane) {
        Stack& stack = warp.stack(lane);
        if (stack.frames.empty()) throw Stop::unknown;
        warp.site[lane] = stack.frames.back().return_site;
        stack.variables.resize(stack.frames.back().variables);
        stack.frames.pop_back();
      });
    case Flow::barrier:
      move_to(warp, lanes, op.site);
      return arrive(run, warp, lanes);
    case Flow::converge:
      move_to(warp, lanes, op.site);
      return converge(run, warp, op, lanes);
    default:
      return exit_lanes(run, warp, lanes);
  }
}

class Turn {
 public:
  Turn(Run& run, Warp& warp)
      : run_(run),
        warp_(warp),
        interleaving_(Interleaving(run.settings.interleaving)),
        is_reversed_(run.settings.is_reversed != 0),
        turn_ops_(run.settings.is_for_counts != 0 ? kShortTurnOps : kTurnOps) {}

  void take() {
    while (warp_.ready() != 0 && !is_over_) {
      pick();
      run_group();
      is_over_ = is_over_ || ops_ > turn_ops_;
    }
    run_.steps += ops_ * kLanes;
  }

 private:
  void pick() {
    const Mask ready = warp_.ready();
    site_ = warp_.site[first_of(ready)];
    group_ = ready & warp_.lanes_at(site_);
    join_ = ~0U;
    if (group_ == ready || interleaving_ == Interleaving::thread) return;
    site_ = warp_.least_site(ready);
    group_ = ready & warp_.lanes_at(site_);
    join_ = warp_.least_site(ready & ~group_);
  }

  [[nodiscard]] u32 first_of(Mask lanes) const {
    return is_reversed_ ? highest(lanes) : lowest(lanes);
  }

  // Whether the group may make an access now. It may be cut down to one lane.
  bool may_access(const Op& op) {
    if (interleaving_ == Interleaving::seeded) {
      is_over_ = run_.delays.holds_up(warp_, op, group_);
      return !is_over_;
    }
    if (interleaving_ == Interleaving::thread) {
      move_to(warp_, group_, site_);
      group_ = bit(first_of(group_));
      return true;
    }
    is_over_ = ops_ > 0;
    return !is_over_;
  }

  // After a backward branch: whether the group should give way.
  bool gives_way() {
    if (warp_.polled != 0 && is_spinning(run_, warp_)) {
      warp_.resting |= group_;
      Cluster& cluster = warp_.block.cluster;
      cluster.waits_for_others = cluster.waits_for_others || cluster.polled_global;
      return true;
    }
    return ops_ > turn_ops_;
  }

  // Runs the unguarded pure operations that come next, which are most of a kernel. Says whether
  // the group may go on.
  bool run_straight() {
    const Op* op = &run_.program.ops[site_];
    const u32 length = std::min(op->straight, join_ - site_);
    run_.count_straight(site_, length, count(group_));
    Registers& registers = warp_.registers;
    const Mask lanes = group_;
    if (lanes == warp_.live) {
      const Registers::View view = registers.view();
      for (const Op* end = op + length; op != end; ++op)
        run_pure(registers, view, *op, lanes, true);
    } else {
      for (const Op* end = op + length; op != end; ++op)
        run_pure(registers, registers.view(), *op, lanes, false);
    }
    ops_ += length;
    return (site_ += length) < join_;
  }

  // Runs until the group parts, waits, or comes to where other lanes are.
  void run_group() {
    const Op* ops = run_.program.ops.data();
    Tally* tallies = run_.tallies.data();
    while (site_ < join_) {
      if (ops[site_].straight != 0 && !run_straight()) break;
      const Op& op = ops[site_];
      if (op.flow == Flow::access && interleaving_ != Interleaving::warp && !may_access(op)) break;
      ++ops_;
      tallies[site_].threads += count(group_);
      ++tallies[site_].warps;
      const Mask lanes = op.guard == kZero ? group_ : guarded(op);
      ++site_;
      if (lanes == 0) continue;
      if (op.pure != nullptr) {
        run_pure(warp_.registers, warp_.registers.view(), op, lanes, lanes == warp_.live);
        continue;
      }
      run_.current_site = op.site;
      if (op.handler != nullptr) {
        op.handler(run_, warp_, op, lanes);
        if (op.flow == Flow::wait && warp_.stalled != 0) return hold_back(op);
      } else if (op.flow == Flow::branch && lanes == group_) {
        site_ = op.table[0];
        if (site_ <= op.site && gives_way()) break;
      } else if (op.flow == Flow::converge && lanes == warp_.live &&
                 (op.immediate != 0 || names_all(op))) {
        meet(run_, warp_, lanes, op.mode);
      } else {
        move_to(warp_, group_, site_);
        return transfer_control(run_, warp_, op, lanes);
      }
    }
    move_to(warp_, group_, site_);
  }

  // The stalled lanes stay at the operation, and are counted once they pass it.
  [[gnu::noinline]] void hold_back(const Op& op) {
    move_to(warp_, group_, site_);
    move_to(warp_, warp_.stalled, op.site);
    run_.tallies[op.site].threads -= count(warp_.stalled);
    run_.tallies[op.site].warps -= u64(warp_.stalled == group_);
    ++warp_.block.cluster.polls;
    warp_.stalled = 0;
  }

  // Whether a `converge` names the whole warp, in a register.
  bool names_all(const Op& op) {
    const u32 slot = op.sources[0].slot;
    const u32* members = warp_.registers.lanes(slot);
    const Mask whole = lanes_of([&](u32 n) { return eight_at(members, n) == kAllLanes; });
    return (warp_.live & (~whole | warp_.registers.tainted(slot))) == 0;
  }

  Mask guarded(const Op& op) {
    run_.require_defined(warp_, op, op.guard, group_, FaultCode::undefined_branch);
    const Mask holds = warp_.registers.true_lanes(op.guard);
    const Mask lanes = group_ & (op.negated ? ~holds : holds);
    run_.tallies[op.site].skipped += count(group_ & ~lanes);
    return lanes;
  }

  Run& run_;
  Warp& warp_;
  Interleaving interleaving_;
  bool is_reversed_;
  u64 turn_ops_;
  bool is_over_ = false;
  u64 ops_ = 0;
  Mask group_ = 0;
  u32 site_ = 0;
  u32 join_ = 0;  // the next place where ready lanes stand
};

}  // namespace

void run_warp(Run& run, Warp& warp) { Turn(run, warp).take(); }

}  // namespace ptxscope
