// Seeded schedules, after PCT (Burckhardt et al., ASPLOS 2010). Blocks, warps and lanes go in a
// random order, and at a few chosen accesses some lanes are held up until nothing else can go on.
#pragma once

#include <vector>

#include "execution/blocks.h"

namespace ptxscope {

class Delays {
 public:
  // `sites` is null, or says by site whether a warp may be held up before that access.
  Delays(u64 seed, const u8* sites, size_t length);

  u32 below(u64 bound);  // a random number, which only the seed decides
  // Until the first is held up, blocks and warps go in order: up for an even seed, down for an odd
  // one. So two seeds hold up each of two parties.
  [[nodiscard]] bool is_opening() const { return !arrivals_.empty() && held.empty(); }
  // Before an access: whether the lanes that make it are now held up.
  bool holds_up(Warp& warp, const Op& op, Mask lanes);
  // After a round of the cluster's: whether any of its warps was held up in it. A quiet round is
  // one in which the cluster only waited, with memory as it was after its last.
  static bool count_down(Cluster& cluster, bool is_quiet);

  std::vector<std::pair<u32, u32>> held;  // each site where it held one up, and the first thread

 private:
  u64 state_;
  std::vector<u64> arrivals_;  // by site, counted from 1; 0 where no warp is held up
};

}  // namespace ptxscope
