// Global memory as it stands between launches. All but the heap is lent by the caller.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "execution/lanes.h"

namespace ptxscope {

constexpr u32 kPageBytes = 1U << kPageShift;

class Allocation {
 public:
  Allocation(u64 address, u8* data, u64 size, u32 lead, u32 flags)
      : address(address), data(data), size(size), lead(std::min<u64>(lead, size)), flags(flags) {}

  [[nodiscard]] bool is(AllocationFlag flag) const { return (flags & flag) != 0; }
  [[nodiscard]] u32 bytes_in(u64 page) const {
    return u32(std::min<u64>(kPageBytes, size - (page << kPageShift)));
  }
  [[nodiscard]] bool is_viewed(u64 at, u32 bytes) const {
    return viewed == nullptr || std::memchr(viewed + (at - address), 0, bytes) == nullptr;
  }
  // A page's undefined bits; empty if it has none.
  [[nodiscard]] std::vector<u8> undefined(u64 page) const;
  [[nodiscard]] bool has_undefined(u64 page) const;
  void set_undefined(u64 page, std::vector<u8> bits);
  // For the host's own copies. With null `bits`, the range becomes defined.
  void read_undefined(u64 offset, u64 length, u8* bits) const;
  void write_undefined(u64 offset, u64 length, const u8* bits);

  u64 address;
  u8* data;
  u64 size;
  u32 lead;  // bytes at its start that are out of bounds, for a view at an odd offset
  u32 flags;
  std::vector<u8> heap_storage;
  // Null, or a byte for each of its own: whether that lies in a view that the kernel was given.
  const u8* viewed = nullptr;

 private:
  [[nodiscard]] std::vector<u8> poisoned(u64 page) const;

  std::unordered_map<u64, std::vector<u8>> undefined_;  // the pages that differ from `flags`
};

using Allocations = std::map<u64, std::shared_ptr<Allocation>>;

// The one that holds an address; null if none does.
std::shared_ptr<Allocation> holder_of(const Allocations& allocations, u64 address);

struct Heap {
  static constexpr u64 kSpacing = u64{1} << 32;  // so that an overrun lands in no other block

  Allocations blocks;
  u64 next = kHeapStart;
  u64 used = 0;
};

struct Device {
  Allocations allocations;
  Heap heap;
  Filler fill = nullptr;
};

}  // namespace ptxscope
