// Asynchronous operations in the race check.
//
// An operation moves its data at once, but as an agent of its own. It follows what the thread that
// starts it knows, and only those who hold its ticket follow it. A wait gives the ticket, which
// then travels as any other knowledge does. So a verdict does not rest on when a copy would land.
#pragma once

#include "execution/run.h"

namespace ptxscope {

// Groups of operations that complete in the order in which they are committed.
class Queue {
 public:
  Ticket ticket(Run& run) { return {channel(run), committed_ + 1}; }  // of the open group
  void commit() { ++committed_; }
  // What a thread knows once no more than this many of the latest groups are in flight.
  [[nodiscard]] Clock done(u32 in_flight) const {
    const bool is_any = channel_ != 0 && committed_ > in_flight;
    return is_any ? clock_of({channel_, committed_ - in_flight}) : Clock();
  }

 private:
  u32 channel(Run& run) { return channel_ != 0 ? channel_ : channel_ = run.open_channel(); }

  u32 channel_ = 0;
  u32 committed_ = 0;
};

// The way that an agent reaches memory. A thread's write needs a proxy fence before any other.
enum class Proxy : u8 { generic, async, tensor_map };

// Bytes on their way, and which of their bits are undefined.
struct Cargo {
  explicit Cargo(size_t bytes) : data(bytes), undefined(bytes) {}

  std::vector<u8> data, undefined;
};

// How a write combines with what memory holds.
struct Combining {
  Update update = nullptr;  // null to replace it
  u32 size = 0;             // of an element
};

class Agent {
 public:
  // With no ticket it leaves no mark.
  Agent(Run& run, Warp& warp, u32 lane, const Op& op, Ticket ticket)
      : run_(run), warp_(warp), lane_(lane), op_(op), ticket_(ticket) {}

  // Checks for races, and leaves its marks. The range must lie in the page.
  void access(Page& page, u32 offset, u32 bytes, Touch touch);

  // Each moves `bytes` from `start` on in the cargo. A global range that leaves its buffer is
  // noted, and left out.
  void read(Page& page, u32 offset, Cargo& cargo, u32 start, u32 bytes);
  void write(Page& page, u32 offset, const Cargo& cargo, u32 start, u32 bytes, Combining how = {});
  void read_global(u64 address, Cargo& cargo, u32 start, u32 bytes);
  void write_global(u64 address, const Cargo& cargo, u32 start, u32 bytes, Combining how = {});

  Proxy proxy = Proxy::async;

 private:
  // The lanes of a warp whose accesses at one time it is known to follow.
  struct Cleared {
    u32 thread = 0, time = 0;
    Mask ordered = 0, fenced = 0;
  };
  enum class Lack : u8 { order, fence };  // between a thread's access and its own

  [[nodiscard]] u32 thread() const { return warp_.order.thread(lane_); }
  void check_after_agent(Page& page, u32 offset, const Mark& earlier, Touch touch);
  void check_after_threads(Page& page, u32 offset, const Mark& earlier, Touch touch);
  void note_race(const Page& page, u32 offset, const Mark& earlier, Touch touch, u32 lane,
                 Lack lack);
  template <class Visit>
  bool for_global_pages(u64 address, u32 bytes, Touch touch, Visit visit);

  Run& run_;
  Warp& warp_;
  u32 lane_;
  const Op& op_;
  Ticket ticket_;
  Ticket known_;  // the last that it was found to hold
  std::array<Cleared, 8> cleared_{};
};

// For the accesses of a warp's own threads: checks them against the agents', and leaves marks.
// `mark` gives all but the lanes and bytes.
void mark_threads(Run& run, Warp& warp, Page& page, Mark mark, Mask lanes,
                  const PerLane<u32>& offset, u32 bytes);

// In proxies.cpp: of the lanes that made this write, those whose write a proxy fence has carried to
// the given thread. It may give more lanes than it is asked about.
Mask fenced_lanes(Run& run, const Warp& warp, u32 lane, const Mark& write, Proxy proxy,
                  u64 address);
// Whether a thread follows a fence of its own block's that acquired this tensor map.
bool has_acquired_map(Run& run, const Warp& warp, u32 lane, u64 address);

}  // namespace ptxscope
