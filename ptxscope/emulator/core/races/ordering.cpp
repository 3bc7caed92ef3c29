#include "races/ordering.h"

namespace ptxscope {
namespace {

u64 key_of(u32 thread, Group group) {
  constexpr std::array<u32, 3> kSizes{1, kLanes, kBlockThreads};
  return u64{thread & ~(kSizes[u32(group)] - 1)} << 2 | u32(group);
}

// No clock names the grid, so its keys are free for channels, and for the reads that a warp has
// issued.
u64 channel_key(u32 channel) { return u64{channel} << 2 | u32(Group::grid); }
u64 issued_key(u32 first_thread) { return u64{1} << 34 | channel_key(first_thread); }

}  // namespace

Clock clock_of(Ticket ticket) { return {channel_key(ticket.channel), ticket.number}; }

bool holds(const Clock& clock, Ticket ticket) {
  return clock.at(channel_key(ticket.channel)) >= ticket.number;
}

Mask lanes_known_to(const Clock& clock, u32 first_thread, u32 time) {
  auto follows = [&](u32 thread, Group group) { return time < clock.at(key_of(thread, group)); };
  if (follows(first_thread, Group::block) || follows(first_thread, Group::warp)) return kAllLanes;
  return lanes_where([&](u32 lane) { return follows(first_thread + lane, Group::thread); });
}

// The block, cluster or grid that a thread is in.
u64 WarpOrder::instance(u32 thread, u32 scope) const {
  if (scope == u32(Scope::gpu)) return scope;
  const u32 block = thread >> kBlockShift;
  return u64{scope == u32(Scope::cta) ? block : block / block_->cluster_blocks} << 2 | scope;
}

bool WarpOrder::are_morally_strong(u32 thread, Scope scope, u32 other, Scope other_scope) const {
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
  settled_ = reads_settled_ = 0;
  known_ = {};
  for_lanes(with_state_, [&](u32 lane) { threads_[lane].reset(); });
  with_state_ = 0;
}

u32 WarpOrder::time_at(u32 lane, u64 key) const {
  const u32 shared = std::max(block_->known.clock.at(key), known_.clock.at(key));
  return threads_[lane] ? std::max(shared, threads_[lane]->known.clock.at(key)) : shared;
}

bool WarpOrder::clocks_know(u32 lane, u32 who, Group group, u32 time) const {
  for (u32 wider = u32(group); wider < u32(Group::grid); ++wider) {
    if (time < time_at(lane, key_of(who, Group(wider)))) return true;
  }
  return false;
}

Mask WarpOrder::known_lanes(u32 lane, u32 first_thread, u32 time) const {
  if (knows(lane, first_thread, Group::warp, time)) return kAllLanes;
  return lanes_where(
      [&](u32 other) { return knows(lane, first_thread + other, Group::thread, time); });
}

Mask WarpOrder::lacking(Mask lanes, Ticket ticket) const {
  if (holds(known_.clock, ticket) || holds(block_->known.clock, ticket)) return 0;
  for_lanes(lanes & with_state_, [&](u32 lane) {
    if (holds(threads_[lane]->known.clock, ticket)) lanes &= ~bit(lane);
  });
  return lanes;
}

bool WarpOrder::knows_issued(u32 lane, u32 first_thread, u32 time) const {
  return has_issued(first_thread, time) || time < time_at(lane, issued_key(first_thread));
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

Clock WarpOrder::published(Mask lanes, u32 now) const {
  Clock clock(key_of(first_thread_, Group::block), block_->settled);
  if (lanes == kAllLanes) {
    clock.join({key_of(first_thread_, Group::warp), now});
  } else {
    for_lanes(lanes, [&](u32 lane) { clock.join({key_of(thread(lane), Group::thread), now}); });
    if (settled_ > block_->settled) clock.join({key_of(first_thread_, Group::warp), settled_});
    if (reads_settled_ > std::max(settled_, block_->settled)) {
      clock.join({issued_key(first_thread_), reads_settled_});
    }
  }
  clock.join(block_->known.clock);
  clock.join(known_.clock);
  for_lanes(lanes & with_state_, [&](u32 lane) { clock.join(threads_[lane]->known.clock); });
  return clock;
}

Clock WarpOrder::fenced(Mask lanes) const {
  Clock clock;
  for_lanes(block_->has_fenced ? lanes : 0,
            [&](u32 lane) { clock.join(pending(lane, &Patterns::released, u32(Scope::cta))); });
  return clock;
}

void WarpOrder::learn(Mask lanes, const Clock& clock) {
  if (clock.empty()) return;
  block_->knows_more = true;
  if (lanes == kAllLanes) return known_.clock.join(clock);
  for_lanes(lanes, [&](u32 lane) { own(lane).known.clock.join(clock); });
}

void WarpOrder::observe(Mask lanes, const Clock& clock) {
  block_->knows_more = true;
  auto observed = [](Knowledge& known) -> Clock& { return known.fences.observed[u32(Scope::cta)]; };
  if (lanes == kAllLanes) return observed(known_).join(clock);
  for_lanes(lanes, [&](u32 lane) { observed(own(lane).known).join(clock); });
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
  std::fill_n(known.fences.released.begin(), u32(scope) + 1, published(bit(lane), now));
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
                published(bit(access.lane), now));
  }
  const auto here = state.by_address.find(access.address);
  for (u32 level = 0; level < kScopes; ++level) {
    Clock clock = pending(access.lane, &Patterns::released, level);
    if (here != state.by_address.end()) clock.join(here->second.released[level]);
    if (!clock.empty()) released.clocks[instance(writer, level)].join(clock);
  }
}

}  // namespace ptxscope
