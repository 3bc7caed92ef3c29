// What the race check remembers of memory that asynchronous operations touch: for each granule,
// the accesses that a later one may still conflict with. core/races/agents.h explains the check.
#pragma once

#include <span>
#include <vector>

#include "races/ordering.h"

namespace ptxscope {

constexpr u32 kGranuleBytes = 16;

enum class Touch : u8 { read, write, update };  // an update is atomic

// An access to one granule, by some lanes of a warp or by an agent.
struct Mark {
  u32 thread = 0;  // the warp's first, or the one that started the agent
  Mask lanes = 0;  // none for an agent
  u32 time = 0;    // for an agent, its ticket's number
  u32 channel = 0;
  u32 site = 0;
  u16 bytes = 0;  // a bit for each
  Touch touch = Touch::read;
  bool needs_fence = false;  // before an access through another proxy

  [[nodiscard]] bool is_agent() const { return lanes == 0; }
  [[nodiscard]] Ticket ticket() const { return {channel, time}; }
  [[nodiscard]] bool conflicts_with(const Mark& other) const {
    return (bytes & other.bytes) != 0 && (touch != other.touch || touch == Touch::write);
  }
};

// Many blocks may read one granule, or update it. So older marks of such a touch are set aside,
// and only another touch looks at them.
class Marks {
 public:
  [[nodiscard]] std::span<const Mark> facing(Touch touch) const {
    return std::span(all_).subspan(first_facing(touch));
  }
  // Adds a mark, and drops what it stands for. Says whether it set one more aside.
  bool leave(const Mark& mark) {
    if (all_.empty() || aside_ != 0) return merge(mark);
    Mark& last = all_.back();
    if (mark.touch == Touch::write && mark.bytes == 0xffff) {  // it stands for them all
      all_.resize(1);
      all_[0] = mark;
    } else if (mark.is_agent() && last.channel == mark.channel && last.time <= mark.time &&
               last.touch == mark.touch && last.bytes == mark.bytes && mark.touch == Touch::read) {
      last = mark;  // which has dropped the rest that this one would
    } else {
      return merge(mark);
    }
    return false;
  }
  void clear() {
    all_.clear();
    aside_ = 0;
  }

 private:
  bool merge(const Mark& mark);
  [[nodiscard]] size_t first_facing(Touch touch) const {
    return aside_ != 0 && all_[0].touch == touch ? aside_ : 0;
  }

  std::vector<Mark> all_;
  size_t aside_ = 0;  // how many of the first
};

// Calls `visit` with the number of each granule in a range, and a bit for each of its bytes there.
template <class Visit>
void for_granules(u32 offset, u32 bytes, Visit visit) {
  for (const u32 end = offset + bytes; offset < end;) {
    const u32 length = std::min(kGranuleBytes - offset % kGranuleBytes, end - offset);
    visit(offset / kGranuleBytes, u16((bit(length) - 1) << offset % kGranuleBytes));
    offset += length;
  }
}

}  // namespace ptxscope
