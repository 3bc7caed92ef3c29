// Loads, stores and asynchronous copies. The first source is the address; the immediate is added.
#include "transfer.h"

namespace ptxscope {
namespace {

template <class T>
using Lane = std::conditional_t<sizeof(T) == 8, u64, u32>;

template <class T>
void gather(Registers& registers, const Op& op, const Transfer& transfer, Mask lanes) {
  for (u32 element = 0; element < op.results.size(); ++element) {
    const Register result = op.results[element];
    auto* values = registers.lanes<Lane<T>>(result.slot);
    const size_t skipped = element * sizeof(T);
    T any_undefined = 0;
    auto undefined = [&](u32 lane) -> T {
      const u8* bits = transfer.page[lane]->undefined;
      return bits == nullptr ? 0 : load<T>(bits + transfer.offset[lane] + skipped);
    };
    if (lanes == kAllLanes && transfer.shared == kAllLanes) {
      const u8* data = transfer.page[0]->data + skipped;
      const u8* bits = transfer.page[0]->undefined + skipped;
      for (u32 lane = 0; lane < kLanes; ++lane) {
        values[lane] = load<T>(data + transfer.offset[lane]);
        any_undefined |= load<T>(bits + transfer.offset[lane]);
      }
    } else {
      for_lanes(lanes, [&](u32 lane) {
        values[lane] = load<T>(transfer.page[lane]->data + transfer.offset[lane] + skipped);
        any_undefined |= undefined(lane);
      });
    }
    registers.define(result.slot, lanes);
    for_lanes(any_undefined != 0 ? lanes : 0,
              [&](u32 lane) { registers.set_undefined(result, lane, undefined(lane)); });
  }
}

// With a mode, it goes through the read-only cache.
template <class T>
void run_load(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const u32 bytes = op.results.size() * sizeof(T);
  Transfer transfer(run, warp, op, bytes);
  transfer.is_cached = op.mode != 0;
  transfer.aim(op.sources[0], op.immediate, lanes);
  transfer.locate(op.space, lanes, bytes);
  const Mask watched = transfer.check_reads(transfer.found);
  gather<T>(warp.registers, op, transfer, transfer.found & ~watched);
  for_lanes(watched | (lanes & ~transfer.found), [&](u32 lane) {
    std::array<u8, kMostAccessBytes> data{};
    std::array<u8, kMostAccessBytes> undefined{};
    undefined.fill(run.unwritten_bits);
    if ((watched & bit(lane)) != 0) transfer.read(lane, true, data.data(), undefined.data());
    for (size_t n = 0; n < op.results.size(); ++n) {
      warp.registers.set(op.results[n], lane, load<T>(&data[n * sizeof(T)]),
                         load<T>(&undefined[n * sizeof(T)]));
    }
  });
  if (op.order == Order::weak) return;
  run.is_synchronising = true;
  transfer.note_poll();
  for_lanes(transfer.found, [&](u32 lane) { transfer.acquire(lane, op.order); });
}

template <class T>
void run_store(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const size_t elements = op.sources.size() - 1;
  Registers& registers = warp.registers;
  Transfer transfer(run, warp, op, elements * sizeof(T));
  transfer.aim(op.sources[0], op.immediate, lanes);
  transfer.locate(op.space, lanes, elements * sizeof(T));
  transfer.make_writable();
  const Mask watched = transfer.check_writes(transfer.found);
  Mask careful = watched;
  for (size_t n = 0; n < elements; ++n) careful |= registers.tainted(op.sources[n + 1].slot);
  // Where lanes meet at one address, the last to go stays.
  careful = careful == 0 && run.settings.is_reversed == 0 ? 0 : transfer.found;
  for (size_t n = 0; careful == 0 && n < elements; ++n) {
    const auto* values = registers.lanes<Lane<T>>(op.sources[n + 1].slot);
    T changed = 0;
    for_lanes(transfer.found, [&](u32 lane) {
      const Page& page = *transfer.page[lane];
      const size_t at = transfer.offset[lane] + n * sizeof(T);
      changed |= load<T>(page.data + at) ^ T(values[lane]);
      store<T>(page.data + at, values[lane]);
      if (page.undefined != nullptr) store<T>(page.undefined + at, 0);
    });
    run.changes += u64(changed != 0);
  }
  run.for_lanes_in_turn(careful, [&](u32 lane) {
    std::array<u8, kMostAccessBytes> data{};
    std::array<u8, kMostAccessBytes> undefined{};
    for (size_t n = 0; n < elements; ++n) {
      store<T>(&data[n * sizeof(T)], registers.get(op.sources[n + 1], lane));
      store<T>(&undefined[n * sizeof(T)], registers.undefined(op.sources[n + 1], lane));
    }
    transfer.write(lane, (watched & bit(lane)) != 0, data.data(), undefined.data());
  });
  run.is_synchronising = run.is_synchronising || op.order != Order::weak;
  run.for_lanes_in_turn(run.program.acquires ? transfer.found : 0,
                        [&](u32 lane) { transfer.release(lane); });
}

void write_shared(Run& run, Warp& warp, const AsyncCopy& copy, Mask lanes, bool has_arrived) {
  Transfer transfer(run, warp, *copy.op, copy.op->size);
  transfer.address = copy.address;
  transfer.locate(Space::shared, lanes, copy.op->size);
  const Mask watched = transfer.check_writes(transfer.found);
  std::array<u8, kMostAccessBytes> in_flight{};
  in_flight.fill(run.unwritten_bits);
  for_lanes(transfer.found, [&](u32 lane) {
    transfer.write(lane, (watched & bit(lane)) != 0, copy.payload.data[lane].data(),
                   has_arrived ? copy.payload.undefined[lane].data() : in_flight.data());
  });
}

// The sources are the shared address, the global one and how many bytes to read; the rest are
// zeros. The destination is undefined until the copy's group is waited for.
void start_copy(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.memory.reserve(sizeof(AsyncCopy));
  AsyncCopy& copy = warp.copies.emplace_back();
  copy.op = &op;
  copy.lanes = lanes;
  copy.group = warp.committed_groups;
  run.require_defined(warp, op, op.sources[2].slot, lanes, Trouble::undefined_address);
  auto length = [&](u32 lane) {
    return std::min<u32>(warp.registers.get(op.sources[2], lane), op.size);
  };
  for (Mask left = lanes; left != 0;) {
    const u32 bytes = length(lowest(left));
    const Mask alike = left & lanes_where([&](u32 lane) { return length(lane) == bytes; });
    left &= ~alike;
    if (bytes == 0) continue;
    Transfer source(run, warp, op, bytes);
    source.aim(op.sources[1], 0, alike);
    source.locate(Space::global, alike, op.size);
    const Mask watched = source.check_reads(source.found);
    for_lanes(source.found, [&](u32 lane) {
      source.read(lane, (watched & bit(lane)) != 0, copy.payload.data[lane].data(),
                  copy.payload.undefined[lane].data());
    });
    for_lanes(alike & ~source.found,
              [&](u32 lane) { copy.payload.undefined[lane].fill(run.unwritten_bits); });
  }
  Transfer target(run, warp, op, op.size);
  target.aim(op.sources[0], 0, lanes);
  copy.address = target.address;
  write_shared(run, warp, copy, lanes, false);
}

void commit_copies(Run& /*run*/, Warp& warp, const Op& /*op*/, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) { ++warp.committed_groups[lane]; });
}

// The immediate is how many of the latest groups may stay in flight.
void wait_for_copies(Run& run, Warp& warp, const Op& op, Mask lanes) {
  std::erase_if(warp.copies, [&](AsyncCopy& copy) {
    const Mask due = lanes & copy.lanes & lanes_where([&](u32 lane) {
                       return warp.committed_groups[lane] - copy.group[lane] > u32(op.immediate);
                     });
    if (due != 0) write_shared(run, warp, copy, due, true);
    copy.lanes &= ~due;
    if (copy.lanes == 0) run.memory.release(sizeof(AsyncCopy));
    return copy.lanes == 0;
  });
}

bool is_access_size(size_t bytes) { return bytes <= kMostAccessBytes && count(bytes) == 1; }

template <class T>
void add_sized(std::vector<Operation>& all, const std::string& type) {
  all.push_back(
      {.name = "ld" + type,
       .handler = run_load<T>,
       .flow = Flow::access,
       .sources = 1,
       .is_valid = [](const Op& op) { return is_access_size(op.results.size() * sizeof(T)); }});
  all.push_back({.name = "st" + type,
                 .handler = run_store<T>,
                 .flow = Flow::access,
                 .sources = 2,
                 .is_valid = [](const Op& op) {
                   return is_access_size((op.sources.size() - 1) * sizeof(T));
                 }});
}

}  // namespace

std::vector<Operation> access_operations() {
  std::vector<Operation> all{
      {.name = "copy",
       .handler = start_copy,
       .flow = Flow::access,
       .sources = 3,
       .is_valid = [](const Op& op) { return is_access_size(op.size); }},
      {.name = "commit_copies", .handler = commit_copies},
      {.name = "wait_for_copies", .handler = wait_for_copies, .flow = Flow::access}};
  add_sized<u8>(all, ".b8");
  add_sized<u16>(all, ".b16");
  add_sized<u32>(all, ".b32");
  add_sized<u64>(all, ".b64");
  return all;
}

}  // namespace ptxscope
