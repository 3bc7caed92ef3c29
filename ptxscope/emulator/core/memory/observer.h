// The hook through which counters and cache models watch a run's accesses.
#pragma once

#include "execution/lanes.h"

namespace ptxscope {

enum class Direction : u8 { load, store, atomic };

struct Requester {
  u32 site;
  u32 warp;  // in its block
};

class MemoryObserver {
 public:
  virtual ~MemoryObserver() = default;

  // One warp's request, of `bytes` for each lane.
  virtual void on_shared(Requester by, Direction direction, Mask lanes, const PerLane<u32>& offset,
                         u32 bytes) = 0;
  virtual void on_global(Requester by, Direction direction, Mask lanes, const PerLane<u64>& address,
                         u32 bytes) = 0;
  // Bytes that a copy engine or a tensor core moves, with no conflict and past L1.
  virtual void on_shared_bulk(u32 site, u64 bytes) = 0;
  virtual void on_global_bulk(u32 site, Direction direction, u64 address, u64 bytes) = 0;
};

}  // namespace ptxscope
