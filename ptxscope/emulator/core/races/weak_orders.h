// The emulator makes each thread's strong accesses in their order, and a GPU need not. A run that
// refuses that idiom notes each access whose result a GPU's order could change.
#pragma once

#include "instructions/clusters.h"

namespace ptxscope {

void note_strong_read(const Issuer& by, u64 address);  // before it acquires
void note_strong_write(const Issuer& by, u64 address);
void note_sequential_fence(const Issuer& by);

}  // namespace ptxscope
