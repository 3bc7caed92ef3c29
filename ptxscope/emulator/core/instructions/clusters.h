// Shared memory as a cluster sees it, for operations that one thread aims at a whole range.
#pragma once

#include "execution/run.h"

namespace ptxscope {

// One thread at one operation.
struct Issuer {
  Run& run;
  Warp& warp;
  u32 lane;
  const Op& op;

  // A source that decides where or how much, so that no bit of it may be undefined.
  [[nodiscard]] u64 source(size_t n) const {
    run.require_defined(warp, op, op.sources[n].slot, bit(lane), FaultCode::undefined_address);
    return warp.registers.get(op.sources[n], lane);
  }
  [[nodiscard]] Fault fault(FaultCode code, u64 address, std::string text,
                            std::string remedy = {}) const {
    return {.code = code,
            .site = op.site,
            .thread = warp.order.thread(lane),
            .address = address,
            .text = std::move(text),
            .remedy = std::move(remedy)};
  }
};

struct SharedPlace {
  Block* block;
  u32 offset;
  u64 address;  // generic
};

// Throws the fault if the range is not in one variable of a block of the cluster, or is misaligned.
SharedPlace locate_shared(const Issuer& by, u64 address, u64 bytes, u32 alignment);

// The same place in the block of this rank.
inline u64 in_block(u64 address, u32 rank) {
  return (address & ~(u64{0xff} << kSharedRankShift)) | u64{rank} << kSharedRankShift;
}

}  // namespace ptxscope
