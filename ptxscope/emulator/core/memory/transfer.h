// One instruction's access to memory: where each lane's bytes lie, and the checks on them.
#pragma once

#include "execution/run.h"

namespace ptxscope {

inline bool is_access_size(size_t bytes) { return bytes <= kMostAccessBytes && count(bytes) == 1; }

struct LowAddresses;

class Transfer {
 public:
  Transfer(Run& run, Warp& warp, const Op& op, u32 bytes)
      : run_(run), warp_(warp), op_(op), bytes_(bytes), needed_{0, bytes} {}

  void need_only(Extent part) { needed_ = part; }  // the rest may be out of bounds
  // Each finds the lanes' bytes. One that is out of bounds or misaligned is noted, and left out.
  // The first is in locating.h.
  [[gnu::always_inline]] inline void locate(Register base, s64 displacement, Space space,
                                            Mask lanes, u32 alignment);
  void locate(const PerLane<u64>& addresses, Space space, Mask lanes, u32 alignment);
  void make_writable();
  void announce(Direction direction) const {
    if (run_.observer != nullptr) announce_to(*run_.observer, direction);
  }
  // The same access to some of each lane's bytes. It counts no bytes as read, which `note_reads`
  // does for the whole.
  [[nodiscard]] Transfer part(Extent own) const;
  void note_reads();

  // Each checks for races, and synchronises if the access is strong. `check_reads` gives the
  // lanes whose words are watched, which `read` then takes through their history.
  [[gnu::always_inline]] Mask check_reads() {
    Block& block = warp_.block;
    // Between two barriers, most kernels only read shared memory or only write it.
    const bool may_defer = shared == found && found != 0 && run_.defers_reads &&
                           op_.order == Order::weak &&
                           block.last_shared_write < block.order.settled;
    if (!may_defer) return check_reads_now();
    if (run_.program.has_agents) mark_shared(false);
    block.deferred.add(warp_, run_.now, bytes_, shared, offset);
    if (block.deferred.is_full()) screen_deferred();
    return block.shared.watched != nullptr ? shared : 0;
  }
  void read(u32 lane, bool is_watched, u8* data, u8* undefined);
  Mask check_writes();  // that of an atomic stands for its read too
  void write(u32 lane, bool is_watched, const u8* data, const u8* undefined);
  void acquire(u32 lane, Order order);
  void release(u32 lane);
  [[nodiscard]] bool may_synchronise() const {  // if not, those two do nothing
    if (op_.order != Order::weak && run_.refuses(Idiom::program_order)) return true;
    return run_.program.acquires &&
           (run_.has_released || releases(op_.order) || warp_.order.has_any_state());
  }
  void note_poll();

  // For lanes that were found.
  [[nodiscard]] Page& page(u32 lane) const { return *pages_[lane & page_lanes_]; }
  // For the first lane of a page, or for any if they are not paged by eights.
  [[nodiscard]] Page& own_page(u32 lane) const { return *pages_[lane]; }
  [[nodiscard]] u64 address(u32 lane) const {  // generic
    return has_addresses_ ? addresses_[lane] : page(lane).address + variable_ + offset[lane];
  }
  // Calls `visit` with each run of these lanes that lies in one page, and that page.
  template <class Visit>
  void for_pages(Mask lanes, Visit visit) const {
    while (lanes != 0) {
      const u32 first = lowest(lanes);
      const Mask later = page_starts_ & (kAllLanes - 1) << first;
      const Mask same = lanes & ((later & -later) - 1);
      visit(page(first), same);
      lanes &= ~same;
    }
  }
  [[nodiscard]] bool is_in_one_page() const { return page_lanes_ == 0; }
  // Whether each eight lanes lie in one page.
  [[nodiscard]] bool is_paged_by_eights() const { return page_lanes_ != kLanes - 1; }
  // Whether all lanes were found, and the bytes of each eight follow each other.
  [[nodiscard]] bool is_in_rows() const {
    if (found != kAllLanes || !is_paged_by_eights()) return false;
    const Words steps = Words{0, 1, 2, 3, 4, 5, 6, 7} * bytes_;
    Words apart{};
    for (u32 n = 0; n < kEights; ++n) {
      const Words own = eight_at(offset.data(), n);
      apart |= (own - steps) ^ permuted(own, Words{});
    }
    return !any_bit(apart);
  }

  // In the page. A lane that was not found has the page and offset of one that was, so loops that
  // only read need not skip it.
  alignas(32) PerLane<u32> offset;
  Mask found = 0;
  Mask shared = 0;
  Mask global = 0;
  bool is_store = false;  // of the registers that are its sources
  bool is_atomic = false;
  bool is_update = false;  // an atomic with no result, which any thread of the GPU may join
  bool is_cached = false;  // a read through the read-only cache
  // Triton and CUTLASS pass on what cp.async and tcgen05.alloc write with none.
  bool needs_proxy_fence = true;

 private:
  template <class Address>
  [[gnu::always_inline]] inline void locate(const Address* bases, s64 displacement, Space space,
                                            Mask lanes, u32 alignment);
  [[gnu::always_inline]] inline bool locate_in_one_variable(const LowAddresses& low, u32 first,
                                                            Mask lanes, u32 alignment);
  [[gnu::always_inline]] inline bool locate_in_one_buffer(const LowAddresses& low, u64 first,
                                                          Mask lanes, u32 alignment);
  void find_pages(Buffer& buffer, u64 high);
  void locate_each(Space space, Mask lanes, u32 alignment);
  bool locate_local(u32 lane);
  bool locate_shared(u32 lane);
  bool locate_global(u32 lane);
  [[nodiscard]] bool fits(u64 from_start, u64 size) const {
    return size >= needed_.size && from_start + needed_.start <= size - needed_.size;
  }
  void announce_to(MemoryObserver& observer, Direction direction) const;

  // In races/screening.cpp.
  [[nodiscard]] bool is_echo(u32 lane) const;
  Mask check_reads_now();
  void screen_deferred();
  void mark_shared(bool writes);
  void mark(Page& own, Mask lanes, bool writes);
  template <bool kWrites>
  Mask check_shared(Mask lanes);
  template <bool kWrites>
  Mask check_global(Mask lanes);
  template <bool kWrites>
  Mask check_buffer(Buffer& buffer, Mask lanes);
  template <bool kWrites>
  void screen(Mask lanes, bool is_shared);
  template <bool kWrites>
  void screen_cell(const Screen& screen, Page& own, u32 cell, u32 lane);

  // In footprints.cpp: adds to the bytes that the run has read or written.
  template <bool kReads, bool kWrites>
  void note_footprint(Mask lanes);
  void note_writes();

  template <class Visit>
  void for_words(u32 lane, Visit visit);
  void note(FaultCode code, u32 lane, Extent local = {});

  Run& run_;
  Warp& warp_;
  const Op& op_;
  u32 bytes_;
  Extent needed_;
  bool is_part_ = false;
  Buffer* buffer_ = nullptr;  // if all lanes lie in one
  // Most accesses lie in one page, or one for each eight lanes. Only the lanes that `page_lanes_`
  // leaves of a lane's number have theirs in `pages_`.
  std::array<Page*, kLanes + 1> pages_;  // the spare is compared with the last, to no effect
  u32 page_lanes_ = 0;
  Mask page_starts_ = 1;        // the lanes whose page may not be that of the lane before
  bool has_addresses_ = false;  // if not, they follow from the pages and the offsets
  u32 variable_ = 0;            // the rest of a shared address
  PerLane<u64> addresses_;
};

}  // namespace ptxscope
