// `cp.async`. Its destination is undefined until its thread waits, and is then written by that
// thread.
#pragma once

#include "instructions/clusters.h"

namespace ptxscope {

// For a read of undefined bits in the block's own shared memory. If a copy is on its way there,
// the read becomes the run's `early_read`.
void suspect_early_read(const Issuer& by, u64 address, u32 bytes);

class Transfer;
// No store may touch the source or destination of a `cp.async` of its block's before the wait.
void check_store_against_copies(Run& run, Warp& warp, const Op& op, const Transfer& store,
                                u32 bytes);

}  // namespace ptxscope
