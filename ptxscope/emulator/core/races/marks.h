// What the race check remembers of memory that asynchronous operations touch: for each granule,
// the accesses that a later one may still conflict with. core/races/agents.h explains the check.
#pragma once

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

using Marks = std::vector<Mark>;

// Adds a mark, and drops what it stands for.
void leave_mark(Marks& marks, const Mark& mark);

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
