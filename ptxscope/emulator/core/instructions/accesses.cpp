// Loads and stores. The first source is the address; the immediate is added.
#include <bit>
#include <span>

#include "instructions/async_copies.h"
#include "memory/transfer.h"

namespace ptxscope {
namespace {

template <class T>
using Lane = std::conditional_t<sizeof(T) == 8, u64, u32>;

// Gives the union of the values' bits. A whole warp has a loop of its own, which is unrolled.
template <class T>
T pick(const u8* from, const PerLane<u32>& offsets, Mask lanes, Lane<T>* __restrict into) {
  T any = 0;
  auto take = [&](u32 lane) {
    const T value = load<T>(from + offsets[lane]);
    any |= value;
    if (into != nullptr) into[lane] = value;
  };
  if (lanes != kAllLanes) {
    for_lanes(lanes, take);
    return any;
  }
#pragma GCC unroll 32
  for (u32 lane = 0; lane < kLanes; ++lane) take(lane);
  return any;
}

template <class T>
void gather(Registers& registers, std::span<const Register> results, const Transfer& transfer,
            const Page& page, Mask lanes) {
  for (size_t n = 0; n < results.size(); ++n) {
    const Register result = results[n];
    pick<T>(page.data + n * sizeof(T), transfer.offset, lanes,
            registers.lanes<Lane<T>>(result.slot));
    registers.define(result.slot, lanes);
    if (page.undefined == nullptr) continue;
    const u8* undefined = page.undefined + n * sizeof(T);
    if (pick<T>(undefined, transfer.offset, lanes, nullptr) == 0) continue;
    for_lanes(lanes, [&](u32 lane) {
      registers.set_undefined(result, lane, load<T>(undefined + transfer.offset[lane]));
    });
  }
}

// Says whether memory changed.
template <class T>
bool scatter(Registers& registers, const Op& op, const Transfer& transfer, const Page& page,
             Mask lanes) {
  T changed = 0;
  for (size_t n = 0; n + 1 < op.sources.size(); ++n) {
    const auto* values = registers.lanes<Lane<T>>(op.sources[n + 1].slot);
    u8* data = page.data + n * sizeof(T);
    for_lanes(lanes, [&](u32 lane) {
      changed |= load<T>(data + transfer.offset[lane]) ^ T(values[lane]);
      store<T>(data + transfer.offset[lane], values[lane]);
    });
    if (page.undefined == nullptr) continue;
    u8* undefined = page.undefined + n * sizeof(T);
    for_lanes(lanes, [&](u32 lane) { store<T>(undefined + transfer.offset[lane], 0); });
  }
  return changed != 0;
}

template <class T>
void receive(Run& run, Warp& warp, const Op& op, Mask lanes, Transfer& transfer,
             std::span<const Register> results) {
  const Mask watched = transfer.check_reads(transfer.found);
  transfer.for_pages(transfer.found & ~watched, [&](const Page& page, Mask on_it) {
    gather<T>(warp.registers, results, transfer, page, on_it);
  });
  for_lanes(watched | (lanes & ~transfer.found), [&](u32 lane) {
    std::array<u8, kMostAccessBytes> data{};
    std::array<u8, kMostAccessBytes> undefined{};
    undefined.fill(run.unwritten_bits);
    if ((watched & bit(lane)) != 0) transfer.read(lane, true, data.data(), undefined.data());
    for (size_t n = 0; n < results.size(); ++n) {
      warp.registers.set(results[n], lane, load<T>(&data[n * sizeof(T)]),
                         load<T>(&undefined[n * sizeof(T)]));
    }
  });
  Mask tainted = 0;
  for (const Register result : results) tainted |= warp.registers.tainted(result.slot);
  if ((tainted & transfer.shared) == 0) return;
  const u32 lane = lowest(tainted & transfer.shared);
  if (transfer.page[lane] == &warp.block.shared) {
    suspect_early_read({run, warp, lane, op}, transfer.address[lane], results.size() * sizeof(T));
  }
}

// The mode's lowest bit sends it through the read-only cache. If any of the others is set, they
// mark the only elements that are used. The rest count for alignment and traffic alone.
template <class T>
void run_load(Run& run, Warp& warp, const Op& op, Mask lanes) {
  constexpr u32 kSize = sizeof(T);
  const u32 bytes = op.results.size() * kSize;
  const u32 used = op.mode >> 1;
  Transfer transfer(run, warp, op, bytes);
  transfer.is_cached = (op.mode & 1) != 0;
  if (used != 0) {
    transfer.need_only({lowest(used) * kSize, u32(std::bit_width(used >> lowest(used))) * kSize});
  }
  transfer.aim(op.sources[0], op.immediate, lanes);
  transfer.locate(op.space, lanes, bytes);
  transfer.announce(Direction::load);
  if (op.order != Order::weak) {
    run.is_synchronising = true;
    transfer.note_poll();
    // The read itself is among what its acquire orders.
    for_lanes(transfer.found, [&](u32 lane) { transfer.acquire(lane, op.order); });
  }
  if (used == 0) return receive<T>(run, warp, op, lanes, transfer, op.results);
  transfer.tally_reads();
  for_lanes(used, [&](u32 n) {
    Transfer element = transfer.part({n * kSize, kSize});
    receive<T>(run, warp, op, lanes, element, {&op.results[n], 1});
  });
}

// With a mode, it needs no proxy fence.
template <class T>
void run_store(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const size_t elements = op.sources.size() - 1;
  Registers& registers = warp.registers;
  Transfer transfer(run, warp, op, elements * sizeof(T));
  transfer.is_store = true;
  transfer.needs_proxy_fence = op.mode == 0;
  transfer.aim(op.sources[0], op.immediate, lanes);
  transfer.locate(op.space, lanes, elements * sizeof(T));
  transfer.make_writable();
  transfer.announce(Direction::store);
  const Mask watched = transfer.check_writes(transfer.found);
  Mask tainted = 0;
  for (size_t n = 0; n < elements; ++n) tainted |= registers.tainted(op.sources[n + 1].slot);
  // Where lanes meet at one address the last to go stays, so all go one way or all the other.
  const bool is_quick = (watched | tainted) == 0 && run.settings.is_reversed == 0;
  const Mask one_by_one = is_quick ? 0 : transfer.found;
  transfer.for_pages(transfer.found & ~one_by_one, [&](const Page& page, Mask on_it) {
    run.changes += u64(scatter<T>(registers, op, transfer, page, on_it));
  });
  run.for_lanes_in_turn(one_by_one, [&](u32 lane) {
    std::array<u8, kMostAccessBytes> data{};
    std::array<u8, kMostAccessBytes> undefined{};
    for (size_t n = 0; n < elements; ++n) {
      store<T>(&data[n * sizeof(T)], registers.get(op.sources[n + 1], lane));
      store<T>(&undefined[n * sizeof(T)], registers.undefined(op.sources[n + 1], lane));
    }
    transfer.write(lane, (watched & bit(lane)) != 0, data.data(), undefined.data());
  });
  run.is_synchronising = run.is_synchronising || op.order != Order::weak;
  run.for_lanes_in_turn(run.program.acquires || op.order != Order::weak ? transfer.found : 0,
                        [&](u32 lane) { transfer.release(lane); });
}

template <class T>
void add_sized(std::vector<Operation>& all, const std::string& type) {
  all.push_back({.name = "ld" + type,
                 .handler = run_load<T>,
                 .flow = Flow::access,
                 .sources = 1,
                 .is_valid = [](const Op& op) {
                   return is_access_size(op.results.size() * sizeof(T)) &&
                          u64{op.mode} >> 1 >> op.results.size() == 0;
                 }});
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
  std::vector<Operation> all;
  add_sized<u8>(all, ".b8");
  add_sized<u16>(all, ".b16");
  add_sized<u32>(all, ".b32");
  add_sized<u64>(all, ".b64");
  return all;
}

}  // namespace ptxscope
