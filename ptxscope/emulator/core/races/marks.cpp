#include "races/marks.h"

namespace ptxscope {
namespace {

// Past this many, the oldest but one is dropped. Only global memory that many blocks read has more.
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

void leave_mark(Marks& marks, const Mark& mark) {
  size_t kept = 0;
  for (Mark& older : marks) {
    if (!supersede(older, mark)) marks[kept++] = older;
  }
  marks.resize(kept);
  if (kept != 0 && absorb(marks.back(), mark)) return;
  if (kept >= kMostMarks) marks.erase(marks.begin() + 1);
  marks.push_back(mark);
}

}  // namespace ptxscope
