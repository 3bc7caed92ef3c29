#include "memory/device.h"

#include <algorithm>

namespace ptxscope {
namespace {

// Calls `visit(page, start in the page, bytes, bytes before)` for each page in a range.
template <class Visit>
void for_pages(u64 offset, u64 length, Visit visit) {
  for (u64 done = 0; done < length;) {
    const u64 start = (offset + done) % kPageBytes;
    const u64 bytes = std::min(kPageBytes - start, length - done);
    visit((offset + done) >> kPageShift, start, bytes, done);
    done += bytes;
  }
}

}  // namespace

// Data may match by chance. So half a word counts only at an edge, where whole words of poison or
// the allocation's bounds begin; and so does one word alone, unless the allocation is small.
std::vector<u8> Allocation::poisoned(u64 page) const {
  constexpr u64 kSmallBytes = 1 << 20;
  constexpr std::array<u16, 2> kHalves{u16(kPoison), u16(kPoison >> 16)};
  const u64 start = page << kPageShift;
  const u64 end = start + bytes_in(page) / 2 * 2;
  auto matches = [&](u64 at) { return load<u16>(data + at) == kHalves[at / 2 % 2]; };
  u32 any = 0;
  for (u64 at = start; at < end; at += 2) {
    any |= u32(load<u16>(data + at) == kHalves[0]) | u32(load<u16>(data + at) == kHalves[1]);
  }
  if (any == 0) return {};
  // An offset before the start wraps round.
  auto is_edge = [&](u64 word) {
    return size < 4 || word > size - 4 || load<u32>(data + word) == kPoison;
  };
  std::vector<u8> bits(bytes_in(page));
  bool is_found = false;
  for (u64 at = start; at < end; at += 2) {
    if (!matches(at)) continue;
    const u64 word = at & ~u64{3};
    const bool holds = is_edge(word) ? size <= kSmallBytes || is_edge(word - 4) || is_edge(word + 4)
                                     : is_edge(at == word ? word - 4 : word + 4);
    if (holds) store<u16>(&bits[at - start], 0xffff);
    is_found = is_found || holds;
  }
  return is_found ? bits : std::vector<u8>();
}

std::vector<u8> Allocation::undefined(u64 page) const {
  if (is(kPoisoned)) return poisoned(page);
  const auto found = undefined_.find(page);
  if (found != undefined_.end()) return found->second;
  std::vector<u8> bits(is(kUndefined) ? bytes_in(page) : 0, 0xff);
  return bits;
}

bool Allocation::has_undefined(u64 page) const {
  if (is(kPoisoned)) return !poisoned(page).empty();
  const auto found = undefined_.find(page);
  return found == undefined_.end() ? is(kUndefined) : !found->second.empty();
}

void Allocation::set_undefined(u64 page, std::vector<u8> bits) {
  if (is(kPoisoned)) return;
  u8 any = 0;
  for (const u8 each : bits) any |= each;
  if (any == 0 && !is(kUndefined)) {
    undefined_.erase(page);
  } else {
    undefined_[page] = any != 0 ? std::move(bits) : std::vector<u8>();
  }
}

void Allocation::read_undefined(u64 offset, u64 length, u8* bits) const {
  for_pages(offset, length, [&](u64 page, u64 start, u64 bytes, u64 done) {
    std::vector<u8> own = undefined(page);
    own.resize(bytes_in(page));
    std::memcpy(bits + done, &own[start], bytes);
  });
}

void Allocation::write_undefined(u64 offset, u64 length, const u8* bits) {
  if (is(kPoisoned)) return;
  if (bits == nullptr && length == size) {
    flags &= ~kUndefined;
    undefined_.clear();
    return;
  }
  for_pages(offset, length, [&](u64 page, u64 start, u64 bytes, u64 done) {
    std::vector<u8> own = undefined(page);
    own.resize(bytes_in(page));
    if (bits != nullptr) {
      std::memcpy(&own[start], bits + done, bytes);
    } else {
      std::memset(&own[start], 0, bytes);
    }
    set_undefined(page, std::move(own));
  });
}

std::shared_ptr<Allocation> holder_of(const Allocations& allocations, u64 address) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  const std::shared_ptr<Allocation>& found = (--after)->second;
  return address - found->address < found->size ? found : nullptr;
}

}  // namespace ptxscope
