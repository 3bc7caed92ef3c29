#include "races/agents.h"

#include "instructions/mbarriers.h"

namespace ptxscope {
namespace {

constexpr u64 kTypicalMarksBytes = sizeof(Marks) + 2 * sizeof(Mark);

Marks* marks_of(Run& run, Page& page) {
  const size_t granules = page.size / kGranuleBytes + 1;
  if (page.marks.size() < granules) {
    if (page.buffer != nullptr) run.memory.reserve(granules * kTypicalMarksBytes);
    page.marks.resize(granules);
  }
  return page.marks.data();
}

u64 address_in(const Run& run, const Page& page, u32 offset) {
  return page.address == kSharedWindow ? run.shared_address(offset) : page.address + offset;
}

std::string verb_of(Touch touch) {
  constexpr std::array<const char*, 3> kVerbs{"reads", "writes", "updates"};
  return kVerbs[u32(touch)];
}

// `who` touched memory that an agent may still have been using.
void note_early(Run& run, Warp& warp, Fault fault, const std::string& who, Touch touch,
                const Mark& agent) {
  if (run.has_noted(FaultCode::async_race)) return;
  fault.other_site = agent.site;
  fault.other_thread = agent.thread;
  fault.text = "race on {label}: " + who + " " + verb_of(touch) +
               " an element before the wait for the `{other_opcode}` that " + verb_of(agent.touch) +
               " it";
  fault.remedy = "{other_remedy}";
  run.note(blamed_on_wait(warp, fault, agent.ticket()));
}

// Whether the last to touch this global memory were agents that wrote these very bytes.
bool repeats_write(const Page& page, u32 offset, const u8* data, u32 bytes) {
  if (page.buffer == nullptr || page.marks.empty() ||
      !std::equal(data, data + bytes, page.data + offset)) {
    return false;
  }
  bool repeats = true;
  for_granules(offset, bytes, [&](u32 granule, u16 in_it) {
    const auto marks = page.marks[granule].facing(Touch::write);
    repeats = repeats && marks.size() == 1 && marks[0].is_agent() &&
              marks[0].touch == Touch::write && marks[0].bytes == in_it;
  });
  return repeats;
}

// An agent's write stands between the threads' earlier accesses and their later ones. The marks
// check each against it, so they need no order of their own.
void forget_histories(Page& page, u32 offset, u32 bytes) {
  if (page.histories.empty()) return;
  const u32 first = offset + -offset % kWordBytes;
  for (u32 word = first; word + kWordBytes <= offset + bytes; word += kWordBytes) {
    const auto found = page.histories.find(word);
    if (found != page.histories.end()) found->second = {};
  }
}

void combine(u8* data, u8* undefined, const u8* given, const u8* given_undefined, Combining how) {
  u64 old = 0;
  u64 operand = 0;
  std::memcpy(&old, data, how.size);
  std::memcpy(&operand, given, how.size);
  const u64 result = how.update(old, operand, 0);
  std::memcpy(data, &result, how.size);
  if (undefined == nullptr) return;
  u8 any = 0;
  for (u32 n = 0; n < how.size; ++n) any |= undefined[n] | given_undefined[n];
  std::memset(undefined, any != 0 ? 0xff : 0, how.size);
}

}  // namespace

void mark_threads(Run& run, Warp& warp, Page& page, Mark mark, Mask lanes,
                  const PerLane<u32>& offset, u32 bytes) {
  Marks* all = marks_of(run, page);
  Ticket known;  // to all these lanes
  u32 open = 0;  // the granule that `mark` is being gathered for
  auto close = [&] {
    for (const Mark& earlier : all[open].facing(mark.touch)) {
      if (!earlier.is_agent() || !earlier.conflicts_with(mark) || known.covers(earlier.ticket())) {
        continue;
      }
      const Mask unaware = warp.order.lacking(lanes, earlier.ticket());
      if (unaware == 0) known = earlier.ticket();
      Mask early = 0;
      for_lanes(unaware & mark.lanes, [&](u32 lane) {
        for_granules(offset[lane], bytes, [&](u32 granule, u16 in_it) {
          if (granule == open && (in_it & earlier.bytes) != 0) early |= bit(lane);
        });
      });
      if (early == 0) continue;
      const Fault fault{FaultCode::async_race, mark.site, warp.order.thread(lowest(early)),
                        address_in(run, page, open * kGranuleBytes)};
      note_early(run, warp, fault, "{thread}", mark.touch, earlier);
    }
    if (all[open].leave(mark)) run.memory.reserve(sizeof(Mark));
    mark.lanes = mark.bytes = 0;
  };
  for_lanes(lanes, [&](u32 lane) {
    for_granules(offset[lane], bytes, [&](u32 granule, u16 in_it) {
      if (mark.lanes != 0 && granule != open) close();
      open = granule;
      mark.lanes |= bit(lane);
      mark.bytes |= in_it;
    });
  });
  if (mark.lanes != 0) close();
}

void Agent::check_after_agent(Page& page, u32 offset, const Mark& earlier, Touch touch) {
  if (known_.covers(earlier.ticket())) return;
  if (warp_.order.knows(lane_, earlier.ticket())) {
    known_ = earlier.ticket();
    return;
  }
  const Fault fault{FaultCode::async_race, op_.site, thread(), address_in(run_, page, offset)};
  note_early(run_, warp_, fault, "the `{opcode}` of {thread}", touch, earlier);
}

void Agent::check_after_threads(Page& page, u32 offset, const Mark& earlier, Touch touch) {
  Cleared& cleared = cleared_[earlier.thread / kLanes % cleared_.size()];
  if (cleared.thread != earlier.thread || cleared.time != earlier.time) {
    cleared = {earlier.thread, earlier.time};
  }
  if ((earlier.lanes & ~cleared.ordered) != 0) {
    cleared.ordered = warp_.order.known_lanes(lane_, earlier.thread, earlier.time);
  }
  const Mask unordered = earlier.lanes & ~cleared.ordered;
  if (unordered != 0) {
    const bool is_issued_read = earlier.touch == Touch::read &&
                                warp_.order.knows_issued(lane_, earlier.thread, earlier.time);
    if (!is_issued_read) note_race(page, offset, earlier, touch, lowest(unordered), Lack::order);
    return;
  }
  if (!earlier.needs_fence || proxy == Proxy::generic) return;
  if ((earlier.lanes & ~cleared.fenced) != 0) {
    cleared.fenced |= fenced_lanes(run_, warp_, lane_, earlier, proxy, page.address + offset);
  }
  const Mask unfenced = earlier.lanes & ~cleared.fenced;
  if (unfenced != 0) note_race(page, offset, earlier, touch, lowest(unfenced), Lack::fence);
}

// The fault lies at the thread's access, which is as likely the later one on a GPU.
void Agent::note_race(const Page& page, u32 offset, const Mark& earlier, Touch touch, u32 lane,
                      Lack lack) {
  if (run_.has_noted(FaultCode::async_race)) return;
  Fault fault{FaultCode::async_race, earlier.site, earlier.thread + lane,
              address_in(run_, page, offset)};
  fault.other_site = op_.site;
  fault.other_thread = thread();
  const std::string first = "{thread} " + verb_of(earlier.touch) + " an element";
  const std::string second = "the `{other_opcode}` of {other} that " + verb_of(touch) + " it";
  if (lack == Lack::fence) {
    fault.text = "missing proxy fence on {label}: " + first + ", with no fence before " + second;
    fault.remedy = proxy == Proxy::tensor_map
                       ? "put `fence.proxy.tensormap::generic` between them, to release and "
                         "then to acquire"
                       : "put `fence.proxy.async` after the write, ahead of the barrier";
    return run_.note(fault);
  }
  fault.text = "race on {label}: " + first + ", in no order with " + second;
  fault.remedy =
      "put a barrier between them if the thread is meant to go first, or else {other_remedy}";
  Warp* other = warp_.block.cluster.warp_of(earlier.thread);
  run_.note(other != nullptr ? blamed_on_wait(*other, fault, ticket_) : fault);
}

void Agent::access(Page& page, u32 offset, u32 bytes, Touch touch) {
  Marks* all = marks_of(run_, page);
  Mark mark{thread(), 0, ticket_.number, ticket_.channel, op_.site, 0, touch};
  for_granules(offset, bytes, [&](u32 granule, u16 in_it) {
    mark.bytes = in_it;
    for (const Mark& earlier : all[granule].facing(touch)) {
      if (!earlier.conflicts_with(mark)) continue;
      if (earlier.is_agent()) {
        check_after_agent(page, granule * kGranuleBytes, earlier, touch);
      } else {
        check_after_threads(page, granule * kGranuleBytes, earlier, touch);
      }
    }
    if (ticket_.channel != 0 && all[granule].leave(mark)) run_.memory.reserve(sizeof(Mark));
  });
  run_.steps += bytes / kGranuleBytes;
}

void Agent::read(Page& page, u32 offset, Cargo& cargo, u32 start, u32 bytes) {
  if (page.buffer == nullptr || page.buffer->is_marked) access(page, offset, bytes, Touch::read);
  std::copy_n(page.data + offset, bytes, cargo.data.data() + start);
  if (page.undefined != nullptr) {
    std::copy_n(page.undefined + offset, bytes, cargo.undefined.data() + start);
  }
  if (run_.observer != nullptr && page.buffer == nullptr)
    run_.observer->on_shared_bulk(op_.site, bytes);
}

void Agent::write(Page& page, u32 offset, const Cargo& cargo, u32 start, u32 bytes, Combining how) {
  const u8* data = cargo.data.data() + start;
  const u8* undefined = cargo.undefined.data() + start;
  if (how.update != nullptr || !repeats_write(page, offset, data, bytes)) {
    access(page, offset, bytes, how.update != nullptr ? Touch::update : Touch::write);
  }
  if (page.buffer != nullptr) page.buffer->widest_store = kGranuleBytes;
  auto is_set = [](u8 bits) { return bits != 0; };
  const u8* last = undefined + bytes;
  for (const u8* first = std::find_if(undefined, last, is_set); first != last;) {
    const u8* end = std::find_if_not(first, last, is_set);
    run_.memory.record_undefined(
        page, {offset + u32(first - undefined), u32(end - first), thread(), op_.site});
    first = std::find_if(end, last, is_set);
  }
  ++run_.changes;
  if (run_.observer != nullptr && page.buffer == nullptr)
    run_.observer->on_shared_bulk(op_.site, bytes);
  if (how.update == nullptr) {
    forget_histories(page, offset, bytes);
    std::copy_n(data, bytes, page.data + offset);
    if (page.undefined != nullptr) std::copy_n(undefined, bytes, page.undefined + offset);
    return;
  }
  run_.is_synchronising = true;
  for (u32 at = 0; at + how.size <= bytes; at += how.size) {
    combine(page.data + offset + at,
            page.undefined != nullptr ? page.undefined + offset + at : nullptr, data + at,
            undefined + at, how);
  }
}

// Calls `visit(page, offset, bytes, bytes before)` for each page, unless the range is a bad one.
template <class Visit>
bool Agent::for_global_pages(u64 address, u32 bytes, Touch touch, Visit visit) {
  Buffer* buffer = run_.memory.buffer_at(address);
  const Allocation* whole = buffer == nullptr ? nullptr : buffer->allocation.get();
  const u64 start = whole == nullptr ? 0 : address - whole->address;
  if (whole == nullptr || start < whole->lead || bytes > whole->size - start) {
    run_.note({.code = FaultCode::out_of_bounds,
               .site = op_.site,
               .thread = thread(),
               .address = address,
               .text = "out of bounds: the `{opcode}` of {thread} " + verb_of(touch) + " {place}"});
    return false;
  }
  const bool writes = touch != Touch::read;
  if (writes && whole->is(kReadOnly)) {
    run_.note({FaultCode::read_only, op_.site, thread(), address});
    return false;
  }
  if (writes && !whole->is_viewed(address, bytes)) {
    run_.note({FaultCode::outside_views, op_.site, thread(), address});
  }
  const bool is_counted = proxy != Proxy::tensor_map;
  Tally& tally = run_.tallies[op_.site];
  for (u32 done = 0; done < bytes;) {
    auto& page = static_cast<GlobalPage&>(run_.memory.page_at(*buffer, start + done));
    const u32 offset = (start + done) % kPageBytes;
    const u32 length = std::min(kPageBytes - offset, bytes - done);
    if (writes && !page.is_private) run_.memory.make_writable(page);
    run_.memory.admit_agents(*buffer);
    const u32 distinct = (touch != Touch::write ? page.read.add(offset, length) : 0) +
                         (writes ? page.written.add(offset, length) : 0);
    tally.distinct += is_counted ? distinct : 0;
    visit(page, offset, length, done);
    done += length;
  }
  if (!is_counted) return true;
  tally.requested += u64{bytes} * (touch == Touch::update ? 2 : 1);
  constexpr std::array kDirections{Direction::load, Direction::store, Direction::atomic};
  if (run_.observer != nullptr)
    run_.observer->on_global_bulk(op_.site, kDirections[u32(touch)], address, bytes);
  return true;
}

void Agent::read_global(u64 address, Cargo& cargo, u32 start, u32 bytes) {
  auto take = [&](Page& page, u32 offset, u32 length, u32 done) {
    read(page, offset, cargo, start + done, length);
  };
  if (bytes != 0 && !for_global_pages(address, bytes, Touch::read, take)) {
    std::fill_n(cargo.undefined.data() + start, bytes, run_.unwritten_bits);
  }
}

void Agent::write_global(u64 address, const Cargo& cargo, u32 start, u32 bytes, Combining how) {
  if (bytes == 0) return;
  for_global_pages(address, bytes, how.update != nullptr ? Touch::update : Touch::write,
                   [&](Page& page, u32 offset, u32 length, u32 done) {
                     write(page, offset, cargo, start + done, length, how);
                   });
}

}  // namespace ptxscope
