#include "execution/program.h"

#include <map>
#include <span>
#include <stdexcept>

namespace ptxscope {
namespace {

constexpr u32 kMostSlots = 1U << 22;
constexpr u32 kMostElementBytes = 16;

void require(bool holds, const std::string& what) {
  if (!holds) throw std::invalid_argument(what);
}

std::vector<Operation> control_operations() {
  return {{.name = "branch", .flow = Flow::branch},
          {.name = "table", .flow = Flow::table, .sources = 1},
          {.name = "call", .flow = Flow::call, .sources = 1},
          {.name = "ret", .flow = Flow::ret},
          {.name = "exit", .flow = Flow::exit},
          {.name = "barrier", .flow = Flow::barrier, .sources = 3},
          {.name = "converge", .flow = Flow::converge, .sources = 1}};
}

const Operation& operation_named(std::string_view name) {
  static const auto known = [] {
    std::map<std::string, Operation, std::less<>> all;
    for (auto family : {
             access_operations,
             async_copy_operations,
             atomic_operations,
             bulk_operations,
             cluster_operations,
             control_operations,
             library_operations,
             matrix_operations,
             mbarrier_operations,
             proxy_operations,
             pure_operations,
             tcgen05_operations,
             tensor_copy_operations,
             tensor_move_operations,
             texture_operations,
             warp_operations,
             warpgroup_operations,
             wgmma_operations,
         }) {
      for (const Operation& each : family()) all.emplace(each.name, each);
    }
    return all;
  }();
  const auto found = known.find(name);
  require(found != known.end(), "no operation " + std::string(name));
  return found->second;
}

u32 below(u64 number, u64 limit) {
  require(number < limit, "a number is out of range");
  return u32(number);
}

template <class Enum>
Enum up_to(u64 number, Enum last) {
  return Enum(below(number, u32(last) + 1));
}

Register register_of(u64 word, u32 slots) { return {below(word / 2, slots), word % 2 != 0}; }

// Takes the operation's own from the front of `operands`.
Op decoded(const EncodedOp& given, std::span<const u64>& operands, const Operation& operation,
           u32 slots) {
  auto take = [&](u64 length) {
    const auto own = operands.first(below(length, operands.size() + 1));
    operands = operands.subspan(length);
    return own;
  };
  Op op;
  op.pure = operation.pure;
  op.spread = operation.spread;
  op.handler = operation.handler;
  op.update = operation.update;
  op.flow = operation.flow;
  op.guard = register_of(given.guard, slots).slot;
  op.negated = given.negated != 0;
  op.space = up_to(given.space, Space::local);
  op.order = up_to(given.order, Order::acq_rel);
  op.scope = up_to(given.scope, Scope::gpu);
  op.size = below(given.size, kMostElementBytes + 1);
  op.mode = u32(given.mode);
  op.immediate = given.immediate;
  for (const u64 word : take(given.results)) op.results.push_back(register_of(word, slots));
  for (const u64 word : take(given.sources)) op.sources.push_back(register_of(word, slots));
  for (const u64 word : take(given.table)) op.table.push_back(u32(word));
  require(op.results.size() >= operation.results && op.sources.size() >= operation.sources &&
              (operation.is_valid == nullptr || operation.is_valid(op)),
          "wrong operands for " + operation.name);
  if (operation.handler_for != nullptr) op.handler = operation.handler_for(op);
  if (op.pure != nullptr) {
    require(op.sources.size() <= op.inputs.size(), "too many sources for " + operation.name);
    op.result = op.results[0];
    for (size_t n = 0; n < op.sources.size(); ++n) op.inputs[n] = op.sources[n].slot;
  }
  return op;
}

}  // namespace

Program::Program(const EncodedProgram& given) {
  std::string_view names = given.names;
  std::vector<const Operation*> operations;
  for (size_t end = 0; (end = names.find(' ')) != std::string_view::npos;) {
    operations.push_back(&operation_named(names.substr(0, end)));
    has_agents = has_agents || operations.back()->is_agent;
    names.remove_prefix(end + 1);
  }
  slots = std::max<u32>(below(given.slots, kMostSlots), kFirstConstant);
  first_variable_slot = below(given.first_variable_slot, slots + 1);
  acquires = given.acquires != 0;
  for (u64 n = 0; n < given.uniform_count; ++n)
    uniforms.push_back(register_of(given.uniforms[n], slots));
  for (u64 n = 0; n < given.lane_constant_count; ++n) {
    const u64* own = given.lane_constants + n * (1 + kLanes);
    auto& [slot, values] = lane_constants.emplace_back();
    slot = register_of(own[0], slots).slot;
    std::copy_n(own + 1, kLanes, values.begin());
  }
  ops.resize(given.op_count);
  entry = below(given.entry, ops.size());
  std::span operands(given.operands, given.operand_count);
  for (u32 site = 0; site < ops.size(); ++site) {
    const EncodedOp& own = given.ops[site];
    const Operation& operation = *operations[below(own.operation, operations.size())];
    Op& op = ops[site] = decoded(own, operands, operation, slots);
    op.site = site;
    if (op.flow == Flow::branch) require(op.table.size() == 1, "a branch needs one target");
    if (op.flow == Flow::branch || op.flow == Flow::table || op.flow == Flow::call) {
      for (const u32 target : op.table) require(target < ops.size(), "a target is out of range");
    }
  }
  require(ops.back().flow == Flow::exit && ops.back().guard == kZero, "the program has no end");
  for (size_t site = ops.size() - 1; site-- > 0;) {
    Op& op = ops[site];
    if (op.pure != nullptr && op.guard == kZero) op.straight = ops[site + 1].straight + 1;
  }
}

}  // namespace ptxscope
