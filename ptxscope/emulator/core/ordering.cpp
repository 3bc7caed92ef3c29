#include "ordering.h"

namespace ptxscope {
namespace {

u64 key_of(u32 thread, Group group) {
  constexpr std::array<u32, 3> kSizes{1, kLanes, kBlockThreads};
  return u64{thread & ~(kSizes[u32(group)] - 1)} << 2 | u32(group);
}

// The block, cluster or grid that a thread is in. Every cluster is of one block.
u64 instance(u32 thread, u32 scope) {
  return u64{scope == u32(Scope::gpu) ? 0 : thread >> kBlockShift} << 2 | scope;
}

}  // namespace

bool are_morally_strong(u32 thread, Scope scope, u32 other, Scope other_scope) {
  const u32 narrower = u32(std::min(scope, other_scope));
  return instance(thread, narrower) == instance(other, narrower);
}

void WarpOrder::start(BlockOrder& block, u32 first_thread) {
  block_ = &block;
  first_thread_ = first_thread;
  settled = 0;
  others = {};
  for_lanes(with_state_, [&](u32 lane) { threads_[lane].reset(); });
  with_state_ = 0;
}

bool WarpOrder::clocks_know(u32 lane, u32 who, Group group, u32 time) const {
  for (u32 wider = u32(group); wider < u32(Group::grid); ++wider) {
    const u64 key = key_of(who, Group(wider));
    if (time < block_->others.at(key) || time < others.at(key)) return true;
    if (threads_[lane] && time < threads_[lane]->known.at(key)) return true;
  }
  return false;
}

ThreadOrder& WarpOrder::own(u32 lane) {
  if (!threads_[lane]) threads_[lane] = std::make_unique<ThreadOrder>();
  with_state_ |= bit(lane);
  return *threads_[lane];
}

void WarpOrder::learn(u32 lane, const Clock& clock) {
  if (clock.empty()) return;
  own(lane).known.join(clock);
  block_->knows_more = true;
}

Clock WarpOrder::known_by_any(Mask lanes) const {
  Clock clock;
  for_lanes(lanes & with_state_, [&](u32 lane) { clock.join(threads_[lane]->known); });
  return clock;
}

// All that a thread knows, for another to learn.
Clock WarpOrder::snapshot(u32 lane, u32 now) const {
  Clock clock(key_of(thread(lane), Group::thread), now);
  clock.join({key_of(first_thread_, Group::block), block_->settled});
  if (settled > block_->settled) clock.join({key_of(first_thread_, Group::warp), settled});
  clock.join(block_->others);
  clock.join(others);
  clock.join(known_by_any(bit(lane)));
  return clock;
}

void WarpOrder::sync_lanes(Mask lanes, bool is_whole, u32 now) {
  if (is_whole) {
    settled = now;
    if (with_state_ != 0) others.join(known_by_any(kAllLanes));
    return;
  }
  Clock clock = known_by_any(lanes);
  for_lanes(lanes, [&](u32 lane) { clock.join({key_of(thread(lane), Group::thread), now}); });
  for_lanes(lanes, [&](u32 lane) { own(lane).known = clock; });
  block_->knows_more = true;
}

Clock WarpOrder::arrive(u32 now) const {
  Clock clock(key_of(first_thread_, Group::warp), now);
  clock.join(others);
  clock.join(known_by_any(kAllLanes));
  return clock;
}

void WarpOrder::leave(const Clock& arrived) {
  others.join(arrived);
  block_->knows_more = true;
}

void WarpOrder::hand_to_block() {
  block_->others.join(others);
  block_->others.join(known_by_any(kAllLanes));
  others = {};
  for_lanes(with_state_, [&](u32 lane) { threads_[lane]->known = {}; });
}

// The total order of fence.sc is left out: it falls as it happens to, and would hide races.
void WarpOrder::fence(u32 lane, Order order, Scope scope, u32 now) {
  Patterns& fences = own(lane).fences;
  for (u32 level = 0; acquires(order) && level <= u32(scope); ++level) {
    learn(lane, fences.observed[level]);
  }
  if (releases(order)) std::fill_n(fences.released.begin(), u32(scope) + 1, snapshot(lane, now));
}

void WarpOrder::read(const Synchronising& access, const Released& released) {
  const u32 reader = thread(access.lane);
  ThreadOrder& state = own(access.lane);
  ByScope& here = state.by_address[access.address].observed;
  if (are_morally_strong(reader, access.scope, released.writer, released.scope)) {
    for (u32 level = 0; level < kScopes; ++level) {
      const auto found = released.clocks.find(instance(reader, level));
      if (found == released.clocks.end()) continue;
      here[level].join(found->second);
      state.fences.observed[level].join(found->second);
    }
  }
  for (u32 level = 0; acquires(access.order) && level <= u32(access.scope); ++level) {
    learn(access.lane, here[level]);
  }
}

void WarpOrder::write(const Synchronising& access, bool is_atomic, Released& released, u32 now) {
  const u32 writer = thread(access.lane);
  // Only an unbroken run of atomics carries earlier releases on.
  if (!is_atomic || !are_morally_strong(writer, access.scope, released.writer, released.scope)) {
    released.clocks.clear();
  }
  released.writer = writer;
  released.scope = access.scope;
  ThreadOrder& state = own(access.lane);
  if (releases(access.order)) {
    std::fill_n(state.by_address[access.address].released.begin(), u32(access.scope) + 1,
                snapshot(access.lane, now));
  }
  const auto here = state.by_address.find(access.address);
  for (u32 level = 0; level < kScopes; ++level) {
    Clock clock = state.fences.released[level];
    if (here != state.by_address.end()) clock.join(here->second.released[level]);
    if (!clock.empty()) released.clocks[instance(writer, level)].join(clock);
  }
}

}  // namespace ptxscope
