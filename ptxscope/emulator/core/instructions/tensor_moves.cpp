// Allocating tensor memory, and the loads and stores between it and a warp's registers.
#include "instructions/collectives.h"
#include "instructions/tensor_memory.h"

namespace ptxscope {
namespace {

constexpr u32 kFewestColumns = 32;

struct TensorQueues {
  std::array<Queue, 2> queues;  // of a warp's loads, and of its stores
};

u32 uniform_operand(Run& run, Warp& warp, const Op& op, size_t n) {
  run.require_defined(warp, op, op.sources[n].slot, kAllLanes, FaultCode::undefined_address);
  return warp.registers.lanes(op.sources[n].slot)[0];
}

Fault misuse(const Warp& warp, const Op& op, std::string text) {
  return {.code = FaultCode::out_of_bounds,
          .site = op.site,
          .thread = warp.order.thread(0),
          .text = std::move(text)};
}

void allocate_columns(Run& run, Warp& warp, const Op& op, Mask lanes) {
  TensorMemory& memory = warp.block.extras.get<TensorMemory>();
  const u32 columns = uniform_operand(run, warp, op, 0);
  if (count(columns) != 1 || columns < kFewestColumns || columns > TensorMemory::kColumns) {
    throw misuse(warp, op,
                 "{thread} asks for " + std::to_string(columns) +
                     " columns of tensor memory, which is no power of two from 32 to 512");
  }
  if (!memory.may_allocate) {
    throw misuse(warp, op, "{thread} allocates tensor memory after its block gave up the permit");
  }
  if (const auto first = memory.allocate(run, columns)) {
    memory.last_site = op.site;
    memory.last_thread = warp.order.thread(0);
    return for_lanes(lanes, [&](u32 lane) { warp.registers.set(op.results[0], lane, *first); });
  }
  Fault forever = misuse(warp, op, "deadlock: {thread} waits for tensor memory that nothing frees");
  forever.code = FaultCode::stuck_at_barrier;
  warp.stall(lanes, forever);
}

void release_columns(Run& run, Warp& warp, const Op& op, Mask /*lanes*/) {
  TensorMemory& memory = warp.block.extras.get<TensorMemory>();
  const u32 address = uniform_operand(run, warp, op, 0);
  const u32 columns = uniform_operand(run, warp, op, 1);
  if (!memory.is_allocation(address, columns)) {
    throw misuse(warp, op, "{thread} frees tensor memory that is not one allocation");
  }
  memory.touch({{run, warp, 0, op}, TensorUse::release, {}},
               Patch::at(address, TensorMemory::kRows, columns), true);
  memory.release(address);
  ++run.changes;
}

void relinquish_permit(Run& /*run*/, Warp& warp, const Op& /*op*/, Mask /*lanes*/) {
  warp.block.extras.get<TensorMemory>().may_allocate = false;
}

// A load or store. The first source is the address. The mode is the shape, and the immediate is
// where the second half of a `16x32bx2` starts. With a size, a register holds two columns' halves.
class TensorMove {
 public:
  TensorMove(Run& run, Warp& warp, const Op& op, TensorUse use, u32 registers)
      : memory(warp.block.extras.get<TensorMemory>()),
        shape_(MoveShape(op.mode)),
        spread_(op.size != 0 ? 2 : 1) {
    constexpr std::array<u32, 5> kRegisterColumns{1, 1, 2, 2, 2};
    Patch patch =
        Patch::at(uniform_operand(run, warp, op, 0), shape_ == MoveShape::s32x32b ? 32 : 16,
                  registers * kRegisterColumns[op.mode] * spread_);
    // Hardware takes the quarter from the warp's number, so some kernels leave it out.
    const u32 own = warp.index % 4 * kLanes;
    patch.lane += patch.lane < kLanes ? own : 0;
    if (patch.lane < own || patch.lane + patch.lanes > own + kLanes) {
      run.note(misuse(warp, op,
                      "out of bounds: {thread} reaches lane " + std::to_string(patch.lane) +
                          " of tensor memory, past its own warp's quarter"));
      return;
    }
    const Ticket ticket = warp.extras.get<TensorQueues>().queues[u32(use)].ticket(run);
    const TensorAccess access{{run, warp, 0, op}, use, ticket};
    Patch second = patch;
    second.column += u32(op.immediate);
    is_inside =
        memory.touch(access, patch, use == TensorUse::store) &&
        (shape_ != MoveShape::s16x32bx2 || memory.touch(access, second, use == TensorUse::store));
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const auto [down, across] = lane_place(lane);
      const bool is_second = shape_ == MoveShape::s16x32bx2 && lane >= 16;
      cells_[lane] = TensorMemory::cell(patch.lane + down,
                                        (is_second ? second : patch).column + across * spread_);
    }
    run.steps += u64{registers} * kLanes;
  }

  // Of a register's bits in one lane; of its low half, if it has two.
  [[nodiscard]] size_t cell(u32 n, u32 lane) const {
    const auto [down, across] = register_place(n);
    return cells_[lane] + TensorMemory::cell(down, across * spread_);
  }

  TensorMemory& memory;
  bool is_inside = false;

 private:
  [[nodiscard]] std::pair<u32, u32> lane_place(u32 lane) const {
    const std::array<std::pair<u32, u32>, 5> places{{{lane, 0},
                                                     {lane % 16, 0},
                                                     {lane / 4 + lane % 2 * 8, lane / 2 % 2},
                                                     {lane / 4, lane % 4},
                                                     {lane / 4, lane % 4 * 2}}};
    return places[u32(shape_)];
  }
  [[nodiscard]] std::pair<u32, u32> register_place(u32 n) const {
    const std::array<std::pair<u32, u32>, 5> places{
        {{0, n}, {0, n}, {0, 2 * n}, {n % 2 * 8, n / 2 * 4}, {n / 2 % 2 * 8, n / 4 * 8 + n % 2}}};
    return places[u32(shape_)];
  }

  MoveShape shape_;
  u32 spread_;
  PerLane<u32> cells_{};
};

void load_columns(Run& run, Warp& warp, const Op& op, Mask /*lanes*/) {
  const TensorMove move(run, warp, op, TensorUse::load, op.results.size());
  auto take = [&](const std::vector<u32>& from, size_t cell) {
    return op.size == 0 ? from[cell]
                        : (from[cell] & 0xffff) | from[cell + TensorMemory::kRows] << 16;
  };
  for (u32 n = 0; n < op.results.size(); ++n) {
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const size_t cell = move.cell(n, lane);
      warp.registers.set(
          op.results[n], lane, move.is_inside ? take(move.memory.data, cell) : 0,
          move.is_inside ? take(move.memory.undefined, cell) : -u32(run.unwritten_bits != 0));
    }
  }
}

void store_columns(Run& run, Warp& warp, const Op& op, Mask /*lanes*/) {
  const u32 registers = op.sources.size() - 1;
  const TensorMove move(run, warp, op, TensorUse::store, registers);
  auto put = [&](std::vector<u32>& into, size_t cell, u32 bits) {
    into[cell] = op.size == 0 ? bits : bits & 0xffff;
    if (op.size != 0) into[cell + TensorMemory::kRows] = bits >> 16;
  };
  for (u32 n = 0; move.is_inside && n < registers; ++n) {
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const size_t cell = move.cell(n, lane);
      put(move.memory.data, cell, warp.registers.get(op.sources[n + 1], lane));
      put(move.memory.undefined, cell, warp.registers.undefined(op.sources[n + 1], lane));
    }
  }
  ++run.changes;
}

bool is_valid_move(const Op& op, size_t registers) {
  constexpr std::array<u32, 5> kFewestRegisters{1, 1, 1, 2, 4};
  return op.mode < kFewestRegisters.size() && registers - 1 < 128 &&
         registers % kFewestRegisters[op.mode] == 0 && u64(op.immediate) < TensorMemory::kColumns;
}

// The mode says for which: loads or stores.
void wait_for_moves(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  Queue& queue = warp.extras.get<TensorQueues>().queues[op.mode % 2];
  queue.commit();
  warp.order.learn(lanes, queue.done(0));
}

}  // namespace

void require_columns_freed(Run& run, Block& block) {
  const TensorMemory& memory = block.extras.get<TensorMemory>();
  if (memory.is_free()) return;
  run.note({.code = FaultCode::out_of_bounds,
            .site = memory.last_site,
            .thread = memory.last_thread,
            .text = "{thread} allocates tensor memory, and its block ends without freeing it all",
            .remedy = "free it with tcgen05.dealloc"});
}

std::vector<Operation> tensor_move_operations() {
  return {{.name = "allocate_columns",
           .handler = allocate_columns,
           .flow = Flow::wait,
           .results = 1,
           .sources = 1},
          {.name = "release_columns", .handler = release_columns, .sources = 2},
          {.name = "relinquish_permit", .handler = relinquish_permit},
          {.name = "load_columns",
           .handler = once_for_warp<load_columns>,
           .flow = Flow::access,
           .sources = 1,
           .is_valid = [](const Op& op) { return is_valid_move(op, op.results.size()); },
           .is_agent = true},
          {.name = "store_columns",
           .handler = once_for_warp<store_columns>,
           .flow = Flow::access,
           .sources = 2,
           .is_valid = [](const Op& op) { return is_valid_move(op, op.sources.size() - 1); },
           .is_agent = true},
          {.name = "wait_for_moves", .handler = wait_for_moves}};
}

}  // namespace ptxscope
