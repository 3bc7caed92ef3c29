// Moves a whole warp's bytes at once, for the lanes whose words have no history. They go through a
// buffer in which one lane's follow another's.
#pragma once

#include "memory/locating.h"

namespace ptxscope {

template <u32 kBytes>
struct alignas(32) Packed {
  [[nodiscard]] bool any() const {
    Words bits{};
    for (u32 n = 0; n < kBytes; ++n) bits |= eight_at(bytes.data(), n);
    return any_bit(bits);
  }

  std::array<u8, kLanes * kBytes> bytes;
};

// Calls `visit<kBytes>()`, for a size that `is_access_size`.
template <class Visit>
void with_size(u32 bytes, Visit visit) {
  switch (bytes) {
    case 1:
      return visit.template operator()<1>();
    case 2:
      return visit.template operator()<2>();
    case 4:
      return visit.template operator()<4>();
    case 8:
      return visit.template operator()<8>();
    case 16:
      return visit.template operator()<16>();
    default:
      return visit.template operator()<kMostAccessBytes>();
  }
}

// Builds whole vectors, since a wide read of narrow writes has to wait for them to reach the cache.
template <u32 kBytes, class Where>
inline void collect_lanes(u8* into, u32 first, Where where) {
  if constexpr (kBytes < sizeof(u32)) {
#pragma GCC unroll 8
    for (u32 lane = first; lane < first + kVectorLanes; ++lane) {
      std::memcpy(into + lane * kBytes, where(lane), kBytes);
    }
  } else if constexpr (kBytes == sizeof(u32)) {
    auto at = [&](u32 n) { return load<u32>(where(first + n)); };
    put_eight(into, first / kVectorLanes,
              Words{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)});
  } else {
#pragma GCC unroll 8
    for (u32 done = 0; done < kVectorLanes * kBytes; done += sizeof(Words)) {
      auto at = [&](u32 n) { return where(first + (done + n) / kBytes) + (done + n) % kBytes; };
      auto word = [&](u32 n) { return load<u64>(at(8 * n)); };
      const Words words = kBytes == sizeof(u64) ? Words(Longs{word(0), word(1), word(2), word(3)})
                                                : joined(at(0), at(16));
      put_eight(into + first * kBytes + done, 0, words);
    }
  }
}

template <u32 kBytes>
inline void copy_bytes(u8* to, const u8* from) {
  if constexpr (kBytes < sizeof(Words)) std::memcpy(to, from, kBytes);
#pragma GCC unroll 8
  for (u32 n = 0; n < kBytes / sizeof(Words); ++n) put_eight(to, n, eight_at(from, n));
}

// Reads for every lane, found or not. Says whether any bit is undefined; if none is, `undefined`
// may be left as it was.
template <u32 kBytes>
bool collect(const Transfer& transfer, Packed<kBytes>& data, Packed<kBytes>& undefined) {
  const u32* offset = transfer.offset.data();
  if (!transfer.is_paged_by_eights()) {
    uintptr_t any_mask = 0;
    for (u32 first = 0; first < kLanes; first += kVectorLanes) {
      collect_lanes<kBytes>(data.bytes.data(), first, [&](u32 lane) {
        const Page& page = transfer.own_page(lane);
        any_mask |= uintptr_t(page.undefined);
        return page.data + offset[lane];
      });
    }
    if (any_mask == 0) return false;
    for (u32 first = 0; first < kLanes; first += kVectorLanes) {
      collect_lanes<kBytes>(undefined.bytes.data(), first, [&](u32 lane) {
        return transfer.own_page(lane).mask() + offset[lane];
      });
    }
    return undefined.any();
  }
  const bool is_in_rows = transfer.is_in_rows();
  auto take = [&](Packed<kBytes>& into, u32 first, const u8* from) {
    if (is_in_rows) {
      copy_bytes<kVectorLanes * kBytes>(&into.bytes[first * kBytes], from + offset[first]);
    } else {
      collect_lanes<kBytes>(into.bytes.data(), first,
                            [&](u32 lane) { return from + offset[lane]; });
    }
  };
  bool has_mask = false;
  for (u32 first = 0; first < kLanes; first += kVectorLanes) {
    take(data, first, transfer.page(first).data);
    has_mask |= transfer.page(first).undefined != nullptr;
  }
  if (!has_mask) return false;
  for (u32 first = 0; first < kLanes; first += kVectorLanes)
    take(undefined, first, transfer.page(first).mask());
  return undefined.any();
}

// Each eight lanes mostly read within eight words: the same one, or one each. If so, and all are
// defined, this gives every lane its word, and says so.
[[gnu::always_inline]] inline bool collect_nearby(const Transfer& transfer, u32* into) {
  std::array<Words, kEights> words;
  Words wrong{};
  auto take = [&](u32 n, const Page& page) __attribute__((always_inline)) {
    const u32 last = (page.size - sizeof(Words)) & ~3U;
    const u32 start = std::min(transfer.offset[n * kVectorLanes], last);
    const Words places = (eight_at(transfer.offset.data(), n) - start) / u32{sizeof(u32)};
    words[n] = permuted(eight_at(page.data + start), places);
    wrong |= (places & ~(kVectorLanes - 1)) | permuted(eight_at(page.mask() + start), places);
  };
  if (transfer.is_in_one_page()) {
    const Page& page = transfer.own_page(0);
    if (page.size < sizeof(Words)) return false;
#pragma GCC unroll 4
    for (u32 n = 0; n < kEights; ++n) take(n, page);
  } else {
    if (!transfer.is_paged_by_eights()) return false;
#pragma GCC unroll 4
    for (u32 n = 0; n < kEights; ++n) {
      const Page& page = transfer.own_page(n * kVectorLanes);
      if (page.size < sizeof(Words)) return false;
      take(n, page);
    }
  }
  if (any_bit(wrong)) return false;
#pragma GCC unroll 4
  for (u32 n = 0; n < kEights; ++n) put_eight(into, n, words[n]);
  return true;
}

// Says whether the bytes changed.
template <u32 kBytes>
inline bool overwrite(u8* to, const u8* from) {
  bool changes = false;
  if constexpr (kBytes >= sizeof(Words)) {
    Words changed{};
    for (u32 n = 0; n < kBytes / sizeof(Words); ++n) {
      changed |= eight_at(to, n) ^ eight_at(from, n);
      put_eight(to, n, eight_at(from, n));
    }
    changes = any_bit(changed);
  } else {
    changes = std::memcmp(to, from, kBytes) != 0;
    std::memcpy(to, from, kBytes);
  }
  return changes;
}

// Writes for the lanes that were found, and says whether memory changed. Where they meet at one
// address the last to go stays. `undefined` is null for defined bytes, as global ones must be.
template <u32 kBytes>
inline bool deposit(const Transfer& transfer, const Packed<kBytes>& data,
                    const Packed<kBytes>* undefined, bool is_reversed) {
  bool changes = false;
  auto put = [&]<u32 kLength>(u8* bytes, u8* mask, u32 lane) {
    const u32 at = transfer.offset[lane];
    changes |= overwrite<kLength>(bytes + at, &data.bytes[lane * kBytes]);
    if (mask == nullptr) return;
    if (undefined == nullptr) {
      std::memset(mask + at, 0, kLength);
    } else {
      std::memcpy(mask + at, &undefined->bytes[lane * kBytes], kLength);
    }
  };
  if (is_reversed) {
    for (Mask left = transfer.found; left != 0; left &= ~bit(highest(left))) {
      const Page& page = transfer.page(highest(left));
      put.template operator()<kBytes>(page.data, page.undefined, highest(left));
    }
  } else if (transfer.is_in_rows()) {
    for (u32 first = 0; first < kLanes; first += kVectorLanes) {
      const Page& page = transfer.page(first);
      put.template operator()<kVectorLanes * kBytes>(page.data, page.undefined, first);
    }
  } else if (transfer.is_paged_by_eights()) {
    transfer.for_pages(transfer.found, [&](const Page& page, Mask on_it) {
      for_lanes(on_it, [&, bytes = page.data, mask = page.undefined](u32 lane) {
        put.template operator()<kBytes>(bytes, mask, lane);
      });
    });
  } else {
    for_lanes(transfer.found, [&](u32 lane) {
      const Page& page = transfer.own_page(lane);
      put.template operator()<kBytes>(page.data, page.undefined, lane);
    });
  }
  return changes;
}

}  // namespace ptxscope
