// One instruction's access to memory: where each lane's bytes lie, and the checks on them.
#pragma once

#include "execution/run.h"

namespace ptxscope {

inline bool is_access_size(size_t bytes) { return bytes <= kMostAccessBytes && count(bytes) == 1; }

class Transfer {
 public:
  Transfer(Run& run, Warp& warp, const Op& op, u32 bytes)
      : run_(run), warp_(warp), op_(op), bytes_(bytes), needed_{0, bytes} {}

  void aim(Register base, s64 displacement, Mask lanes);  // sets `address`
  void need_only(Extent part) { needed_ = part; }         // the rest may be out of bounds
  // Finds each lane's bytes. One that is out of bounds or misaligned is noted, and left out.
  void locate(Space space, Mask lanes, u32 alignment);
  void make_writable();
  void announce(Direction direction) const {
    if (run_.observer == nullptr) return;
    const Requester by{op_.site, warp_.index};
    if (shared != 0) run_.observer->on_shared(by, direction, shared, offset, bytes_);
    if (global != 0) run_.observer->on_global(by, direction, global, address, bytes_);
  }
  // The same access to some of each lane's bytes. It adds nothing to the tallies, which
  // `tally_reads` does for the whole.
  [[nodiscard]] Transfer part(Extent own) const;
  void tally_reads();

  // Each checks for races, and synchronises if the access is strong. `check_reads` gives the
  // lanes whose words are watched, which `read` then takes through their history.
  Mask check_reads(Mask lanes);
  void read(u32 lane, bool is_watched, u8* data, u8* undefined);
  Mask check_writes(Mask lanes);
  void write(u32 lane, bool is_watched, const u8* data, const u8* undefined);
  void acquire(u32 lane, Order order);
  void release(u32 lane);
  void note_poll();

  // Calls `visit` with each page that these lanes touch, and the lanes that touch it.
  template <class Visit>
  void for_pages(Mask lanes, Visit visit) const {
    while (lanes != 0) {
      Page* first = page[lowest(lanes)];
      const Mask same =
          is_one_page ? lanes : lanes & lanes_where([&](u32 lane) { return page[lane] == first; });
      visit(*first, same);
      lanes &= ~same;
    }
  }
  // Whether these are all the lanes, and each one's bytes follow the last one's.
  [[nodiscard]] bool are_consecutive(Mask lanes) const {
    return lanes == kAllLanes && offset[kLanes - 1] == offset[0] + (kLanes - 1) * bytes_ &&
           lanes_where([&](u32 lane) { return offset[lane] == offset[0] + lane * bytes_; }) ==
               kAllLanes;
  }

  alignas(32) PerLane<u64> address;  // generic, once located
  alignas(32) PerLane<u32> offset;   // in the page
  alignas(32) PerLane<Page*> page;
  Mask found = 0;
  Mask shared = 0;
  Mask global = 0;
  bool is_one_page = false;
  bool is_store = false;  // of the registers that are its sources
  bool is_atomic = false;
  bool is_cached = false;  // a read through the read-only cache
  // Triton and CUTLASS pass on what cp.async and tcgen05.alloc write with none.
  bool needs_proxy_fence = true;

 private:
  bool locate_in_one_variable(Mask lanes, u32 alignment);
  bool locate_in_one_buffer(Mask lanes, u32 alignment);
  void locate_lane(Space space, u32 lane, u32 alignment);
  [[nodiscard]] bool is_echo(u32 lane, Mask lanes) const;
  void screen_deferred();
  void mark(Page& own, Mask lanes, bool writes);
  template <bool kWrites>
  Mask check_shared(Mask lanes);
  template <bool kWrites>
  void screen(Page& own, Mask lanes);
  template <bool kWrites>
  void tally(GlobalPage& own, Mask lanes);
  template <bool kWrites>
  Mask check_global(Mask lanes);
  template <class Visit>
  void for_words(u32 lane, Visit visit);
  void note(Trouble trouble, u32 lane, Extent local = {});

  Run& run_;
  Warp& warp_;
  const Op& op_;
  u32 bytes_;
  Extent needed_;
  bool is_part_ = false;
};

}  // namespace ptxscope
