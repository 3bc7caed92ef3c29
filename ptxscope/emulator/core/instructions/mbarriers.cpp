// Barriers in shared memory that count arrivals and bytes. Their scopes count only if that idiom is
// refused, since CUTLASS arrives on another block's at the scope of its own.
#include "instructions/mbarriers.h"

#include <utility>

#include "instructions/mbarrier_state.h"

namespace ptxscope {
namespace {

constexpr u32 kMbarrierBytes = 8;
constexpr u64 kMostCount = (1U << 20) - 1;
// Shared memory holds this in its place, so that one which is overwritten shows.
constexpr u64 kMbarrierStamp = 0x7fb1'7fb2'7fb3'7fb4;

Fault with_other(Fault fault, u32 site) {
  fault.other_site = site;
  return fault;
}

u32 count_of(const Issuer& by, size_t source, u64 least) {
  const u64 given = by.source(source);
  if (given >= least && given <= kMostCount) return given;
  throw by.fault(FaultCode::bad_barrier, 0,
                 "{thread} gives an mbarrier a count of " + std::to_string(given),
                 "keep it from " + std::to_string(least) + " to 1,048,575");
}

void advance_if_complete(Run& run, Mbarrier& barrier) {
  ++run.changes;
  if (barrier.pending != 0 || barrier.bytes != barrier.expected_bytes) return;
  ++barrier.phase;
  barrier.pending = barrier.expected;
  barrier.bytes = barrier.expected_bytes = 0;
  barrier.expect_site = barrier.copy_site = kNoSite;
  barrier.is_observed = false;
  barrier.had_agents = std::exchange(barrier.has_agents, false);
  barrier.past_released = barrier.released;
  barrier.past_released_afar = barrier.released_afar;
  barrier.past_finished = barrier.finished;
  if (barrier.is_visited) barrier.completed_at = run.tick() - 1;
}

void count_arrivals(const Issuer& by, Mbarrier& barrier, u64 address, u32 arrivals) {
  if (arrivals > barrier.pending) {
    if (barrier.pending == 0 && barrier.bytes != barrier.expected_bytes) {
      throw wrong_bytes(by, barrier, address, FaultCode::bad_barrier);
    }
    throw by.fault(FaultCode::bad_barrier, address,
                   "{thread} arrives at the mbarrier at {byte} more often than it expects",
                   "initialise it with the number of arrivals in a phase");
  }
  barrier.pending -= arrivals;
  barrier.last_arriver = by.warp.order.thread(by.lane);
  advance_if_complete(by.run, barrier);
}

// The sources are the address and the count.
void init_mbarrier(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    const Issuer by{run, warp, lane, op};
    const SharedPlace place = locate_shared(by, by.source(0), kMbarrierBytes, kMbarrierBytes);
    require_own_mbarrier(by, place.address);
    const u32 arrivals = count_of(by, 1, 1);
    place.block->extras.get<Mbarriers>().by_offset[place.offset] = {
        .channel = run.open_channel(),
        .init_site = op.site,
        .init_thread = warp.order.thread(lane),
        .init_time = run.now,
        .expected = arrivals,
        .pending = arrivals};
    store(place.block->shared.data + place.offset, kMbarrierStamp);
    store(place.block->shared.undefined + place.offset, u64{0});
    ++run.changes;
  });
}

void invalidate_mbarrier(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    const Issuer by{run, warp, lane, op};
    const SharedPlace place = locate_shared(by, by.source(0), kMbarrierBytes, kMbarrierBytes);
    require_own_mbarrier(by, place.address);
    run.changes += place.block->extras.get<Mbarriers>().by_offset.erase(place.offset);
  });
}

// The sources are the address, the arrivals, and the bytes that it expects and that it completes.
// The result has the phase in its upper half, and the pending arrivals in its lower.
void update_mbarrier(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_mbarriers(run, warp, op, lanes, [&](Mbarrier& barrier, u64 address, Mask alike) {
    const bool is_afar = rank_in(address) != warp.block.rank && run.refuses(Idiom::mbarrier_scope);
    const bool is_release = releases(op.order) && !(is_afar && op.scope == Scope::cta);
    (is_afar ? barrier.released_afar : barrier.released)
        .join(is_release ? warp.order.published(alike, run.tick()) : warp.order.fenced(alike));
    run.for_lanes_in_turn(alike, [&](u32 lane) {
      const Issuer by{run, warp, lane, op};
      const u32 arrivals = count_of(by, 1, 0);
      const u32 expected_bytes = count_of(by, 2, 0);
      const u64 state = u64{barrier.phase} << 32 | barrier.pending;
      barrier.expect_site = expected_bytes != 0 ? op.site : barrier.expect_site;
      barrier.expected_bytes += expected_bytes;
      barrier.bytes += count_of(by, 3, 0);
      if ((op.mode & kDrops) != 0) barrier.expected -= std::min(arrivals, barrier.expected);
      count_arrivals(by, barrier, address, arrivals);
      if ((op.mode & kMustNotComplete) != 0 && barrier.phase != state >> 32) {
        throw by.fault(FaultCode::bad_barrier, address,
                       "{thread} completes the mbarrier at {byte} with `.noComplete`");
      }
      if (!op.results.empty()) warp.registers.set(op.results[0], lane, state);
    });
  });
}

}  // namespace

Mbarrier& mbarrier_at(const Issuer& by, u64 address) {
  const SharedPlace place = locate_shared(by, address, kMbarrierBytes, kMbarrierBytes);
  auto& all = place.block->extras.get<Mbarriers>().by_offset;
  const auto found = all.find(place.offset);
  if (found == all.end()) {
    throw by.fault(FaultCode::bad_barrier, address,
                   "{thread} uses an mbarrier at {byte} that is not initialised",
                   "initialise it, and put a barrier before its first use");
  }
  Mbarrier& barrier = found->second;
  if (load<u64>(place.block->shared.data + place.offset) != kMbarrierStamp) {
    throw by.fault(FaultCode::bad_barrier, address,
                   "{thread} uses an mbarrier at {byte} that has been overwritten",
                   "keep other data off its 8 bytes");
  }
  barrier.is_visited = barrier.is_visited || place.block != &by.warp.block;
  if (!by.warp.order.knows(by.lane, barrier.init_thread, Group::thread, barrier.init_time) &&
      !by.run.refuses(Idiom::restricted_fences)) {
    by.run.note(with_other(
        by.fault(FaultCode::async_race, address,
                 "race on {label}: {thread} uses an mbarrier in no order with its initialisation",
                 place.block == &by.warp.block ? "put a barrier between them"
                                               : "synchronise the cluster between them"),
        barrier.init_site));
  }
  return barrier;
}

void require_own_mbarrier(const Issuer& by, u64 address) {
  if (rank_in(address) == by.warp.block.rank) return;
  throw by.fault(FaultCode::bad_barrier, address,
                 "{thread} uses another block's mbarrier, at {byte}",
                 "only arrivals and counts of bytes may go to another block");
}

Fault wrong_bytes(const Issuer& by, const Mbarrier& barrier, u64 address, FaultCode code) {
  Fault fault =
      by.fault(code, address,
               "wrong byte count: phase " + std::to_string(barrier.phase) +
                   " of the mbarrier at {byte} expects " + std::to_string(barrier.expected_bytes) +
                   " bytes, and gets " + std::to_string(barrier.bytes),
               "expect the bytes of all its copies, and no more");
  fault.site = barrier.expect_site != kNoSite ? barrier.expect_site : fault.site;
  if (barrier.copy_site != kNoSite) fault.text += ", last from the `{other_opcode}`";
  return with_other(fault, barrier.copy_site);
}

Ticket start_transaction(const Issuer& by, u64 address, Ticket earlier) {
  Mbarrier& barrier = mbarrier_at(by, address);
  by.run.is_synchronising = true;
  if (!barrier.is_observed && barrier.expected_bytes == 0 &&
      barrier.last_arriver == by.warp.order.thread(by.lane)) {
    by.run.note(by.fault(FaultCode::async_race, address,
                         "wrong byte count: the mbarrier at {byte} completes phase " +
                             std::to_string(barrier.phase - 1) +
                             " without the `{opcode}` of {thread}",
                         "expect the bytes of all its copies before the last arrival"));
  }
  const Ticket ticket{barrier.channel, barrier.phase + 1};
  barrier.finished.join(clock_of(ticket));
  if (earlier.channel != 0) barrier.finished.join(clock_of(earlier));
  barrier.has_agents = true;
  barrier.unawaited_site = by.op.site;
  barrier.unawaited_thread = by.warp.order.thread(by.lane);
  barrier.unawaited_phase = barrier.phase;
  // `st.async` releases what its thread knows. The ISA says that a bulk copy does not.
  if (releases(by.op.order)) {
    barrier.released.join(by.warp.order.published(bit(by.lane), by.run.tick()));
  }
  return ticket;
}

void require_copies_awaited(Run& run, Block& block) {
  for (const auto& [offset, barrier] : block.extras.get<Mbarriers>().by_offset) {
    if (barrier.unawaited_site == kNoSite) continue;
    run.note({.code = FaultCode::async_race,
              .site = barrier.unawaited_site,
              .thread = barrier.unawaited_thread,
              .address = run.shared_address(offset),
              .text = "race: the `{opcode}` of {thread} may still be writing shared memory when "
                      "that memory's block ends",
              .remedy = "wait on the mbarrier at {byte} first"});
  }
}

void complete_transaction(const Issuer& by, u64 address, u32 bytes) {
  Mbarrier& barrier = mbarrier_at(by, address);
  barrier.bytes += bytes;
  barrier.copy_site = by.op.site;
  advance_if_complete(by.run, barrier);
}

void arrive_after(const Issuer& by, u64 address, const Clock& done, u32 arrivals) {
  Mbarrier& barrier = mbarrier_at(by, address);
  by.run.is_synchronising = true;
  barrier.finished.join(done);
  barrier.has_agents = true;
  count_arrivals(by, barrier, address, arrivals);
}

std::vector<Operation> mbarrier_operations() {
  return {
      {.name = "mbarrier_init", .handler = init_mbarrier, .flow = Flow::access, .sources = 2},
      {.name = "mbarrier_inval",
       .handler = invalidate_mbarrier,
       .flow = Flow::access,
       .sources = 1},
      {.name = "mbarrier_update", .handler = update_mbarrier, .flow = Flow::access, .sources = 4},
      {.name = "mbarrier_test",
       .handler = test_mbarrier,
       .flow = Flow::wait,
       .results = 1,
       .sources = 2}};
}

}  // namespace ptxscope
