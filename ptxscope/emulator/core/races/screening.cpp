// Takes one instruction's accesses through the screen, and through the marks of agents.
#include "instructions/async_copies.h"
#include "memory/transfer.h"
#include "races/agents.h"

namespace ptxscope {
namespace {

constexpr u32 kWidestCell = 16;

}  // namespace

// Lanes that store one value to one place in one instruction make a single store, as Triton's do
// after each reduction. So only the first of them can be in a race.
bool Transfer::is_echo(u32 lane) const {
  Registers& registers = warp_.registers;
  for (Mask earlier = found & (bit(lane) - 1); earlier != 0; earlier &= earlier - 1) {
    const u32 other = lowest(earlier);
    auto agrees = [&](Register each) {
      return registers.get(each, lane) == registers.get(each, other);
    };
    if (offset[other] == offset[lane] && &page(other) == &page(lane))
      return std::all_of(op_.sources.begin() + 1, op_.sources.end(), agrees);
  }
  return false;
}

template <bool kWrites>
[[gnu::always_inline]] inline void Transfer::screen_cell(const Screen& screen, Page& own, u32 cell,
                                                         u32 lane) {
  auto& [reads, writes, shift] = own.cells;
  const Summary written = kWrites || writes != nullptr ? writes[cell] : Summary();
  bool is_safe = screen.is_safe_after(written, lane);
  if constexpr (kWrites) {
    is_safe = is_safe && (reads == nullptr || screen.is_safe_after(reads[cell], lane));
    writes[cell] = screen.with(written, lane);
  } else {
    if (is_cached && !written.empty()) note(FaultCode::stale_read, lane);
    reads[cell] = screen.with(reads[cell], lane);
  }
  if (!is_safe && !(is_store && is_echo(lane))) run_.suspect(own, cell << shift, 1U << shift);
}

template <bool kWrites>
void Transfer::screen(Mask lanes, bool is_shared) {
  if (run_.settings.is_for_rounding != 0) return;
  const bool reaches_all =
      op_.scope == Scope::gpu ||
      (is_shared && (op_.scope == Scope::cluster || run_.settings.cluster_blocks == 1));
  const Screen screen{warp_.order, run_.now, is_shared ? warp_.block.horizon() : 1,
                      op_.order >= Order::relaxed && reaches_all};
  const u32 bytes = bytes_;
  const u32 widest = std::min(bytes & -bytes, kWidestCell);
  auto fitted = [&](Page& own) -> Cells& {
    if (!own.cells.fit(widest, kWrites)) run_.memory.fit_cells(own, widest, kWrites);
    return own.cells;
  };
  if (screen.is_atomic || is_cached || !is_paged_by_eights()) {
    // Scattered cells are all asked for before the first is needed.
    PerLane<Summary*> firsts;
    Mask lone = 0;  // with one cell, and none of the other kind since the horizon
    for_lanes(lanes, [&](u32 lane) {
      const Cells& cells = fitted(page(lane));
      const u32 cell = offset[lane] >> cells.shift;
      __builtin_prefetch(firsts[lane] = (kWrites ? cells.writes : cells.reads) + cell);
      const Summary* others = kWrites ? cells.reads : cells.writes;
      const bool is_clear = others == nullptr || others[cell].time() < screen.horizon;
      lone |= u32(is_clear && bytes >> cells.shift == 1) << lane;
    });
    const Claim claim(screen);
    const Group all = is_shared && run_.settings.cluster_blocks == 1 ? Group::block : Group::grid;
    return for_lanes(lanes, [&](u32 lane) {
      if ((lone & bit(lane)) != 0 && (screen.is_atomic ? claim.joins(*firsts[lane], all, lane)
                                                       : claim.takes(*firsts[lane], {}, lane)))
        return;
      Page& own = page(lane);
      const u32 end = (offset[lane] + bytes) >> own.cells.shift;
      for (u32 cell = offset[lane] >> own.cells.shift; cell < end; ++cell)
        screen_cell<kWrites>(screen, own, cell, lane);
    });
  }
  const bool may_take_rows = lanes == kAllLanes && is_in_rows();
  const Claim claim(screen);
  for_pages(lanes, [&](Page& own, Mask on_it) {
    Cells& cells = fitted(own);
    const u32 shift = cells.shift;
    const u32 each = bytes >> shift;  // cells for each lane
    Summary* mine = kWrites ? cells.writes : cells.reads;
    const Summary* others = kWrites ? cells.reads : cells.writes;
    const Summary* theirs = others == nullptr ? mine : others;
    for (Mask rows = may_take_rows && each == 1 ? on_it : 0; rows != 0;
         rows &= rows << kVectorLanes) {
      const u32 lane = lowest(rows);
      const u32 first = offset[lane] >> shift;
      if (claim.takes<kVectorLanes>(mine + first, theirs + first, lane, 1))
        on_it &= ~(0xffU << lane);
    }
    for_lanes(on_it, [&](u32 lane) {
      const u32 first = offset[lane] >> shift;
      u32 cell = first;
      while (first + each - cell >= 4 && claim.takes<4>(mine + cell, theirs + cell, lane, 0))
        cell += 4;
      for (; cell < first + each; ++cell) {
        if (!claim.takes(mine[cell], theirs[cell], lane))
          screen_cell<kWrites>(screen, own, cell, lane);
      }
    });
  });
}

// No write has come since the last barrier, so these reads are in no race yet.
void Transfer::screen_deferred() {
  Block& block = warp_.block;
  Cells& cells = block.shared.cells;
  if (run_.settings.is_for_rounding != 0) block.deferred.clear();
  for (const DeferredRead& read : block.deferred.all()) {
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

template <bool kWrites>
inline Mask Transfer::check_buffer(Buffer& buffer, Mask lanes) {
  if constexpr (kWrites) buffer.widest_store = std::max(buffer.widest_store, bytes_);
  if (op_.order != Order::weak) buffer.is_strong = true;
  if (!is_update && buffer.is_only_updated) run_.memory.admit_others(buffer);
  if (!buffer.is_screened) {
    buffer.has_unscreened_reads = true;
    return 0;
  }
  // A kernel that acquires may well read the sums at its very end, when a restart costs most.
  const bool may_wait = !run_.program.acquires || run_.settings.logs_updates != 0;
  if (buffer.is_only_updated && may_wait && buffer.allocation->address < kHeapStart) {
    buffer.has_unscreened_updates = true;
  } else {
    screen<kWrites>(lanes, false);
  }
  buffer.has_unmarked_accesses = !buffer.is_marked;
  if (!buffer.is_marked && !buffer.has_watched_pages) return 0;
  Mask watched = 0;
  for_pages(lanes, [&](Page& own, Mask on_it) {
    if (buffer.is_marked) mark(own, on_it, kWrites);
    watched |= own.watched != nullptr ? on_it : 0;
  });
  return watched;
}

template <bool kWrites>
inline Mask Transfer::check_global(Mask lanes) {
  if (kWrites) note_writes();
  if (!kWrites && !is_part_) note_reads();
  if (buffer_ != nullptr) return check_buffer<kWrites>(*buffer_, lanes);
  Mask watched = 0;
  for_pages(lanes,
            [&](Page& own, Mask on_it) { watched |= check_buffer<kWrites>(*own.buffer, on_it); });
  return watched;
}

void Transfer::mark(Page& own, Mask lanes, bool writes) {
  const Touch touch = is_atomic ? Touch::update : writes ? Touch::write : Touch::read;
  Mark mark{.thread = warp_.order.thread(0), .time = run_.now, .site = op_.site, .touch = touch};
  mark.needs_fence = (writes && needs_proxy_fence) || run_.refuses(Idiom::unfenced_proxies);
  mark_threads(run_, warp_, own, mark, lanes, offset, bytes_);
}

void Transfer::mark_shared(bool writes) {
  for_pages(shared, [&](Page& own, Mask on_it) { mark(own, on_it, writes); });
}

template <bool kWrites>
inline Mask Transfer::check_shared(Mask lanes) {
  Block& block = warp_.block;
  if (run_.program.has_agents) mark_shared(kWrites);
  if (kWrites) {
    if (!block.deferred.empty()) screen_deferred();
    block.last_shared_write = run_.now;
  }
  screen<kWrites>(lanes, true);
  return block.shared.watched != nullptr ? lanes : 0;
}

Mask Transfer::check_reads_now() {
  if (run_.settings.is_for_counts != 0) return 0;
  const Mask watched = global != 0 ? check_global<false>(global) : 0;
  return watched | (shared != 0 ? check_shared<false>(shared) : 0);
}

Mask Transfer::check_writes() {
  if (run_.settings.is_for_counts != 0) return 0;
  if (warp_.block.has_copied && (is_store || is_atomic)) {
    check_store_against_copies(run_, warp_, op_, *this, bytes_);
  }
  const Mask watched = global != 0 ? check_global<true>(global) : 0;
  return watched | (shared != 0 ? check_shared<true>(shared) : 0);
}

}  // namespace ptxscope
