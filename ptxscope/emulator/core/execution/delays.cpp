#include "execution/delays.h"

namespace ptxscope {
namespace {

// The Nth warp at a site is held up with a chance of this in about N, so delays stay few.
constexpr u64 kEagerness = 3;
constexpr u32 kFewestQuietRounds = 2;
constexpr u32 kMostQuietRounds = 8;
// Others may wait in a way that never looks quiet, such as by counting their tries in memory.
constexpr u32 kMostDelayedRounds = 1U << 12;

}  // namespace

Delays::Delays(u64 seed, const u8* sites, size_t length) : state_(seed) {
  if (sites != nullptr) arrivals_.assign(sites, sites + length);
}

// SplitMix64. The standard library's distributions differ from one vendor to the next.
u32 Delays::below(u64 bound) {
  u64 bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (bits ^ bits >> 31) % bound;
}

bool Delays::holds_up(Warp& warp, const Op& op, Mask lanes) {
  if (arrivals_.empty() || arrivals_[op.site] == 0) return false;
  if (op.guard != kZero) {
    const Mask holds = warp.registers.true_lanes(op.guard);
    lanes &= op.negated ? ~holds : holds;
  }
  const bool has_waited = (warp.delay.ended & lanes) != 0;
  warp.delay.ended &= ~lanes;
  if (lanes == 0 || has_waited || (warp.delay.lanes | warp.delay.ended) != 0) return false;
  const u64 arrival = arrivals_[op.site]++;
  if (arrival > 1 && below(arrival + 2 * kEagerness) >= kEagerness) return false;
  if (arrival == 1) held.emplace_back(op.site, warp.order.thread(lowest(lanes)));
  // The first waits longest, so that all the others pass it.
  const u32 spread = kMostQuietRounds - kFewestQuietRounds;
  warp.delay = {.lanes = lanes,
                .wanted = arrival == 1 ? kMostQuietRounds : kFewestQuietRounds + below(spread)};
  return true;
}

bool Delays::count_down(Cluster& cluster, bool is_quiet) {
  bool is_any = false;
  for (const auto& block : cluster.blocks) {
    for (const auto& warp : block->warps) {
      Delay& delay = warp->delay;
      if (delay.wanted == 0) continue;
      is_any = true;
      delay.quiet = is_quiet ? delay.quiet + 1 : 0;
      if (delay.quiet == delay.wanted || ++delay.rounds == kMostDelayedRounds) {
        delay = {.ended = delay.lanes};
      }
    }
  }
  return is_any;
}

}  // namespace ptxscope
