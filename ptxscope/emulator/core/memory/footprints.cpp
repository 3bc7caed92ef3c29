// Which bytes of global memory a run has touched. It commits those that it wrote.
#include <utility>

#include "memory/transfer.h"

namespace ptxscope {

template <bool kReads, bool kWrites>
void Transfer::note_footprint(Mask lanes) {
  Tally& sums = run_.tallies[op_.site];
  const u32 width = bytes_;
  sums.requested += u64{width} * count(lanes) * (u32{kReads} + u32{kWrites});
  if (op_.order != Order::weak && run_.settings.keeps_stretches != 0) {
    for_lanes(lanes, [&](u32 lane) {
      auto& own = static_cast<GlobalPage&>(page(lane));
      own.strong.add_few(offset[lane], std::min(width, own.size - offset[lane]));
    });
  }
  u64 distinct = 0;
  // A vector's unused end may pass the buffer's.
  auto add_lane = [&](GlobalPage& own, u32 at) {
    const u32 length = kWrites ? width : std::min(width, own.size - at);
    if (kReads) distinct += own.read.add_few(at, length);
    if (kWrites) distinct += own.written.add_few(at, length);
  };
  if (count(page_starts_) > kLanes / 2) {
    for (u32 lane = 0; !kWrites && lane < kLanes; ++lane) {
      const ByteSet& read = static_cast<GlobalPage&>(*pages_[lane]).read;
      __builtin_prefetch(&read.size);
      __builtin_prefetch(&read.words[offset[lane] / ByteSet::kWordBits % read.words.size()]);
    }
    for_lanes(lanes,
              [&](u32 lane) { add_lane(static_cast<GlobalPage&>(*pages_[lane]), offset[lane]); });
    sums.distinct += distinct;
    return;
  }
  Mask joined = 0;  // the lanes whose bytes are those of the lane before, or follow them
  bool has_joined = false;
  for_pages(lanes, [&](Page& each, Mask on_it) {
    auto& own = static_cast<GlobalPage&>(each);
    if ((!kReads || own.read.size >= own.size) && (!kWrites || own.written.size >= own.size))
      return;
    if (!std::exchange(has_joined, true)) {
      joined = lanes << 1 & lanes & ~page_starts_ & lanes_of([&](u32 n) {
                 const Words here = eight_at(offset.data(), n);
                 Words before = permuted(here, Words{0, 0, 1, 2, 3, 4, 5, 6});
                 before[0] = offset[(n * kVectorLanes - 1) % kLanes];
                 return here - before <= width;
               });
    }
    if ((on_it & joined) == 0) {
      return for_lanes(on_it, [&](u32 lane) { add_lane(own, offset[lane]); });
    }
    for_lanes(on_it & ~joined, [&](u32 first) {
      const u32 last = first + lowest(~(joined >> first >> 1));
      const u32 length = std::min(offset[last] + width, own.size) - offset[first];
      if (length <= width) return add_lane(own, offset[first]);
      if (kReads) distinct += own.read.add(offset[first], length);
      if (kWrites) distinct += own.written.add(offset[first], length);
    });
  });
  sums.distinct += distinct;
}

void Transfer::note_reads() {
  if (run_.settings.is_for_counts == 0 && global != 0) note_footprint<true, false>(global);
}

void Transfer::note_writes() {
  is_atomic ? note_footprint<true, true>(global) : note_footprint<false, true>(global);
}

}  // namespace ptxscope
