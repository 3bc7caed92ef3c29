#include "races/marks.h"

#include <algorithm>

namespace ptxscope {
namespace {

// Past this many, the oldest is set aside. Only global memory that many blocks read has more.
constexpr size_t kMostMarks = 128;

// Takes from `older` whatever could be in a race only if `newer` is too. Says if nothing is left.
bool supersede(Mark& older, const Mark& newer) {
  if (newer.touch == Touch::write) return (older.bytes &= ~newer.bytes) == 0;
  if (older.touch != newer.touch || (older.bytes & ~newer.bytes) != 0) return false;
  if (newer.is_agent()) return older.channel == newer.channel && older.time <= newer.time;
  return !older.is_agent() && older.thread == newer.thread && (older.lanes &= ~newer.lanes) == 0;
}

// The accesses that a warp makes between two synchronisations need only one mark.
bool absorb(Mark& last, const Mark& newer) {
  if (last.is_agent() || newer.is_agent() || last.thread != newer.thread ||
      last.time != newer.time || last.touch != newer.touch ||
      last.needs_fence != newer.needs_fence ||
      (last.lanes != newer.lanes && last.bytes != newer.bytes)) {
    return false;
  }
  last.lanes |= newer.lanes;
  last.bytes |= newer.bytes;
  return true;
}

}  // namespace

bool Marks::merge(const Mark& mark) {
  size_t kept = aside_ = first_facing(mark.touch);
  for (size_t n = kept; n < all_.size(); ++n) {
    if (!supersede(all_[n], mark)) all_[kept++] = all_[n];
  }
  all_.resize(kept);
  if (kept != 0 && absorb(all_.back(), mark)) return false;
  all_.push_back(mark);
  if (kept - aside_ < kMostMarks || mark.touch == Touch::write) return false;
  const auto first = all_.begin() + s64(aside_);
  auto is_alike = [&](const Mark& each) { return each.touch == mark.touch; };
  std::iter_swap(first, std::find_if(first, all_.end(), is_alike));
  ++aside_;
  return true;
}

}  // namespace ptxscope
