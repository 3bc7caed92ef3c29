#include "memory/arena.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

namespace ptxscope {
namespace {

constexpr size_t kChunk = size_t{1} << 21;  // a huge page
constexpr size_t kArenaAlignment = 64;
#if defined(__SANITIZE_ADDRESS__)
constexpr size_t kLargestShare = 0;  // so that an overrun is seen
#else
constexpr size_t kLargestShare = kChunk / 8;
#endif

std::array<std::atomic<u8*>, 32> spare_chunks;

u8* new_chunk() {
  for (std::atomic<u8*>& spare : spare_chunks) {
    if (u8* found = spare.load() != nullptr ? spare.exchange(nullptr) : nullptr) return found;
  }
  void* chunk = std::aligned_alloc(kChunk, kChunk);
  if (chunk == nullptr) throw std::bad_alloc();
  madvise(chunk, kChunk, MADV_HUGEPAGE);
  return static_cast<u8*>(chunk);
}

}  // namespace

void Arena::Recycle::operator()(u8* chunk) const {
  for (std::atomic<u8*>& spare : spare_chunks) {
    u8* none = nullptr;
    if (spare.compare_exchange_strong(none, chunk)) return;
  }
  std::free(chunk);
}

u8* Arena::allocate(size_t bytes) {
  if (bytes > kLargestShare) return large_.emplace_back(bytes).data();
  bytes += -bytes % kArenaAlignment;
  if (bytes > left_ || chunks_.empty()) {
    chunks_.push_back(std::unique_ptr<u8, Recycle>(new_chunk()));
    left_ = kChunk;
  }
  u8* start = chunks_.back().get() + kChunk - left_;
  left_ -= bytes;
  return start;
}

}  // namespace ptxscope
