#include "instructions/clusters.h"
#include "memory/locating.h"
#include "races/presence.h"
#include "races/weak_orders.h"

namespace ptxscope {
namespace {

Mask starts_of(const Page* const* pages) {
  return 1 | lanes_where([&](u32 lane) { return pages[lane] != pages[lane + 1]; }) << 1;
}

}  // namespace

void Transfer::note(FaultCode code, u32 lane, Extent local) {
  run_.note({code, op_.site, warp_.order.thread(lane), address(lane), bytes_, local});
}

// It starts with the low halves of the addresses in `offset`.
void Transfer::find_pages(Buffer& buffer, u64 high) {
  const u64 start = buffer.allocation->address;
  const PerLane<u32> low = offset;
  Words firsts_differ{};
  for (u32 n = 0; n < kEights; ++n) {
    const Words own = eight_at(low.data(), n) - u32(start);
    firsts_differ |= (own ^ permuted(own, Words{})) >> kPageShift;
    put_eight(offset.data(), n, own % kPageBytes);
  }
  auto page_of = [&, table = buffer.table.get()](u32 lane) -> Page* {
    const u64 within = (high | low[lane]) - start;
    Page* open = table[within >> kPageShift];
    return open != nullptr ? open : &run_.memory.page_at(buffer, within);
  };
  if (any_bit(firsts_differ)) {
#pragma GCC unroll 4
    for (u32 lane = 0; lane < kLanes; ++lane) {
      __builtin_prefetch(pages_[lane] = page_of(lane));
    }
    for (u32 lane = 0; lane < kLanes; ++lane) __builtin_prefetch(pages_[lane]->data + offset[lane]);
    pages_[kLanes] = nullptr;
    page_lanes_ = kLanes - 1;
    page_starts_ = starts_of(pages_.data());
    return;
  }
  page_lanes_ = kLanes - kVectorLanes;
  pages_[0] = page_of(0);
  for (u32 lane = kVectorLanes; lane < kLanes; lane += kVectorLanes) {
    pages_[lane] = page_of(lane);
    page_starts_ |= u32(pages_[lane] != pages_[lane - kVectorLanes]) << lane;
  }
}

inline bool Transfer::locate_local(u32 lane) {
  Stack& stack = warp_.stack(lane);
  const u32 at = addresses_[lane];
  const u32 number = (at >> kLocalOffsetBits) - 1;
  const Extent variable = number < stack.variables.size() ? stack.variables[number] : Extent{};
  const u32 inside = at % (1U << kLocalOffsetBits) - kLocalOrigin;
  offset[lane] = variable.start + inside;
  pages_[lane] = &stack.memory;
  if (fits(u64(s64{s32(inside)}), variable.size)) return true;
  note(FaultCode::out_of_bounds, lane, {inside, variable.size});
  return false;
}

bool Transfer::locate_shared(u32 lane) {
  const u64 at = addresses_[lane];
  const auto& blocks = warp_.block.cluster.blocks;
  const u32 rank = rank_in(at);
  const Extent variable = run_.shared_variables[(at >> kSharedOffsetBits) % kSharedVariables];
  offset[lane] = at & kSharedOffsets;
  if (rank >= blocks.size() || !fits(u64{offset[lane]} - variable.start, variable.size)) {
    note(FaultCode::out_of_bounds, lane);
    return false;
  }
  pages_[lane] = &blocks[rank]->shared;
  require_running({run_, warp_, lane, op_}, *blocks[rank], at);
  return true;
}

bool Transfer::locate_global(u32 lane) {
  const u64 at = addresses_[lane];
  Buffer* buffer = run_.memory.buffer_at(at);
  const Allocation* whole = buffer == nullptr ? nullptr : buffer->allocation.get();
  if (whole == nullptr || !fits(at - whole->address - whole->lead, whole->size - whole->lead)) {
    note(FaultCode::out_of_bounds, lane);
    return false;
  }
  offset[lane] = (at - whole->address) % kPageBytes;
  pages_[lane] = &run_.memory.page_at(*buffer, at - whole->address);
  return true;
}

void Transfer::locate_each(Space space, Mask lanes, u32 alignment) {
  has_addresses_ = true;
  page_lanes_ = kLanes - 1;
  Mask inside = 0;
  for_lanes(lanes, [&](u32 lane) {
    u64& at = addresses_[lane];
    if (space == Space::shared) at = kSharedWindow | u32(at);
    if (space == Space::local) at = kLocalWindow | u32(at);
    const u64 window = space == Space::global ? 0 : at >> 32 << 32;
    const bool is_local = window == kLocalWindow;
    if (is_local                  ? !locate_local(lane)
        : window == kSharedWindow ? !locate_shared(lane)
                                  : !locate_global(lane))
      return;
    if (((at | offset[lane]) & (alignment - 1)) != 0) return note(FaultCode::misaligned, lane);
    inside |= bit(lane);
    if (!is_local) (window == kSharedWindow ? shared : global) |= bit(lane);
  });
  found = inside;
  if (found == 0) return;
  for_lanes(~found, [&](u32 lane) {
    pages_[lane] = pages_[lowest(found)];
    offset[lane] = offset[lowest(found)];
  });
  pages_[kLanes] = nullptr;
  page_starts_ = starts_of(pages_.data());
}

void Transfer::locate(const PerLane<u64>& addresses, Space space, Mask lanes, u32 alignment) {
  locate(addresses.data(), 0, space, lanes, alignment);
}

void Transfer::make_writable() {
  if (buffer_ != nullptr && buffer_->writable_pages == buffer_->pages.size() &&
      buffer_->allocation->viewed == nullptr) {
    return;
  }
  for_pages(global, [&](Page& own, Mask lanes) {
    const Allocation& whole = *own.buffer->allocation;
    for_lanes(whole.viewed == nullptr ? 0 : lanes, [&](u32 lane) {
      if (!whole.is_viewed(address(lane), bytes_)) note(FaultCode::outside_views, lane);
    });
    if (own.is_private) return;
    if (!whole.is(kReadOnly)) return run_.memory.make_writable(own);
    note(FaultCode::read_only, lowest(lanes));
    found &= ~lanes;
    global &= ~lanes;
  });
}

void Transfer::announce_to(MemoryObserver& observer, Direction direction) const {
  const Requester by{op_.site, warp_.index};
  if (shared != 0) observer.on_shared(by, direction, shared, offset, bytes_);
  if (global == 0) return;
  PerLane<u64> addresses;
  for (u32 first = 0; is_paged_by_eights() && first < kLanes; first += kVectorLanes) {
    const u64 start = page(first).address;
    for (u32 n = 0; n < kVectorLanes; ++n) addresses[first + n] = start + offset[first + n];
  }
  for (u32 lane = 0; !is_paged_by_eights() && lane < kLanes; ++lane)
    addresses[lane] = address(lane);
  observer.on_global(by, direction, global, addresses, bytes_);
}

Transfer Transfer::part(Extent own) const {
  Transfer narrow = *this;
  narrow.bytes_ = own.size;
  narrow.is_part_ = true;
  for (u32 lane = 0; lane < kLanes; ++lane) narrow.offset[lane] += own.start;
  for_lanes(has_addresses_ ? found : 0, [&](u32 lane) { narrow.addresses_[lane] += own.start; });
  return narrow;
}

// For each watched word that a lane touches, calls `visit` with its history, the access, and the
// lane's bytes in it: their place in memory and in the word, their number, and how many came
// before.
template <class Visit>
void Transfer::for_words(u32 lane, Visit visit) {
  Page& own = page(lane);
  for (u32 done = 0; done < bytes_;) {
    const u32 start = (offset[lane] + done) % kWordBytes;
    const u32 word = offset[lane] + done - start;
    const u32 length = std::min(kWordBytes - start, bytes_ - done);
    if ((*own.watched)[word / kWordBytes]) {
      const auto [entry, is_new] = own.histories.try_emplace(word);
      if (is_new) run_.memory.reserve(History::kTypicalBytes);
      if (own.buffer == nullptr) entry->second.forget_before(warp_.block.horizon());
      const Accessor by{warp_.order,
                        lane,
                        address(lane) + done,
                        run_.settings.is_adversarial != 0,
                        run_.evidence,
                        run_.conflicts,
                        run_.steps};
      const u32 bits = u32((u64{1} << 8 * length) - 1) << 8 * start;
      const Access access{
          warp_.order.thread(lane), run_.now, op_.site, bits, 0, op_.order, op_.scope, is_atomic};
      visit(entry->second, by, access, own.data + word + start, start, length, done);
    }
    done += length;
  }
}

void Transfer::read(u32 lane, bool is_watched, u8* data, u8* undefined) {
  const Page& own = page(lane);
  std::memcpy(data, own.data + offset[lane], bytes_);
  if (own.undefined != nullptr) {
    std::memcpy(undefined, own.undefined + offset[lane], bytes_);
  } else {
    std::memset(undefined, 0, bytes_);
  }
  if (!is_watched) return;
  for_words(lane, [&](History& history, const Accessor& by, const Access& access, const u8* bytes,
                      u32 start, u32 length, u32 done) {
    if (!run_.traced.empty()) {
      const u64 key = Evidence::key(access.site, access.thread, by.address);
      const bool is_racy =
          run_.traced[access.site] != 0 && run_.evidence.racy_reads.count(key) != 0;
      if (is_racy) std::memset(undefined + done, 0xff, length);
      return;
    }
    u32 word = 0;
    std::memcpy(&word, bytes, length);
    word = history.read(by, access, word << 8 * start) >> 8 * start;
    std::memcpy(data + done, &word, length);
  });
}

void Transfer::write(u32 lane, bool is_watched, const u8* data, const u8* undefined) {
  Page& own = page(lane);
  std::array<u8, kMostAccessBytes> kept{};
  if (is_watched && run_.traced.empty()) {
    std::memcpy(kept.data(), data, bytes_);
    for_words(lane, [&](History& history, const Accessor& by, Access access, const u8* bytes,
                        u32 start, u32 length, u32 done) {
      u32 word = 0;
      std::memcpy(&word, bytes, length);
      std::memcpy(&access.value, data + done, length);
      access.value <<= 8 * start;
      word = history.write(by, access, word << 8 * start) >> 8 * start;
      std::memcpy(&kept[done], &word, length);
    });
    data = kept.data();
  }
  run_.changes += u64(std::memcmp(own.data + offset[lane], data, bytes_) != 0);
  std::memcpy(own.data + offset[lane], data, bytes_);
  if (std::any_of(undefined, undefined + bytes_, [](u8 each) { return each != 0; })) {
    run_.memory.record_undefined(own, {offset[lane], bytes_, warp_.order.thread(lane), op_.site});
  }
  if (own.undefined != nullptr) std::memcpy(own.undefined + offset[lane], undefined, bytes_);
}

void Transfer::acquire(u32 lane, Order order) {
  if (run_.refuses(Idiom::program_order)) note_strong_read({run_, warp_, lane, op_}, address(lane));
  if (!run_.program.acquires || ((shared | global) & bit(lane)) == 0) return;
  static const Released kNothing;
  const auto& releases = page(lane).releases;
  const auto entry = releases.find(offset[lane]);
  if (entry == releases.end() && !warp_.order.has_state(lane)) return;
  warp_.order.read({lane, address(lane), order, op_.scope},
                   entry == releases.end() ? kNothing : entry->second);
}

void Transfer::release(u32 lane) {
  if (run_.refuses(Idiom::program_order) && op_.order != Order::weak) {
    note_strong_write({run_, warp_, lane, op_}, address(lane));
  }
  if (!run_.program.acquires || ((shared | global) & bit(lane)) == 0) return;
  auto& all = page(lane).releases;
  const bool may_release = releases(op_.order) || warp_.order.has_state(lane);
  if (op_.order == Order::weak || !(may_release || all.count(offset[lane]) != 0)) {
    all.erase(offset[lane]);
    return;
  }
  run_.has_released = true;
  warp_.order.write({lane, address(lane), op_.order, op_.scope}, is_atomic, all[offset[lane]],
                    run_.tick());
}

void Transfer::note_poll() {
  if ((shared | global) == 0) return;
  warp_.polled += Evidence::key(op_.site, 0, address(lowest(shared | global))) | 1;
  Cluster& cluster = warp_.block.cluster;
  ++cluster.polls;
  note_wait(run_, warp_.block, run_.now);
  cluster.polled_global = cluster.polled_global || global != 0;
}

}  // namespace ptxscope
