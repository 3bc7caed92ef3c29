#include "instructions/async_copies.h"

#include "instructions/mbarriers.h"
#include "memory/moves.h"
#include "races/agents.h"

namespace ptxscope {
namespace {

// Of the offsets in shared memory. It has no branches, so that the compiler makes it vector code.
template <class Address>
Span shared_span(const PerLane<Address>& address, Mask lanes, u32 bytes) {
  u32 first = ~0U;
  u32 end = 0;
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const u32 is_in = -u32((lanes & kLaneBits[lane]) != 0);
    const u32 offset = address[lane] & kSharedOffsets;
    first = std::min(first, offset | ~is_in);
    end = std::max(end, (offset + bytes) & is_in);
  }
  return {first, end};
}

// With a ticket, even the thread itself must hold that to touch what it writes.
void write_shared(Run& run, Warp& warp, const AsyncCopy& copy, Mask lanes, bool has_arrived,
                  Ticket ticket = {}) {
  Transfer transfer(run, warp, *copy.op, copy.op->size);
  transfer.needs_proxy_fence = false;
  transfer.locate(copy.address, Space::shared, lanes, copy.op->size);
  if (!has_arrived) transfer.announce(Direction::store);
  const Mask watched = transfer.check_writes();
  const u32 size = copy.op->size;
  Payload in_flight;
  if (!has_arrived) in_flight.undefined.fill(run.unwritten_bits);
  const u8* undefined = (has_arrived ? copy.payload : in_flight).undefined.data();
  if (watched == 0) {
    with_size(size, [&]<u32 kBytes>() {
      if constexpr (kBytes <= kMostCopiedBytes) {
        run.changes += u64(
            deposit(transfer, *reinterpret_cast<const Packed<kBytes>*>(copy.payload.data.data()),
                    reinterpret_cast<const Packed<kBytes>*>(undefined), false));
      }
    });
  }
  for_lanes(watched != 0 || ticket.channel != 0 ? transfer.found : 0, [&](u32 lane) {
    if (watched != 0)
      transfer.write(lane, (watched & bit(lane)) != 0, &copy.payload.data[lane * size],
                     undefined + lane * size);
    if (ticket.channel == 0 || transfer.page(lane).marks.empty()) return;
    Mark mark{warp.order.thread(lane), 0, ticket.number, ticket.channel, copy.op->site};
    mark.touch = Touch::write;
    for_granules(transfer.offset[lane], copy.op->size, [&](u32 granule, u16 bytes) {
      mark.bytes = bytes;
      transfer.page(lane).marks[granule].leave(mark);
    });
  });
}

// The sources are the shared address, the global one and how many bytes to read; the rest are
// zeros.
void start_copy(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.memory.reserve(sizeof(AsyncCopy));
  std::list<AsyncCopy>& spare = warp.block.spare_copies;
  if (spare.empty()) spare.emplace_back();
  warp.copies.splice(warp.copies.end(), spare, spare.begin());
  AsyncCopy& copy = *new (&warp.copies.back()) AsyncCopy{};
  copy.op = &op;
  copy.lanes = lanes;
  copy.started = run.now;
  copy.group = warp.committed_groups;
  run.require_defined(warp, op, op.sources[2].slot, lanes, FaultCode::undefined_address);
  PerLane<u32> lengths;
  for (u32 lane = 0; lane < kLanes; ++lane)
    lengths[lane] = std::min<u32>(warp.registers.get(op.sources[2], lane), op.size);
  auto length = [&](u32 lane) { return lengths[lane]; };
  for_alike(lanes, length, [&](u32 bytes, Mask alike) {
    if (bytes == 0) return;
    Transfer source(run, warp, op, bytes);
    source.locate(op.sources[1], 0, Space::global, alike, op.size);
    source.announce(Direction::load);
    Mask exposed = 0;  // in a buffer that the kernel writes
    source.for_pages(source.found, [&](const Page& page, Mask on_it) {
      exposed |= page.buffer->is_screened ? on_it : 0;
    });
    for_lanes(exposed, [&](u32 lane) {
      copy.source[lane] = source.address(lane);
      copy.source_bytes[lane] = bytes;
      copy.read.add(source.address(lane), bytes);
    });
    const Mask watched = source.check_reads();
    const bool is_whole = (source.found & ~watched) == lanes && bytes == op.size;
    if (is_whole) {
      with_size(bytes, [&]<u32 kBytes>() {
        if constexpr (kBytes <= kMostCopiedBytes) {
          collect(source, *reinterpret_cast<Packed<kBytes>*>(copy.payload.data.data()),
                  *reinterpret_cast<Packed<kBytes>*>(copy.payload.undefined.data()));
        }
      });
      return;
    }
    for_lanes(source.found, [&](u32 lane) {
      source.read(lane, (watched & bit(lane)) != 0, &copy.payload.data[lane * op.size],
                  &copy.payload.undefined[lane * op.size]);
    });
    for_lanes(alike & ~source.found, [&](u32 lane) {
      std::fill_n(&copy.payload.undefined[lane * op.size], op.size, run.unwritten_bits);
    });
  });
  run.require_defined(warp, op, op.sources[0].slot, lanes, FaultCode::undefined_address);
  for (u32 lane = 0; lane < kLanes; ++lane)
    copy.address[lane] = warp.registers.get(op.sources[0], lane);
  copy.written = shared_span(copy.address, lanes, op.size);
  warp.block.has_copied = true;
  write_shared(run, warp, copy, lanes, false);
}

void commit_copies(Run& /*run*/, Warp& warp, const Op& /*op*/, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) { ++warp.committed_groups[lane]; });
}

// A copy that an mbarrier tracks reads its source as an agent, since any thread may wait for it.
void mark_sources(Run& run, Warp& warp, const AsyncCopy& copy, Mask lanes, Ticket ticket) {
  for_lanes(lanes, [&](u32 lane) {
    Buffer* buffer =
        copy.source_bytes[lane] == 0 ? nullptr : run.memory.buffer_at(copy.source[lane]);
    if (buffer == nullptr) return;
    run.memory.admit_agents(*buffer);
    const u64 start = copy.source[lane] - buffer->allocation->address;
    Agent agent(run, warp, lane, *copy.op, ticket);
    agent.proxy = Proxy::generic;
    agent.access(run.memory.page_at(*buffer, start), start % kPageBytes, copy.source_bytes[lane],
                 Touch::read);
  });
}

template <class Due>
void finish_copies(Run& run, Warp& warp, Ticket ticket, Due due_in) {
  for (auto next = warp.copies.begin(); next != warp.copies.end();) {
    const auto own = next++;
    AsyncCopy& copy = *own;
    const Mask due = copy.lanes & due_in(copy);
    if (due != 0) write_shared(run, warp, copy, due, true, ticket);
    if (ticket.channel != 0) mark_sources(run, warp, copy, due, ticket);
    copy.lanes &= ~due;
    if (copy.lanes != 0) continue;
    run.memory.release(sizeof(AsyncCopy));
    warp.block.spare_copies.splice(warp.block.spare_copies.begin(), warp.copies, own);
  }
}

// A warp's copies that mbarriers track.
struct TrackedCopies : Queue {};

// The immediate is how many of the latest groups may stay in flight.
void wait_for_copies(Run& run, Warp& warp, const Op& op, Mask lanes) {
  finish_copies(run, warp, {}, [&](const AsyncCopy& copy) {
    return lanes & lanes_where([&](u32 lane) {
             return warp.committed_groups[lane] - copy.group[lane] > u32(op.immediate);
           });
  });
  if (run.program.has_agents) warp.order.learn(lanes, warp.extras.get<TrackedCopies>().done(0));
}

// The source is an mbarrier, whose phase then waits for these lanes' copies. The immediate is how
// many arrivals that counts as.
void track_copies(Run& run, Warp& warp, const Op& op, Mask lanes) {
  Queue& queue = warp.extras.get<TrackedCopies>();
  finish_copies(run, warp, queue.ticket(run), [&](const AsyncCopy& /*copy*/) { return lanes; });
  queue.commit();
  Clock done = warp.order.published(lanes, run.tick());
  done.join(queue.done(0));
  for_lanes(lanes, [&](u32 lane) {
    const Issuer by{run, warp, lane, op};
    arrive_after(by, by.source(0), done, op.immediate);
  });
}

// The fault, if an access touches the destination or the source of a copy that is under way.
std::optional<Fault> too_early(const Issuer& by, const Warp& copier, const AsyncCopy& copy,
                               u64 address, u32 bytes, const char* verb, bool is_source) {
  const u64 start = is_source ? address : address & kSharedOffsets;
  const Mask copying = copy.lanes & lanes_where([&](u32 lane) {
                         const u64 own =
                             is_source ? copy.source[lane] : copy.address[lane] & kSharedOffsets;
                         const u32 size = is_source ? copy.source_bytes[lane] : copy.op->size;
                         return own < start + bytes && start < own + size;
                       });
  if (copying == 0) return {};
  const u32 thread = copier.order.thread(lowest(copying));
  // An access in no order with the copy's start is a race between the two threads.
  if (!by.warp.order.knows(by.lane, thread, Group::thread, copy.started)) return {};
  Fault fault =
      by.fault(FaultCode::async_race, address,
               std::string("race on {label}: {thread} ") + verb +
                   " an element before the wait for the `{other_opcode}` that " +
                   (is_source ? "reads it" : "writes it"),
               thread == by.warp.order.thread(by.lane)
                   ? "commit the copy and wait for its group first"
                   : "have the thread that copies wait for it, with a barrier after the wait");
  fault.other_site = copy.op->site;
  fault.other_thread = thread;
  return fault;
}

}  // namespace

void suspect_early_read(const Issuer& by, u64 address, u32 bytes) {
  for (const auto& warp : by.warp.block.warps) {
    for (const AsyncCopy& copy : warp->copies) {
      if (by.run.early_read) return;
      by.run.early_read = too_early(by, *warp, copy, address, bytes, "reads", false);
    }
  }
}

void check_store_against_copies(Run& run, Warp& warp, const Op& op, const Transfer& store,
                                u32 bytes) {
  auto is_copying = [](const auto& each) { return !each->copies.empty(); };
  if (std::none_of(warp.block.warps.begin(), warp.block.warps.end(), is_copying)) return;
  const Span shared = shared_span(store.offset, store.shared, bytes);
  Span global;
  for_lanes(store.global, [&](u32 lane) { global.add(store.address(lane), bytes); });
  for (const auto& copier : warp.block.warps) {
    for (const AsyncCopy& copy : copier->copies) {
      const Mask near = (copy.written.meets(shared) ? store.shared : 0) |
                        (copy.read.meets(global) ? store.global : 0);
      for_lanes(near, [&](u32 lane) {
        const bool is_source = (store.global & bit(lane)) != 0;
        if (!is_source && &store.page(lane) != &warp.block.shared) return;
        const Issuer by{run, warp, lane, op};
        const u64 address = store.address(lane);
        if (auto fault = too_early(by, *copier, copy, address, bytes, "writes", is_source)) {
          run.note(*fault);
        }
      });
    }
  }
}

std::vector<Operation> async_copy_operations() {
  return {{.name = "copy",
           .handler = start_copy,
           .flow = Flow::access,
           .sources = 3,
           .is_valid =
               [](const Op& op) { return is_access_size(op.size) && op.size <= kMostCopiedBytes; }},
          {.name = "track_copies",
           .handler = track_copies,
           .flow = Flow::access,
           .sources = 1,
           .is_agent = true},
          {.name = "commit_copies", .handler = commit_copies},
          {.name = "wait_for_copies", .handler = wait_for_copies, .flow = Flow::access}};
}

}  // namespace ptxscope
