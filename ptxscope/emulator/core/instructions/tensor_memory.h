// A block's tensor memory, with a race check of its own.
#pragma once

#include "instructions/clusters.h"
#include "races/agents.h"

namespace ptxscope {

// A rectangle of tensor memory. Its lanes are a multiple of sixteen.
struct Patch {
  // An address has the lane in its upper half and the column in its lower.
  static Patch at(u32 address, u32 lanes, u32 columns) {
    return {address >> 16, lanes, address & 0xffff, columns};
  }

  u32 lane, lanes, column, columns;
};

// An instruction that touches tensor memory, and the thread that issues it.
struct TensorAccess : Issuer {
  TensorUse use;
  Ticket ticket;
};

class TensorMemory {
 public:
  static constexpr u32 kRows = 128;  // which the ISA calls lanes
  static constexpr u32 kColumns = 512;
  static constexpr u32 kBandRows = 16;  // the fewest that an instruction touches

  std::optional<u32> allocate(Run& run, u32 columns);
  [[nodiscard]] bool is_allocation(u32 column, u32 columns) const;
  void release(u32 column);
  [[nodiscard]] bool is_free() const { return allocations_.empty(); }
  // Looks for races. False, with a fault noted, if the patch is not all in allocated memory.
  bool touch(const TensorAccess& access, Patch patch, bool writes);

  static size_t cell(u32 lane, u32 column) { return size_t{column} * kRows + lane; }
  std::vector<u32> data, undefined;
  bool may_allocate = true;
  u32 last_site = 0, last_thread = 0;  // that allocated

 private:
  struct Use {
    Ticket ticket;
    u32 site = 0, thread = 0;
    u32 time = 0;  // of its issue; 0 for no access
    TensorUse use = TensorUse::load;
  };
  struct Band {
    Use write;
    std::vector<Use> reads;  // the last in each queue
  };

  static void check_after(const TensorAccess& access, const Use& earlier, bool writes, bool wrote);

  std::map<u32, u32> allocations_;  // the columns that start at each
  std::array<bool, kColumns> is_allocated_{};
  std::vector<Band> bands_;
};

}  // namespace ptxscope
