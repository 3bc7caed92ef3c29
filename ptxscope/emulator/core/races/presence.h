// Another block's shared memory is there only while that block runs. Only a wait can tell a block
// that another has started, and only a wait can keep it until another is done with it.
#pragma once

#include "instructions/clusters.h"

namespace ptxscope {

// For an access to the shared memory of any block of the cluster.
void require_running(const Issuer& by, Block& block, u64 address);

// The block has waited for something that another block may have done as late as this time.
void note_wait(Run& run, Block& block, u32 time);

// At the end of a block.
void require_visits_awaited(Run& run, Block& block);

}  // namespace ptxscope
