// What bulk copies and tensor copies share.
#pragma once

#include <functional>

#include "instructions/mbarriers.h"
#include "races/agents.h"

namespace ptxscope {

constexpr u32 kBulkAlignment = 16;

constexpr std::array<u32, 16> kElementBits{8,  16, 32, 32, 64, 64, 16, 32,
                                           32, 64, 16, 32, 32, 4,  4,  6};

// For an operation whose table spells its reduction, if any. Throws Unknown if the ISA has no such.
Combining combining_of(const Op& op, ElementType type);

// A thread's bulk groups. Their sources are free sooner than their destinations are written.
struct BulkGroups {
  Queue read, written;
  // Its copies fetch their tensor maps in order, each in a group of its own.
  Queue maps;
  std::vector<Clock> committed_maps;  // for each bulk group, once it has fetched any
  Ticket last_store;                  // for its reads
  u32 last_store_site = 0;
};
BulkGroups& bulk_groups_of(const Issuer& by);
Agent reader_of_store(const Issuer& by);

// A copy to shared memory. Its first sources are its address, its mbarrier, and the ranks of the
// blocks that it is multicast to.
struct Delivery {
  u64 bytes;
  u32 alignment;
  u64 counted_bytes;  // on the mbarrier
  Combining how{};
  Proxy proxy = Proxy::async;
  Ticket map{};  // for the fetch of its tensor map
};
// Calls `fetch` once, with the agent that reads the source and the offset that the cargo goes to.
void deliver(const Issuer& by, const Delivery& delivery,
             const std::function<Cargo(Agent&, u32)>& fetch);

}  // namespace ptxscope
