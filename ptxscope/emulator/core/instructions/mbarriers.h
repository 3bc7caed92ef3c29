// What asynchronous operations need of mbarriers.
#pragma once

#include "instructions/clusters.h"

namespace ptxscope {

// An operation that counts its bytes on the mbarrier at a generic address takes a ticket first. The
// wait for it also gives the `earlier` one, if there is any.
Ticket start_transaction(const Issuer& by, u64 address, Ticket earlier);
void complete_transaction(const Issuer& by, u64 address, u32 bytes);

// Arrivals that are made once the operations that `done` holds tickets for are complete.
void arrive_after(const Issuer& by, u64 address, const Clock& done, u32 arrivals);

// A warp came to memory without this ticket. Gives a fault in its wait if that is to blame.
Fault blamed_on_wait(Warp& warp, const Fault& race, Ticket ticket);

}  // namespace ptxscope
