#include "memory/transfer.h"

#include "instructions/async_copies.h"
#include "instructions/clusters.h"
#include "races/agents.h"
#include "races/presence.h"
#include "races/weak_orders.h"

namespace ptxscope {
namespace {

constexpr size_t kMostDeferred = 1U << 13;
constexpr u32 kWidestCell = 16;

}  // namespace

void Transfer::note(Trouble trouble, u32 lane, Extent local) {
  run_.note({trouble, op_.site, warp_.order.thread(lane), address[lane], bytes_, local});
}

void Transfer::aim(Register base, s64 displacement, Mask lanes) {
  run_.require_defined(warp_, op_, base.slot, lanes, Trouble::undefined_address);
  if (base.wide) {
    const u64* from = warp_.registers.lanes<u64>(base.slot);
    for (u32 lane = 0; lane < kLanes; ++lane) address[lane] = from[lane] + displacement;
  } else {
    const u32* from = warp_.registers.lanes(base.slot);
    for (u32 lane = 0; lane < kLanes; ++lane) address[lane] = u32(from[lane] + displacement);
  }
}

bool Transfer::locate_in_one_variable(Mask lanes, u32 alignment) {
  const u32 number = u32(address[lowest(lanes)]) >> kSharedOffsetBits;
  const Extent variable = run_.shared_variables[number % kSharedVariables];
  if (number / kSharedVariables != warp_.block.rank || variable.size < bytes_) return false;
  const u32 first = number << kSharedOffsetBits | variable.start;
  const u32 room = variable.size - bytes_;
  for (u32 lane = 0; lane < kLanes; ++lane) offset[lane] = u32(address[lane]);
  const Mask wrong = lanes_where([&](u32 lane) {
    return u32(offset[lane] - first > room) | u32((offset[lane] & (alignment - 1)) != 0);
  });
  if ((wrong & lanes) != 0) return false;
  for (u32 lane = 0; lane < kLanes; ++lane) {
    address[lane] = kSharedWindow | offset[lane];
    offset[lane] &= kSharedOffsets;
  }
  page.fill(&warp_.block.shared);
  found = shared = lanes;
  is_one_page = true;
  return true;
}

bool Transfer::locate_in_one_buffer(Mask lanes, u32 alignment) {
  Buffer* buffer = run_.memory.buffer_at(address[lowest(lanes)]);
  if (buffer == nullptr) return false;
  const Allocation& whole = *buffer->allocation;
  const u64 first = whole.address;
  if (whole.size - whole.lead < bytes_ || (first & (alignment - 1)) != 0) return false;
  const u64 least = first + whole.lead;
  const u64 room = whole.size - whole.lead - bytes_;
  const Mask wrong = lanes_where([&](u32 lane) {
    return u32(address[lane] - least > room) | u32((address[lane] & (alignment - 1)) != 0);
  });
  if ((wrong & lanes) != 0) return false;
  for (u32 lane = 0; lane < kLanes; ++lane) offset[lane] = (address[lane] - first) % kPageBytes;
  const u64 start = address[lowest(lanes)] - offset[lowest(lanes)];
  is_one_page =
      (lanes & ~lanes_where([&](u32 lane) { return address[lane] - offset[lane] == start; })) == 0;
  page.fill(&run_.memory.page_at(*buffer, start - first));
  for_lanes(is_one_page ? 0 : lanes,
            [&](u32 lane) { page[lane] = &run_.memory.page_at(*buffer, address[lane] - first); });
  found = global = lanes;
  return true;
}

void Transfer::locate_lane(Space space, u32 lane, u32 alignment) {
  u64& at = address[lane];
  if (space == Space::shared) at = kSharedWindow | u32(at);
  if (space == Space::local) at = kLocalWindow | u32(at);
  const u64 window = space == Space::global ? 0 : at >> 32 << 32;
  auto holds = [&](auto from_start, u64 size) {
    return size >= needed_.size && from_start + needed_.start <= size - needed_.size;
  };
  Buffer* buffer = nullptr;
  if (window == kSharedWindow) {
    const auto& blocks = warp_.block.cluster.blocks;
    const u32 rank = rank_in(at);
    const Extent variable = run_.shared_variables[(at >> kSharedOffsetBits) % kSharedVariables];
    offset[lane] = at & kSharedOffsets;
    if (rank >= blocks.size() || !holds(offset[lane] - variable.start, variable.size))
      return note(Trouble::out_of_bounds, lane);
    page[lane] = &blocks[rank]->shared;
    require_running({run_, warp_, lane, op_}, *blocks[rank], at);
  } else if (window == kLocalWindow) {
    Stack& stack = warp_.stack(lane);
    const u32 number = (u32(at) >> kLocalOffsetBits) - 1;
    const Extent variable = number < stack.variables.size() ? stack.variables[number] : Extent{};
    const u32 inside = u32(at) % (1U << kLocalOffsetBits) - kLocalOrigin;
    offset[lane] = variable.start + inside;
    page[lane] = &stack.memory;
    if (!holds(inside, variable.size)) {
      return note(Trouble::out_of_bounds, lane, {inside, variable.size});
    }
  } else {
    buffer = run_.memory.buffer_at(at);
    const Allocation* whole = buffer == nullptr ? nullptr : buffer->allocation.get();
    if (whole == nullptr || !holds(at - whole->address - whole->lead, whole->size - whole->lead)) {
      return note(Trouble::out_of_bounds, lane);
    }
    offset[lane] = (at - whole->address) % kPageBytes;
    page[lane] = &run_.memory.page_at(*buffer, at - whole->address);
  }
  if ((at & (alignment - 1)) != 0 || (offset[lane] & (alignment - 1)) != 0) {
    return note(Trouble::misaligned, lane);
  }
  found |= bit(lane);
  shared |= window == kSharedWindow ? bit(lane) : 0;
  global |= buffer != nullptr ? bit(lane) : 0;
}

void Transfer::locate(Space space, Mask lanes, u32 alignment) {
  found = shared = global = 0;
  is_one_page = false;
  const bool is_quick = space == Space::shared
                            ? locate_in_one_variable(lanes, alignment)
                            : space != Space::local && locate_in_one_buffer(lanes, alignment);
  if (is_quick) return;
  page.fill(nullptr);
  for_lanes(lanes, [&](u32 lane) { locate_lane(space, lane, alignment); });
}

void Transfer::make_writable() {
  for_pages(global, [&](Page& own, Mask lanes) {
    const Allocation& whole = *own.buffer->allocation;
    for_lanes(whole.viewed == nullptr ? 0 : lanes, [&](u32 lane) {
      if (!whole.is_viewed(address[lane], bytes_)) note(Trouble::outside_views, lane);
    });
    if (!own.own_data.empty()) return;
    if (!whole.is(kReadOnly)) return run_.memory.make_writable(own);
    note(Trouble::read_only, lowest(lanes));
    found &= ~lanes;
    global &= ~lanes;
  });
}

// Lanes that store one value to one place in one instruction make a single store, as Triton's do
// after each reduction. So only the first of them can be in a race.
bool Transfer::is_echo(u32 lane, Mask lanes) const {
  Registers& registers = warp_.registers;
  for (Mask earlier = lanes & (bit(lane) - 1); earlier != 0; earlier &= earlier - 1) {
    const u32 other = lowest(earlier);
    auto agrees = [&](Register each) {
      return registers.get(each, lane) == registers.get(each, other);
    };
    if (offset[other] == offset[lane])
      return std::all_of(op_.sources.begin() + 1, op_.sources.end(), agrees);
  }
  return false;
}

template <bool kWrites>
void Transfer::screen(Page& own, Mask lanes) {
  const bool is_shared = own.buffer == nullptr;
  const bool reaches_all =
      op_.scope == Scope::gpu ||
      (is_shared && (op_.scope == Scope::cluster || run_.settings.cluster_blocks == 1));
  const Screen screen{warp_.order, run_.now, is_shared ? warp_.block.horizon() : 1,
                      op_.order >= Order::relaxed && reaches_all};
  const u32 widest = std::min(bytes_ & -bytes_, kWidestCell);
  if (!own.cells.fit(widest, kWrites)) run_.memory.fit_cells(own, widest, kWrites);
  const u32 shift = own.cells.shift;
  const u32 cells = bytes_ >> shift;
  Summary* reads = own.cells.reads.empty() ? nullptr : own.cells.reads.data();
  Summary* writes = own.cells.writes.empty() ? nullptr : own.cells.writes.data();
  const bool may_be_stale = is_cached;
  for_lanes(lanes, [&](u32 lane) {
    const u32 first = offset[lane] >> shift;
    for (u32 cell = first; cell < first + cells; ++cell) {
      const Summary written = writes == nullptr ? Summary() : writes[cell];
      bool is_safe = screen.is_safe_after(written, lane);
      if constexpr (kWrites) {
        is_safe = is_safe && (reads == nullptr || screen.is_safe_after(reads[cell], lane));
        writes[cell] = screen.with(written, lane);
      } else {
        if (may_be_stale && !written.empty()) note(Trouble::stale_read, lane);
        reads[cell] = screen.with(reads[cell], lane);
      }
      if (!is_safe && !(is_store && is_echo(lane, lanes)))
        run_.suspect(own, cell << shift, 1U << shift);
    }
  });
}

// No write has come since the last barrier, so these reads are in no race yet.
void Transfer::screen_deferred() {
  Block& block = warp_.block;
  Cells& cells = block.shared.cells;
  for (const DeferredRead& read : block.deferred) {
    const u32 widest = std::min(read.bytes, kWidestCell);
    if (!cells.fit(widest, false)) run_.memory.fit_cells(block.shared, widest, false);
    const Screen screen{read.warp->order, read.time, block.order.settled, false};
    for_lanes(read.lanes, [&](u32 lane) {
      Summary* first = &cells.reads[read.offset[lane] >> cells.shift];
      for (u32 n = 0; n < read.bytes >> cells.shift; ++n)
        first[n] = screen.with_past(first[n], lane);
    });
  }
  block.deferred.clear();
}

Transfer Transfer::part(Extent own) const {
  Transfer narrow = *this;
  narrow.bytes_ = own.size;
  narrow.is_part_ = true;
  for_lanes(found, [&](u32 lane) {
    narrow.address[lane] += own.start;
    narrow.offset[lane] += own.start;
  });
  return narrow;
}

template <bool kWrites>
void Transfer::tally(GlobalPage& own, Mask lanes) {
  Tally& sums = run_.tallies[op_.site];
  sums.requested += u64{bytes_} * count(lanes);
  ByteSet& touched = kWrites ? own.written : own.read;
  if (touched.size >= own.size) return;
  // A vector's unused end may pass the buffer's.
  auto add = [&](u32 start, u32 bytes) {
    sums.distinct += touched.add(start, std::min<u32>(bytes, own.size - start));
  };
  if (are_consecutive(lanes)) return add(offset[0], kLanes * bytes_);
  for_lanes(lanes, [&](u32 lane) { add(offset[lane], bytes_); });
}

void Transfer::tally_reads() {
  if (run_.settings.is_for_counts != 0) return;
  for_pages(global,
            [&](Page& own, Mask on_it) { tally<false>(static_cast<GlobalPage&>(own), on_it); });
}

template <bool kWrites>
Mask Transfer::check_global(Mask lanes) {
  Mask watched = 0;
  for_pages(lanes, [&](Page& each, Mask on_it) {
    auto& own = static_cast<GlobalPage&>(each);
    if constexpr (kWrites) own.buffer->widest_store = std::max(own.buffer->widest_store, bytes_);
    if (op_.order != Order::weak) own.buffer->is_strong = true;
    if (!is_part_) tally<kWrites>(own, on_it);
    if (!own.buffer->is_screened) {
      own.buffer->has_unscreened_reads = true;
      return;
    }
    screen<kWrites>(own, on_it);
    own.buffer->has_unmarked_accesses = !own.buffer->is_marked;
    if (own.buffer->is_marked) mark(own, on_it, kWrites);
    watched |= own.watched != nullptr ? on_it : 0;
  });
  return watched;
}

void Transfer::mark(Page& own, Mask lanes, bool writes) {
  if (is_atomic && !writes) return;
  const Touch touch = is_atomic ? Touch::update : writes ? Touch::write : Touch::read;
  const Mark mark{warp_.order.thread(0),
                  0,
                  run_.now,
                  0,
                  op_.site,
                  0,
                  touch,
                  (writes && needs_proxy_fence) || run_.refuses(Idiom::unfenced_proxies)};
  mark_threads(run_, warp_, own, mark, lanes, offset, bytes_);
}

template <bool kWrites>
Mask Transfer::check_shared(Mask lanes) {
  Block& block = warp_.block;
  if (run_.program.has_agents) {
    for_pages(lanes, [&](Page& own, Mask on_it) { mark(own, on_it, kWrites); });
  }
  if (run_.settings.cluster_blocks > 1) {
    for_pages(lanes, [&](Page& own, Mask on_it) { screen<kWrites>(own, on_it); });
  } else if (kWrites) {
    screen_deferred();
    block.last_shared_write = run_.now;
    screen<true>(block.shared, lanes);
  } else if (block.last_shared_write >= block.order.settled || op_.order != Order::weak) {
    screen<false>(block.shared, lanes);
  } else {
    // Between two barriers, most kernels only read shared memory or only write it.
    block.deferred.emplace_back(warp_, run_.now, bytes_, lanes, offset);
    if (block.deferred.size() >= kMostDeferred) screen_deferred();
  }
  return block.shared.watched != nullptr ? lanes : 0;
}

Mask Transfer::check_reads(Mask lanes) {
  if (run_.settings.is_for_counts != 0) return 0;
  const Mask watched = (lanes & global) != 0 ? check_global<false>(lanes & global) : 0;
  return watched | ((lanes & shared) != 0 ? check_shared<false>(lanes & shared) : 0);
}

Mask Transfer::check_writes(Mask lanes) {
  if (run_.settings.is_for_counts != 0) return 0;
  if (warp_.block.has_copied && (is_store || is_atomic)) {
    check_store_against_copies(run_, warp_, op_, *this, bytes_);
  }
  const Mask watched = (lanes & global) != 0 ? check_global<true>(lanes & global) : 0;
  return watched | ((lanes & shared) != 0 ? check_shared<true>(lanes & shared) : 0);
}

// For each watched word that a lane touches, calls `visit` with its history, the access, and the
// lane's bytes in it: their place in memory and in the word, their number, and how many came
// before.
template <class Visit>
void Transfer::for_words(u32 lane, Visit visit) {
  Page& own = *page[lane];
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
                        address[lane] + done,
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
  const Page& own = *page[lane];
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
  Page& own = *page[lane];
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
  if (run_.refuses(Idiom::program_order)) note_strong_read({run_, warp_, lane, op_}, address[lane]);
  if (!run_.program.acquires || ((shared | global) & bit(lane)) == 0) return;
  static const Released kNothing;
  const auto& releases = page[lane]->releases;
  const auto entry = releases.find(offset[lane]);
  if (entry == releases.end() && !warp_.order.has_state(lane)) return;
  warp_.order.read({lane, address[lane], order, op_.scope},
                   entry == releases.end() ? kNothing : entry->second);
}

void Transfer::release(u32 lane) {
  if (run_.refuses(Idiom::program_order) && op_.order != Order::weak) {
    note_strong_write({run_, warp_, lane, op_}, address[lane]);
  }
  if (!run_.program.acquires || ((shared | global) & bit(lane)) == 0) return;
  auto& all = page[lane]->releases;
  const bool may_release = releases(op_.order) || warp_.order.has_state(lane);
  if (op_.order == Order::weak || !(may_release || all.count(offset[lane]) != 0)) {
    all.erase(offset[lane]);
    return;
  }
  warp_.order.write({lane, address[lane], op_.order, op_.scope}, is_atomic, all[offset[lane]],
                    run_.tick());
}

void Transfer::note_poll() {
  if ((shared | global) == 0) return;
  warp_.polled += Evidence::key(op_.site, 0, address[lowest(shared | global)]) | 1;
  Cluster& cluster = warp_.block.cluster;
  ++cluster.polls;
  note_wait(run_, warp_.block, run_.now);
  cluster.polled_global = cluster.polled_global || global != 0;
}

}  // namespace ptxscope
