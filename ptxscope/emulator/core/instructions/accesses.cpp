// Loads and stores. The first source is the address; the immediate is added.
#include <bit>
#include <span>

#include "instructions/async_copies.h"
#include "memory/moves.h"

namespace ptxscope {
namespace {

template <class T>
using Lane = std::conditional_t<sizeof(T) == 8, u64, u32>;

// A vector's elements, each in a register of its own.
template <class T, u32 kCount>
inline void unpack(const Packed<kCount * sizeof(T)>& packed, Registers& registers,
                   const Register* results, Mask lanes) {
  alignas(32) std::array<PerLane<Lane<T>>, kCount> values;
  const auto* elements = reinterpret_cast<const T*>(packed.bytes.data());
  for (u32 lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 4
    for (u32 n = 0; n < kCount; ++n) values[n][lane] = elements[lane * kCount + n];
  }
  for (u32 n = 0; n < kCount; ++n) {
    registers.blend(results[n].slot, lanes, values[n].data());
    registers.define(results[n].slot, lanes);
  }
}

template <class T, u32 kCount>
inline void pack(Packed<kCount * sizeof(T)>& packed, Registers& registers,
                 const Register* sources) {
  std::array<const Lane<T>*, kCount> values;
  for (u32 n = 0; n < kCount; ++n) values[n] = registers.lanes<Lane<T>>(sources[n].slot);
  auto* elements = reinterpret_cast<T*>(packed.bytes.data());
#pragma GCC ivdep
  for (u32 lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 4
    for (u32 n = 0; n < kCount; ++n) elements[lane * kCount + n] = T(values[n][lane]);
  }
}

// For the lanes that are watched, were not found, or read undefined bits.
template <class T>
[[gnu::noinline]] void receive_each(Run& run, Warp& warp, const Op& op, Mask lanes, Mask watched,
                                    Transfer& transfer, std::span<const Register> results) {
  for_lanes(lanes, [&](u32 lane) {
    std::array<u8, kMostAccessBytes> data{};
    std::array<u8, kMostAccessBytes> undefined{};
    undefined.fill(run.unwritten_bits);
    if ((transfer.found & bit(lane)) != 0) {
      transfer.read(lane, (watched & bit(lane)) != 0, data.data(), undefined.data());
    }
    for (size_t n = 0; n < results.size(); ++n) {
      warp.registers.set(results[n], lane, load<T>(&data[n * sizeof(T)]),
                         load<T>(&undefined[n * sizeof(T)]));
    }
  });
  Mask tainted = 0;
  for (const Register result : results) tainted |= warp.registers.tainted(result.slot);
  if ((tainted & transfer.shared) == 0) return;
  const u32 lane = lowest(tainted & transfer.shared);
  if (&transfer.page(lane) == &warp.block.shared) {
    suspect_early_read({run, warp, lane, op}, transfer.address(lane), results.size() * sizeof(T));
  }
}

template <class T, u32 kCount>
[[gnu::noinline]] void receive_all(Run& run, Warp& warp, const Op& op, Mask lanes, Mask watched,
                                   Transfer& transfer, const Register* results) {
  constexpr u32 kBytes = kCount * sizeof(T);
  Mask plain = transfer.found & ~watched;
  if (plain != 0) {
    Packed<kBytes> data;
    Packed<kBytes> undefined;
    if (collect(transfer, data, undefined)) {
      for_lanes(plain, [&](u32 lane) {
        constexpr std::array<u8, kBytes> kDefined{};
        if (std::memcmp(&undefined.bytes[lane * kBytes], kDefined.data(), kBytes) != 0)
          plain &= ~bit(lane);
      });
    }
    unpack<T, kCount>(data, warp.registers, results, plain);
  }
  if (plain != lanes)
    receive_each<T>(run, warp, op, lanes & ~plain, watched, transfer, {results, kCount});
}

template <class T, u32 kCount>
[[gnu::always_inline]] inline void receive(Run& run, Warp& warp, const Op& op, Mask lanes,
                                           Transfer& transfer, const Register* results) {
  const Mask watched = transfer.check_reads();
  if (kCount == 1 && sizeof(T) == sizeof(u32) && (transfer.found & ~watched) == lanes) {
    alignas(32) PerLane<u32> words;
    if (collect_nearby(transfer, words.data())) {
      warp.registers.blend(results->slot, lanes, words.data());
      return warp.registers.define(results->slot, lanes);
    }
  }
  receive_all<T, kCount>(run, warp, op, lanes, watched, transfer, results);
}

template <class T>
[[gnu::noinline]] void receive_used(Run& run, Warp& warp, const Op& op, Mask lanes,
                                    Transfer& transfer) {
  transfer.note_reads();
  for_lanes(op.mode >> 1, [&](u32 n) {
    Transfer element = transfer.part({n * u32{sizeof(T)}, sizeof(T)});
    receive<T, 1>(run, warp, op, lanes, element, &op.results[n]);
  });
}

// The mode's lowest bit sends it through the read-only cache. If any of the others is set, they
// mark the only elements that are used. The rest count for alignment and traffic alone.
template <class T, u32 kCount>
void run_load(Run& run, Warp& warp, const Op& op, Mask lanes) {
  constexpr u32 kSize = sizeof(T);
  constexpr u32 kBytes = kCount * kSize;
  const u32 used = op.mode >> 1;
  Transfer transfer(run, warp, op, kBytes);
  transfer.is_cached = (op.mode & 1) != 0;
  if (used != 0) {
    transfer.need_only({lowest(used) * kSize, u32(std::bit_width(used >> lowest(used))) * kSize});
  }
  transfer.locate(op.sources[0], op.immediate, op.space, lanes, kBytes);
  transfer.announce(Direction::load);
  if (op.order != Order::weak) {
    run.is_synchronising = true;
    transfer.note_poll();
    // The read itself is among what its acquire orders.
    for_lanes(transfer.found, [&](u32 lane) { transfer.acquire(lane, op.order); });
  }
  if (used != 0) return receive_used<T>(run, warp, op, lanes, transfer);
  receive<T, kCount>(run, warp, op, lanes, transfer, op.results.data());
}

template <class T>
[[gnu::noinline]] void store_each(Run& run, Registers& registers, const Op& op, Mask watched,
                                  Transfer& transfer) {
  run.for_lanes_in_turn(transfer.found, [&](u32 lane) {
    std::array<u8, kMostAccessBytes> data{};
    std::array<u8, kMostAccessBytes> undefined{};
    for (size_t n = 0; n + 1 < op.sources.size(); ++n) {
      store<T>(&data[n * sizeof(T)], registers.get(op.sources[n + 1], lane));
      store<T>(&undefined[n * sizeof(T)], registers.undefined(op.sources[n + 1], lane));
    }
    transfer.write(lane, (watched & bit(lane)) != 0, data.data(), undefined.data());
  });
}

// With a mode, it needs no proxy fence.
template <class T, u32 kCount>
void run_store(Run& run, Warp& warp, const Op& op, Mask lanes) {
  constexpr u32 kBytes = kCount * sizeof(T);
  Registers& registers = warp.registers;
  Transfer transfer(run, warp, op, kBytes);
  transfer.is_store = true;
  transfer.needs_proxy_fence = op.mode == 0;
  transfer.locate(op.sources[0], op.immediate, op.space, lanes, kBytes);
  if (transfer.global != 0) transfer.make_writable();
  transfer.announce(Direction::store);
  const Mask watched = transfer.check_writes();
  Mask tainted = 0;
  for (u32 n = 1; n <= kCount; ++n) tainted |= registers.tainted(op.sources[n].slot);
  if (((watched | tainted) & transfer.found) != 0) {
    store_each<T>(run, registers, op, watched, transfer);
  } else {
    Packed<kBytes> data;
    pack<T, kCount>(data, registers, &op.sources[1]);
    run.changes += u64(deposit<kBytes>(transfer, data, nullptr, run.settings.is_reversed != 0));
  }
  run.is_synchronising = run.is_synchronising || op.order != Order::weak;
  if (transfer.may_synchronise()) {
    run.for_lanes_in_turn(transfer.found, [&](u32 lane) { transfer.release(lane); });
  }
}

// `make<kCount>()` gives the handler for a vector of that many elements.
template <class T, class Make>
Handler for_vector(size_t elements, Make make) {
  Handler found = nullptr;
  with_size(elements * sizeof(T), [&]<u32 kBytes>() {
    if constexpr (kBytes >= sizeof(T)) found = make.template operator()<kBytes / sizeof(T)>();
  });
  return found;
}

template <class T>
void add_sized(std::vector<Operation>& all, const std::string& type) {
  all.push_back({.name = "ld" + type,
                 .flow = Flow::access,
                 .sources = 1,
                 .is_valid =
                     [](const Op& op) {
                       return is_access_size(op.results.size() * sizeof(T)) &&
                              u64{op.mode} >> 1 >> op.results.size() == 0;
                     },
                 .handler_for =
                     [](const Op& op) {
                       return for_vector<T>(op.results.size(), []<u32 kCount>() -> Handler {
                         return run_load<T, kCount>;
                       });
                     }});
  all.push_back(
      {.name = "st" + type,
       .flow = Flow::access,
       .sources = 2,
       .is_valid = [](const Op& op) { return is_access_size((op.sources.size() - 1) * sizeof(T)); },
       .handler_for =
           [](const Op& op) {
             return for_vector<T>(op.sources.size() - 1,
                                  []<u32 kCount>() -> Handler { return run_store<T, kCount>; });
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
