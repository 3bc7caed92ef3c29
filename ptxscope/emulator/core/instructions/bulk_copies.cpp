// Bulk copies and their groups, and asynchronous stores to another block.
#include "instructions/bulk_copies.h"

namespace ptxscope {
namespace {

ElementType type_of(const Op& op) { return ElementType(op.mode & kTypeBits); }

u64 bulk_size(const Issuer& by, size_t source) {
  const u64 bytes = by.source(source);
  if (bytes % kBulkAlignment == 0) return bytes;
  throw by.fault(
      FaultCode::misaligned, 0,
      "misaligned: the `{opcode}` of {thread} copies " + std::to_string(bytes) + " bytes",
      "copy a multiple of 16");
}

u64 bulk_address(const Issuer& by, size_t source) {
  const u64 address = by.source(source);
  if (address % kBulkAlignment == 0) return address;
  throw by.fault(FaultCode::misaligned, address,
                 "misaligned: the `{opcode}` of {thread} is given {byte}", "align it to 16 bytes");
}

// After a delivery's own sources come the address in `op.space` that it reads, and the size.
void bulk_load(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.for_lanes_in_turn(lanes, [&](u32 lane) {
    const Issuer by{run, warp, lane, op};
    const u64 bytes = bulk_size(by, 4);
    deliver(by, {bytes, kBulkAlignment, bytes, combining_of(op, type_of(op))},
            [&](Agent& agent, u32 /*offset*/) {
              Cargo cargo(bytes);
              if (op.space == Space::global) {
                agent.read_global(bulk_address(by, 3), cargo, 0, bytes);
              } else {
                const SharedPlace from = locate_shared(by, by.source(3), bytes, kBulkAlignment);
                agent.read(from.block->shared, from.offset, cargo, 0, bytes);
              }
              return cargo;
            });
  });
}

// The sources are the global address, the shared one and the size.
void bulk_store(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.for_lanes_in_turn(lanes, [&](u32 lane) {
    const Issuer by{run, warp, lane, op};
    const u64 bytes = bulk_size(by, 2);
    const SharedPlace from = locate_shared(by, by.source(1), bytes, kBulkAlignment);
    BulkGroups& groups = bulk_groups_of(by);
    Cargo cargo(bytes);
    reader_of_store(by).read(from.block->shared, from.offset, cargo, 0, bytes);
    Agent(run, warp, lane, op, groups.written.ticket(run))
        .write_global(bulk_address(by, 0), cargo, 0, bytes, combining_of(op, type_of(op)));
  });
}

// After a delivery's own sources come the values.
void async_store(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const u32 bytes = (op.sources.size() - 3) * op.size;
  run.for_lanes_in_turn(lanes, [&](u32 lane) {
    deliver({run, warp, lane, op},
            {bytes, bytes, bytes, combining_of(op, type_of(op)), Proxy::generic},
            [&](Agent& /*agent*/, u32 /*offset*/) {
              Cargo cargo(bytes);
              for (size_t n = 0; n * op.size < bytes; ++n) {
                const u64 value = warp.registers.get(op.sources[n + 3], lane);
                const u64 undefined = warp.registers.undefined(op.sources[n + 3], lane);
                std::memcpy(&cargo.data[n * op.size], &value, op.size);
                std::memcpy(&cargo.undefined[n * op.size], &undefined, op.size);
              }
              return cargo;
            });
  });
}

void commit_bulk(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    BulkGroups& groups = bulk_groups_of({run, warp, lane, op});
    groups.read.commit();
    groups.written.commit();
    if (Clock fetched = groups.maps.done(0); !fetched.empty()) {
      groups.committed_maps.push_back(std::move(fetched));
    }
  });
}

// The immediate is how many groups may stay in flight. With a mode, it waits only for their reads.
void wait_for_bulk(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    BulkGroups& groups = bulk_groups_of({run, warp, lane, op});
    Clock done = groups.read.done(op.immediate);
    if (op.mode == 0) done.join(groups.written.done(op.immediate));
    const std::vector<Clock>& maps = groups.committed_maps;
    if (maps.size() > u64(op.immediate)) done.join(maps[maps.size() - 1 - op.immediate]);
    warp.order.learn(bit(lane), done);
  });
}

}  // namespace

Combining combining_of(const Op& op, ElementType type) {
  constexpr std::array<const char*, 13> kSuffixes{"",      "",     "",        ".s32",     "",
                                                  ".s64",  ".f16", ".f32",    ".f32.ftz", ".f64",
                                                  ".bf16", ".f32", ".f32.ftz"};
  if (op.table.empty()) return {};
  const std::string name(op.table.begin(), op.table.end());
  Update update =
      u32(type) < kSuffixes.size() ? update_named(name + kSuffixes[u32(type)]) : nullptr;
  const bool needs_no_type =
      type <= ElementType::s64 || name == "and" || name == "or" || name == "xor";
  if (update == nullptr && needs_no_type) update = update_named(name);
  const u32 size = kElementBits[u32(type)] / 8;
  if (update == nullptr || size == 0) {
    throw Unknown{"the emulator does not know a bulk `" + name + "` of this type"};
  }
  return {update, size};
}

BulkGroups& bulk_groups_of(const Issuer& by) {
  return by.warp.extras.get<PerLane<BulkGroups>>()[by.lane];
}

Agent reader_of_store(const Issuer& by) {
  BulkGroups& groups = bulk_groups_of(by);
  groups.last_store = groups.read.ticket(by.run);
  groups.last_store_site = by.op.site;
  return {by.run, by.warp, by.lane, by.op, groups.last_store};
}

void require_stores_awaited(Run& run, Block& block) {
  if (!run.refuses(Idiom::unawaited_stores)) return;
  for (const auto& warp : block.warps) {
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const BulkGroups& groups = warp->extras.get<PerLane<BulkGroups>>()[lane];
      if (groups.last_store.channel == 0 || warp->order.knows(lane, groups.last_store)) continue;
      run.note({.code = FaultCode::async_race,
                .site = groups.last_store_site,
                .thread = warp->order.thread(lane),
                .text = "the `{opcode}` of {thread} may still be reading when its block ends"});
    }
  }
}

void deliver(const Issuer& by, const Delivery& delivery,
             const std::function<Cargo(Agent&, u32)>& fetch) {
  const u64 address = by.source(0);
  const u64 mbarrier = by.source(1);
  const SharedPlace first = locate_shared(by, address, delivery.bytes, delivery.alignment);
  const bool multicasts = (by.op.mode & kMulticasts) != 0;
  const u32 signalled = rank_in(mbarrier);
  const u32 in_pair = (by.op.mode & kSignalsPair) != 0 ? 1 : 0;
  if (!multicasts && ((signalled ^ first.block->rank) & ~in_pair) != 0) {
    throw by.fault(FaultCode::bad_barrier, address,
                   "the `{opcode}` of {thread} writes one block and signals another",
                   "give it the mbarrier of the block that it writes");
  }
  std::optional<Cargo> cargo;
  auto deliver_to = [&](u32 rank) {
    const SharedPlace to =
        locate_shared(by, in_block(address, rank), delivery.bytes, delivery.alignment);
    const u64 signal = in_block(mbarrier, (rank & ~in_pair) | (signalled & in_pair));
    Agent agent(by.run, by.warp, by.lane, by.op, start_transaction(by, signal, delivery.map));
    agent.proxy = delivery.proxy;
    if (!cargo) cargo = fetch(agent, to.offset);
    agent.write(to.block->shared, to.offset, *cargo, 0, delivery.bytes, delivery.how);
    complete_transaction(by, signal, delivery.counted_bytes);
  };
  // The source is free once the first copy is complete, so that is the issuer's own if it has one.
  const u32 ranks = multicasts ? u32(by.source(2)) : bit(first.block->rank);
  for_lanes(ranks & bit(by.warp.block.rank), deliver_to);
  for_lanes(ranks & ~bit(by.warp.block.rank), deliver_to);
}

std::vector<Operation> bulk_operations() {
  return {{.name = "bulk_load",
           .handler = bulk_load,
           .flow = Flow::access,
           .sources = 5,
           .is_agent = true},
          {.name = "bulk_store",
           .handler = bulk_store,
           .flow = Flow::access,
           .sources = 3,
           .is_agent = true},
          {.name = "async_store",
           .handler = async_store,
           .flow = Flow::access,
           .sources = 4,
           .is_valid = [](const Op& op) { return op.size == 4 || op.size == 8; },
           .is_agent = true},
          {.name = "commit_bulk", .handler = commit_bulk},
          {.name = "wait_for_bulk", .handler = wait_for_bulk}};
}

}  // namespace ptxscope
