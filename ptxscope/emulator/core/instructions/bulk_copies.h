// What bulk copies and tensor copies share.
#pragma once

#include <functional>

#include "instructions/mbarriers.h"
#include "races/agents.h"

namespace ptxscope {

constexpr u32 kBulkAlignment = 16;

// In the order of `tensormap.replace`; emulator/lowering/copies.py has the same.
enum class ElementType : u8 {
  u8,
  u16,
  u32,
  s32,
  u64,
  s64,
  f16,
  f32,
  f32_ftz,
  f64,
  bf16,
  tf32,
  tf32_ftz,
  b4,
  b4_padded,
  b6_padded,
};
constexpr std::array<u32, 16> kElementBits{8,  16, 32, 32, 64, 64, 16, 32,
                                           32, 64, 16, 32, 32, 4,  4,  6};

// For an operation whose immediate is its reduction, or 0. Throws Unknown if the ISA has no such.
Combining combining_of(const Op& op, ElementType type);

// A thread's bulk groups. Their sources are free sooner than their destinations are written.
struct BulkGroups {
  Queue read, written;
};
BulkGroups& bulk_groups_of(const Issuer& by);

// The bits of a copy's mode, above its ElementType; emulator/lowering/copies.py has the same.
enum CopyMode : u8 { kTypeBits = 15, kMulticasts = 16, kSignalsPair = 32, kHasFourRows = 64 };

// A copy to shared memory. Its first sources are its address, its mbarrier, and the ranks of the
// blocks that it is multicast to.
struct Delivery {
  u64 bytes;
  u32 alignment;
  u64 counted_bytes;  // on the mbarrier
  Combining how{};
  Proxy proxy = Proxy::async;
};
// Calls `fetch` once, with the agent that reads the source and the offset that the cargo goes to.
void deliver(const Issuer& by, const Delivery& delivery,
             const std::function<Cargo(Agent&, u32)>& fetch);

}  // namespace ptxscope
