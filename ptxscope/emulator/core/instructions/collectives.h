// Accesses that a whole warp makes as one, just after a `converge`.
#pragma once

#include "execution/run.h"

namespace ptxscope {

// Where threads take their accesses one by one, the first to come makes it for all.
template <Handler kHandler>
void once_for_warp(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const u32 first = run.settings.is_reversed != 0 ? kLanes - 1 : 0;
  if ((lanes & bit(first)) != 0) kHandler(run, warp, op, kAllLanes);
}

}  // namespace ptxscope
