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

void Knowledge::join(const Knowledge& other) {
  clock.join(other.clock);
  for (u32 level = 0; level < kScopes; ++level) {
    fences.released[level].join(other.fences.released[level]);
    fences.observed[level].join(other.fences.observed[level]);
  }
}

void WarpOrder::start(BlockOrder& block, u32 first_thread) {
  block_ = &block;
  first_thread_ = first_thread;
  settled_ = 0;
  known_ = {};
  for_lanes(with_state_, [&](u32 lane) { threads_[lane].reset(); });
  with_state_ = 0;
}

bool WarpOrder::clocks_know(u32 lane, u32 who, Group group, u32 time) const {
  for (u32 wider = u32(group); wider < u32(Group::grid); ++wider) {
    const u64 key = key_of(who, Group(wider));
    if (time < block_->known.clock.at(key) || time < known_.clock.at(key)) return true;
    if (threads_[lane] && time < threads_[lane]->known.clock.at(key)) return true;
  }
  return false;
}

ThreadOrder& WarpOrder::own(u32 lane) {
  if (!threads_[lane]) threads_[lane] = std::make_unique<ThreadOrder>();
  with_state_ |= bit(lane);
  block_->knows_more = true;
  return *threads_[lane];
}

Knowledge WarpOrder::known_by_any(Mask lanes) const {
  Knowledge all;
  for_lanes(lanes & with_state_, [&](u32 lane) { all.join(threads_[lane]->known); });
  return all;
}

Clock WarpOrder::pending(u32 lane, ByScope Patterns::* half, u32 level) const {
  Clock clock = (block_->known.fences.*half)[level];
  clock.join((known_.fences.*half)[level]);
  if (threads_[lane]) clock.join((threads_[lane]->known.fences.*half)[level]);
  return clock;
}

// All that a thread knows, for another to learn.
Clock WarpOrder::snapshot(u32 lane, u32 now) const {
  Clock clock(key_of(thread(lane), Group::thread), now);
  clock.join({key_of(first_thread_, Group::block), block_->settled});
  if (settled_ > block_->settled) clock.join({key_of(first_thread_, Group::warp), settled_});
  clock.join(block_->known.clock);
  clock.join(known_.clock);
  if (threads_[lane]) clock.join(threads_[lane]->known.clock);
  return clock;
}

void WarpOrder::sync_lanes(Mask lanes, bool is_whole, u32 now) {
  if (is_whole) {
    settled_ = now;
    if (with_state_ != 0) known_.join(known_by_any(kAllLanes));
    return;
  }
  Knowledge all = known_by_any(lanes);
  for_lanes(lanes, [&](u32 lane) { all.clock.join({key_of(thread(lane), Group::thread), now}); });
  for_lanes(lanes, [&](u32 lane) { own(lane).known = all; });
}

Knowledge WarpOrder::arrive(u32 now) const {
  Knowledge all = known_by_any(kAllLanes);
  all.join(known_);
  all.clock.join({key_of(first_thread_, Group::warp), now});
  return all;
}

void WarpOrder::leave(const Knowledge& arrived) {
  known_.join(arrived);
  block_->knows_more = true;
}

void WarpOrder::hand_to_block() {
  block_->known.join(known_);
  block_->known.join(known_by_any(kAllLanes));
  known_ = {};
  for_lanes(with_state_, [&](u32 lane) { threads_[lane]->known = {}; });
}

// The total order of fence.sc is left out: it falls as it happens to, and would hide races.
void WarpOrder::fence(u32 lane, Order order, Scope scope, u32 now) {
  Knowledge& known = own(lane).known;
  block_->has_fenced = true;
  for (u32 level = 0; acquires(order) && level <= u32(scope); ++level) {
    known.clock.join(pending(lane, &Patterns::observed, level));
  }
  if (!releases(order)) return;
  std::fill_n(known.fences.released.begin(), u32(scope) + 1, snapshot(lane, now));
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
      state.known.fences.observed[level].join(found->second);
    }
  }
  for (u32 level = 0; acquires(access.order) && level <= u32(access.scope); ++level) {
    state.known.clock.join(here[level]);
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
    Clock clock = pending(access.lane, &Patterns::released, level);
    if (here != state.by_address.end()) clock.join(here->second.released[level]);
    if (!clock.empty()) released.clocks[instance(writer, level)].join(clock);
  }
}

}  // namespace ptxscope
