// Atomics and fences. The lanes of a warp take their turns one by one.
#include "instructions/noise.h"
#include "memory/locating.h"
#include "races/weak_orders.h"

namespace ptxscope {
namespace {

u64 flushed(u64 bits) { return bit_cast<u32>(flush(bit_cast<float>(u32(bits)))); }

using u128 = __uint128_t;
template <class T>
using UpdateOf = T (*)(T old, T a, T b);

Mask flushing(const Op& op, const Transfer& transfer) {
  return (op.mode & kFlushesGlobal) != 0 ? transfer.global : 0;
}

template <class T, class F>
T updated(F update, T old, T a, T b, bool flushes) {
  return flushes ? flushed(update(flushed(old), flushed(a), b)) : update(old, a, b);
}

// The first or second. One of 128 bits has its upper half two sources further on.
template <class T>
T operand(Registers& registers, const Op& op, u32 number, u32 lane) {
  T value = registers.get(op.sources[number], lane);
  if constexpr (sizeof(T) > sizeof(u64)) {
    value |= T(registers.get(op.sources[number + 2], lane)) << 64;
  }
  return value & ~T{0} >> 8 * (sizeof(T) - op.size);
}

template <class T>
void set_results(Registers& registers, const Op& op, u32 lane, T value, bool is_undefined) {
  if (op.results.empty()) return;
  registers.set(op.results[0], lane, u64(value), -u64(is_undefined));
  if constexpr (sizeof(T) > sizeof(u64)) {
    registers.set(op.results.back(), lane, u64(value >> 64), -u64(is_undefined));
  }
}

template <class T>
void update_lane(Run& run, Warp& warp, const Op& op, Transfer& transfer, u32 lane,
                 UpdateOf<T> update) {
  Registers& registers = warp.registers;
  const T a = operand<T>(registers, op, 1, lane);
  const T b = operand<T>(registers, op, 2, lane);
  // An atomic is itself among what its acquire orders, and what its release publishes.
  if (!op.results.empty()) {
    const bool is_ticket = (op.mode & kIsTicket) != 0 && a != 0 && !run.refuses(Idiom::tickets);
    transfer.acquire(lane, is_ticket ? Order::acquire : op.order);
  }
  const bool is_watched = transfer.page(lane).watched != nullptr;
  std::array<u8, sizeof(T)> data{};
  std::array<u8, sizeof(T)> undefined{};
  transfer.read(lane, is_watched, data.data(), undefined.data());
  const auto old = load<T>(data.data());
  const bool was_undefined = load<T>(undefined.data()) != 0;
  const T result = updated(update, old, a, b, (flushing(op, transfer) & bit(lane)) != 0);
  // A compare-and-swap stores only if what its thread read before is still so, racy or not.
  const bool is_confirmed = (op.mode & kCompares) != 0 && !run.traced.empty();
  Mask tainted = 0;
  for (size_t n = 1; n < op.sources.size(); ++n) tainted |= registers.tainted(op.sources[n].slot);
  const bool is_undefined = ((tainted & bit(lane)) != 0 && !is_confirmed) ||
                            (was_undefined && (op.mode & kReplaces) == 0);
  store(data.data(), result);
  undefined.fill(is_undefined ? 0xff : 0);
  set_results(registers, op, lane, old, was_undefined);
  transfer.write(lane, is_watched, data.data(), undefined.data());
  transfer.release(lane);
}

// One lane's turn at an atomic, where nothing is undefined, has a history or synchronises.
struct PlainTurn {
  u8* data;
  u64 a, b;  // the operands; `a` becomes what memory held
};

// Says whether memory changed.
using PlainUpdate = bool (*)(std::span<PlainTurn> turns, bool flushes);

template <class F, class Word>
bool update_plainly(std::span<PlainTurn> turns, bool flushes) {
  Word changed = 0;
  for (auto& [data, a, b] : turns) {
    const Word old = load<Word>(data);
    const auto result = Word(updated<u64>(F{}, old, Word(a), Word(b), flushes));
    store(data, result);
    changed |= old ^ result;
    a = old;
  }
  return changed != 0;
}

// Says whether it could.
bool run_plainly(Run& run, Registers& registers, const Op& op, const Transfer& transfer,
                 PlainUpdate update) {
  auto reader = [&](Register source) {
    return [wide = source.wide, values = registers.lanes(source.slot)](u32 lane) -> u64 {
      return wide ? reinterpret_cast<const u64*>(values)[lane] : values[lane];
    };
  };
  const auto a = reader(op.sources[1]);
  const auto b = reader(op.sources[2]);
  const u32 size = op.size;
  PerLane<PlainTurn> turns;
  PerLane<u8> lanes;
  u32 length = 0;
  u64 undefined = 0;
  run.for_lanes_in_turn(transfer.found, [&](u32 lane) {
    const Page& page = transfer.page(lane);
    const u32 at = transfer.offset[lane];
    if (const u8* mask = page.undefined) {
      undefined |= size == sizeof(u32)   ? load<u32>(mask + at)
                   : size == sizeof(u64) ? load<u64>(mask + at)
                                         : load<u16>(mask + at);
    }
    turns[length] = {page.data + at, a(lane), b(lane)};
    lanes[length++] = lane;
  });
  if (undefined != 0) return false;
  run.changes += u64(update({turns.data(), length}, flushing(op, transfer) != 0));
  for (u32 n = 0; !op.results.empty() && n < length; ++n)
    registers.set(op.results[0], lanes[n], turns[n].a);
  return true;
}

// Takes out of the transfer the lanes whose buffer is only updated, and leaves them to the run that
// absorbs this one. That cannot follow undefined bits, so with any it gives up.
void log_updates(Run& run, Registers& registers, const Op& op, Transfer& transfer, Mask awkward) {
  Mask logged = 0;
  run.for_lanes_in_turn(transfer.global, [&](u32 lane) {
    Page& page = transfer.page(lane);
    if (!page.buffer->has_unscreened_updates) return;
    const u32 at = transfer.offset[lane];
    if (page.undefined != nullptr &&
        std::memcmp(page.undefined + at, Page::kDefined.data(), op.size) != 0) {
      throw Stop::unknown;
    }
    run.memory.log_update(page, {op.site, at, registers.get(op.sources[1], lane)});
    logged |= bit(lane);
  });
  if ((logged & awkward) != 0) throw Stop::unknown;
  run.changes += u64(logged != 0);
  transfer.found &= ~logged;
  transfer.global &= ~logged;
}

// The sources are the address and two operands. With no result it is a `red`, and acquires nothing.
template <class T>
[[gnu::noinline]] void run_atomic(Run& run, Warp& warp, const Op& op, Mask lanes,
                                  UpdateOf<T> update, PlainUpdate plainly) {
  Transfer transfer(run, warp, op, op.size);
  transfer.is_atomic = true;
  transfer.is_update = op.update != nullptr && op.results.empty() && op.scope == Scope::gpu;
  transfer.locate(op.sources[0], op.immediate, op.space, lanes, op.size);
  transfer.make_writable();
  transfer.announce(Direction::atomic);
  Mask awkward = transfer.check_writes();
  for (size_t n = 1; n < op.sources.size(); ++n)
    awkward |= warp.registers.tainted(op.sources[n].slot);
  if (run.settings.logs_updates != 0 && transfer.is_update)
    log_updates(run, warp.registers, op, transfer, awkward);
  const bool may_be_plain = plainly != nullptr && (awkward & transfer.found) == 0 &&
                            !transfer.may_synchronise() &&
                            (transfer.global == 0 || transfer.global == transfer.found);
  if (!may_be_plain || !run_plainly(run, warp.registers, op, transfer, plainly)) {
    run.for_lanes_in_turn(transfer.found,
                          [&](u32 lane) { update_lane(run, warp, op, transfer, lane, update); });
  }
  run.is_synchronising = true;
  if (op.results.empty()) return;
  for_lanes(lanes & ~transfer.found, [&](u32 lane) {
    set_results(warp.registers, op, lane, T{0}, run.unwritten_bits != 0);
  });
  run.used_atomic_result = true;
  transfer.note_poll();
}

void run_fence(Run& run, Warp& warp, const Op& op, Mask lanes) {
  // A loop with a fence in it may be waiting on a plain load.
  warp.polled += 1;
  ++warp.block.cluster.polls;
  warp.block.cluster.polled_global = true;
  if ((op.mode & kIsRestricted) != 0 && run.refuses(Idiom::restricted_fences)) return;
  const u32 now = run.tick();
  for_lanes(lanes, [&](u32 lane) { warp.order.fence(lane, op.order, op.scope, now); });
  if ((op.mode & kIsSequential) != 0 && run.refuses(Idiom::program_order)) {
    for_lanes(lanes, [&](u32 lane) { note_sequential_fence({run, warp, lane, op}); });
  }
}

struct Atomics {
  std::vector<Operation> operations;
  std::map<std::string, Update, std::less<>> updates;
};

template <class T, class F>
void add_operation(Atomics& all, const std::string& name, F /*update*/) {
  all.operations.push_back(
      {.name = "atom." + name,
       .handler =
           [](Run& run, Warp& warp, const Op& op, Mask lanes) {
             PlainUpdate plainly = nullptr;
             if constexpr (sizeof(T) == sizeof(u64)) {
               if (op.size == sizeof(u16)) plainly = update_plainly<F, u16>;
               if (op.size == sizeof(u32)) plainly = update_plainly<F, u32>;
               if (op.size == sizeof(u64)) plainly = update_plainly<F, u64>;
             }
             run_atomic<T>(run, warp, op, lanes, F{}, plainly);
           },
       .flow = Flow::access,
       .sources = 1 + 2 * sizeof(T) / sizeof(u64),
       .is_valid = [](const Op& op) { return op.size <= sizeof(T) && count(op.size) == 1; }});
}

template <class F>
void add(Atomics& all, const std::string& name, F update) {
  all.updates[name] = update;
  add_operation<u64>(all, name, update);
  if (!name.starts_with("random") && name != "cas") all.operations.back().update = update;
}

template <float (*kWiden)(u32), u32 (*kNarrow)(float), u32 kPrecision, u32 kMinusLeastExponent>
void add_halves(Atomics& all, const std::string& type) {
  add(all, "add" + type, [](u64 x, u64 a, u64) -> u64 { return kNarrow(kWiden(x) + kWiden(a)); });
  add(all, "random_add" + type, [](u64 x, u64 a, u64 seed) -> u64 {
    const float sum = sum_at_random(kWiden(x), kWiden(a), {u32(seed)}, false);
    return kNarrow(narrowed_at_random(sum, kPrecision, kMinusLeastExponent, {u32(seed)}));
  });
  add(all, "min" + type, [](u64 x, u64 a, u64) -> u64 {
    return kNarrow(extreme<float, u32, true>(kWiden(x), kWiden(a)));
  });
  add(all, "max" + type, [](u64 x, u64 a, u64) -> u64 {
    return kNarrow(extreme<float, u32, false>(kWiden(x), kWiden(a)));
  });
}

Atomics all_atomics() {
  Atomics all{{{.name = "fence", .handler = run_fence}}};
  add(all, "add", [](u64 x, u64 a, u64) { return x + a; });
  add(all, "and", [](u64 x, u64 a, u64) { return x & a; });
  add(all, "or", [](u64 x, u64 a, u64) { return x | a; });
  add(all, "xor", [](u64 x, u64 a, u64) { return x ^ a; });
  add(all, "exch", [](u64, u64 a, u64) { return a; });
  add(all, "cas", [](u64 x, u64 a, u64 b) { return x == a ? b : x; });
  add_operation<u128>(all, "exch.b128", [](u128, u128 a, u128) { return a; });
  add_operation<u128>(all, "cas.b128", [](u128 x, u128 a, u128 b) { return x == a ? b : x; });
  add(all, "inc", [](u64 x, u64 a, u64) { return x >= a ? 0 : x + 1; });
  add(all, "dec", [](u64 x, u64 a, u64) { return x == 0 || x > a ? a : x - 1; });
  add(all, "min", [](u64 x, u64 a, u64) { return std::min(x, a); });
  add(all, "max", [](u64 x, u64 a, u64) { return std::max(x, a); });
  add(all, "min.s32", [](u64 x, u64 a, u64) { return s32(x) < s32(a) ? x : a; });
  add(all, "max.s32", [](u64 x, u64 a, u64) { return s32(x) > s32(a) ? x : a; });
  add(all, "min.s64", [](u64 x, u64 a, u64) { return s64(x) < s64(a) ? x : a; });
  add(all, "max.s64", [](u64 x, u64 a, u64) { return s64(x) > s64(a) ? x : a; });
  add(all, "add.f32", [](u64 x, u64 a, u64) -> u64 {
    return bit_cast<u32>(bit_cast<float>(u32(x)) + bit_cast<float>(u32(a)));
  });
  add(all, "add.f32.ftz", [](u64 x, u64 a, u64) -> u64 {
    return flushed(bit_cast<u32>(flush(bit_cast<float>(u32(x))) + flush(bit_cast<float>(u32(a)))));
  });
  add(all, "add.f64",
      [](u64 x, u64 a, u64) { return bit_cast<u64>(bit_cast<double>(x) + bit_cast<double>(a)); });
  add(all, "random_add.f32", [](u64 x, u64 a, u64 seed) -> u64 {
    const auto [before, term] = std::pair(bit_cast<float>(u32(x)), bit_cast<float>(u32(a)));
    return bit_cast<u32>(sum_at_random(before, term, {u32(seed)}, false));
  });
  add(all, "random_add.f64", [](u64 x, u64 a, u64 seed) {
    return bit_cast<u64>(
        sum_at_random(bit_cast<double>(x), bit_cast<double>(a), {u32(seed)}, false));
  });
  add_halves<from_f16, to_f16, 11, 14>(all, ".f16");
  add_halves<from_bf16, to_bf16, 8, 126>(all, ".bf16");
  return all;
}

}  // namespace

std::vector<Operation> atomic_operations() { return all_atomics().operations; }

void repeat_update(const Op& op, u8* data, u64 operand) {
  auto repeat = [&]<class Word>() {
    store(data, Word(updated<u64>(op.update, load<Word>(data), Word(operand), 0,
                                  (op.mode & kFlushesGlobal) != 0)));
  };
  if (op.size == sizeof(u32)) return repeat.operator()<u32>();
  if (op.size == sizeof(u64)) return repeat.operator()<u64>();
  op.size == sizeof(u16) ? repeat.operator()<u16>() : repeat.operator()<u8>();
}

Update update_named(std::string_view name) {
  static const auto updates = all_atomics().updates;
  const auto found = updates.find(name);
  return found == updates.end() ? nullptr : found->second;
}

}  // namespace ptxscope
