// Finds the bytes of all lanes at once, where they lie in one shared variable or one buffer. It is
// inlined into each load and store.
#pragma once

#include "memory/transfer.h"

namespace ptxscope {

// The low halves of a warp's addresses.
struct LowAddresses {
  // Whether each is aligned, as `origin` is, and lies from `least` to `room` past it.
  [[nodiscard, gnu::always_inline]] bool are_within(u32 least, u32 room, u32 alignment,
                                                    u32 origin) const {
    const auto& [a, b, c, d] = eights;
    const Words furthest = greater(greater(a - least, b - least), greater(c - least, d - least));
    const Words past = greater(furthest, Words{} + room) ^ room;
    return !any_bit(past | ((a | b | c | d | origin) & (alignment - 1)));
  }
  [[gnu::always_inline]] void store_from(u32 origin, PerLane<u32>& offsets) const {
#pragma GCC unroll 4
    for (u32 n = 0; n < kEights; ++n) put_eight(offsets.data(), n, eights[n] - origin);
  }

  std::array<Words, kEights> eights;
};

inline bool Transfer::locate_in_one_variable(const LowAddresses& low, u32 first, Mask lanes,
                                             u32 alignment) {
  const u32 number = first >> kSharedOffsetBits;
  const Extent variable = run_.shared_variables[number % kSharedVariables];
  if (number / kSharedVariables != warp_.block.rank || variable.size < bytes_) return false;
  const u32 origin = number << kSharedOffsetBits;
  if (!low.are_within(origin | variable.start, variable.size - bytes_, alignment, 0)) return false;
  low.store_from(origin, offset);
  variable_ = origin;
  pages_[0] = &warp_.block.shared;
  found = shared = lanes;
  return true;
}

inline bool Transfer::locate_in_one_buffer(const LowAddresses& low, u64 first, Mask lanes,
                                           u32 alignment) {
  Buffer* buffer = run_.memory.buffer_at(first);
  if (buffer == nullptr) return false;
  const Allocation& whole = *buffer->allocation;
  const u64 high = first >> 32 << 32;
  const u64 start = std::max(whole.address + whole.lead, high);
  const u64 end = std::min(whole.address + whole.size, (first | ~0U) + 1);
  auto lie_in = [&](u64 from, u64 to) __attribute__((always_inline)) {
    return from + bytes_ <= to &&
           low.are_within(from, to - from - bytes_, alignment, whole.address);
  };
  const u64 page_start = first - (first - whole.address) % kPageBytes;
  if (lie_in(std::max(start, page_start), std::min(end, page_start + kPageBytes))) {
    pages_[0] = &run_.memory.page_at(*buffer, page_start - whole.address);
    low.store_from(page_start, offset);
  } else if (lie_in(start, end)) {
    low.store_from(0, offset);
    find_pages(*buffer, high);
  } else {
    return false;
  }
  buffer_ = buffer;
  found = global = lanes;
  return true;
}

template <class Address>
inline void Transfer::locate(const Address* bases, s64 displacement, Space space, Mask lanes,
                             u32 alignment) {
  auto address_of = [&](u32 lane) -> u64 { return Address(bases[lane] + displacement); };
  const u64 first = address_of(lowest(lanes));
  LowAddresses low;
  Words far{};  // from the first, in the high half
#pragma GCC unroll 4
  for (u32 n = 0; n < kEights; ++n) {
    if constexpr (sizeof(Address) == sizeof(u32)) {
      low.eights[n] = eight_at(bases, n) + u32(displacement);
    } else {
      const auto front = Words(Longs(eight_at(bases, 2 * n)) + displacement);
      const auto back = Words(Longs(eight_at(bases, 2 * n + 1)) + displacement);
      low.eights[n] = evens(front, back);
      const Words high = odds(front, back) ^ u32(first >> 32);
      far |= lanes == kAllLanes ? high : high & chosen(lanes, n);
    }
  }
  if (lanes != kAllLanes) {
#pragma GCC unroll 4
    for (u32 n = 0; n < kEights; ++n)
      low.eights[n] = blended(chosen(lanes, n), low.eights[n], Words{} + u32(first));
  }
  if (space == Space::shared ||
      (space == Space::generic && first >> 32 << 32 == kSharedWindow && !any_bit(far))) {
    if (locate_in_one_variable(low, first, lanes, alignment)) return;
  } else if (space != Space::local && !any_bit(far) && first < kSharedWindow &&
             locate_in_one_buffer(low, first, lanes, alignment)) {
    return;
  }
  for (u32 lane = 0; lane < kLanes; ++lane) addresses_[lane] = address_of(lane);
  locate_each(space, lanes, alignment);
}

inline void Transfer::locate(Register base, s64 displacement, Space space, Mask lanes,
                             u32 alignment) {
  run_.require_defined(warp_, op_, base.slot, lanes, FaultCode::undefined_address);
  Registers& registers = warp_.registers;
  if (base.wide)
    return locate(registers.lanes<u64>(base.slot), displacement, space, lanes, alignment);
  locate(registers.lanes(base.slot), displacement, space, lanes, alignment);
}

}  // namespace ptxscope
