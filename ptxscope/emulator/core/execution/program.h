// A lowered kernel, which emulator/lowering/program.py writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "execution/registers.h"

namespace ptxscope {

class Run;
struct Warp;
struct Op;

constexpr u32 kScopes = 3;

inline bool acquires(Order order) { return order == Order::acquire || order == Order::acq_rel; }
inline bool releases(Order order) { return order == Order::release || order == Order::acq_rel; }

// How a pure operation passes undefined bits on. A `moves` operation rearranges the bits of its
// first one or two sources, under the control of the rest.
enum class Spread : u8 { all, moves_one, moves_two, bit_and, bit_or, bit_xor };

// What the scheduler must do for an operation. One that waits may stall some of its lanes.
enum class Flow : u8 { next, access, branch, table, call, ret, exit, barrier, converge, wait };

using Pure = void (*)(void* result, const void* a, const void* b, const void* c, const void* d);
// What an atomic leaves, given what memory holds and its operands, with their upper bits clear.
using Update = u64 (*)(u64 old, u64 a, u64 b);
using Handler = void (*)(Run&, Warp&, const Op&, Mask);

struct Operation {
  std::string name;
  Pure pure = nullptr;
  Spread spread = Spread::all;
  Handler handler = nullptr;
  Flow flow = Flow::next;
  u32 results = 0;  // the fewest that it needs
  u32 sources = 0;
  bool (*is_valid)(const Op&) = nullptr;
  Handler (*handler_for)(const Op&) = nullptr;  // in place of `handler`, for a valid one
  Update update = nullptr;                      // of an atomic that its first operand decides
  bool is_agent = false;                        // see agents.h
};

struct Op {
  Pure pure = nullptr;
  Register result;              // of a pure operation
  std::array<u32, 4> inputs{};  // its sources' slots, or kZero; the last is always defined
  u32 guard = kZero;            // kZero for none
  bool negated = false;
  Flow flow = Flow::next;
  Spread spread = Spread::all;
  Space space = Space::generic;
  Order order = Order::weak;
  Scope scope = Scope::gpu;
  u8 size = 0;       // of one element, in bytes
  u32 mode = 0;      // a variant of the operation; for a pure one, its rounding
  u32 site = 0;      // its own index
  u32 straight = 0;  // how many from here on are pure and unguarded
  Handler handler = nullptr;
  Update update = nullptr;
  s64 immediate = 0;
  std::vector<Register> results, sources;
  std::vector<u32> table;
};

struct Program {
  // Throws std::invalid_argument unless every slot, target and table is in range.
  explicit Program(const EncodedProgram& given);

  std::vector<Op> ops;
  u32 entry = 0;
  u32 slots = 0;
  std::vector<Register> uniforms;  // constants whose values each launch gives
  std::vector<std::pair<u32, PerLane<u32>>> lane_constants;
  u32 first_variable_slot = 0;
  bool acquires = false;    // if not, nothing needs to know what was released
  bool has_agents = false;  // if not, no access needs to leave a mark
};

std::vector<Operation> pure_operations();
std::vector<Operation> access_operations();
std::vector<Operation> async_copy_operations();
std::vector<Operation> atomic_operations();
std::vector<Operation> warp_operations();
std::vector<Operation> warpgroup_operations();
std::vector<Operation> library_operations();
std::vector<Operation> bulk_operations();
std::vector<Operation> cluster_operations();
std::vector<Operation> mbarrier_operations();
std::vector<Operation> proxy_operations();
std::vector<Operation> tensor_copy_operations();
std::vector<Operation> texture_operations();
std::vector<Operation> matrix_operations();
std::vector<Operation> tcgen05_operations();
std::vector<Operation> tensor_move_operations();
std::vector<Operation> wgmma_operations();

Update update_named(std::string_view name);               // as in `add.f32`; null if there is none
void repeat_update(const Op& op, u8* data, u64 operand);  // of global memory

}  // namespace ptxscope
