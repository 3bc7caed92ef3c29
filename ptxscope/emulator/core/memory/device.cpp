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

std::vector<u8> Allocation::undefined(u64 page) const {
  const auto found = undefined_.find(page);
  if (found != undefined_.end()) return found->second;
  std::vector<u8> bits(is(kUndefined) ? bytes_in(page) : 0, 0xff);
  return bits;
}

bool Allocation::has_undefined(u64 page) const {
  const auto found = undefined_.find(page);
  return found == undefined_.end() ? is(kUndefined) : !found->second.empty();
}

void Allocation::set_undefined(u64 page, std::vector<u8> bits) {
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
