#include "execution/program.h"

#include <map>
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

class Reader {
 public:
  explicit Reader(const std::vector<s64>& words) : words_(words) {}

  s64 next() {
    require(at_ < words_.size(), "the program ends early");
    return words_[at_++];
  }
  u32 below(u64 limit) {
    const u64 word = next();
    require(word < limit, "a number is out of range");
    return u32(word);
  }
  u32 length() { return below(words_.size()); }
  template <class Enum>
  Enum up_to(Enum last) {
    return Enum(below(u32(last) + 1));
  }
  std::vector<Register> registers(u32 slots) {
    std::vector<Register> found(length());
    for (Register& each : found) {
      const u32 word = below(u64{2} * slots);
      each = {word / 2, word % 2 != 0};
    }
    return found;
  }

 private:
  const std::vector<s64>& words_;
  size_t at_ = 0;
};

Op read_op(Reader& reader, const Operation& operation, u32 slots) {
  Op op;
  op.pure = operation.pure;
  op.spread = operation.spread;
  op.handler = operation.handler;
  op.flow = operation.flow;
  op.guard = reader.below(slots);
  op.negated = reader.next() != 0;
  op.space = reader.up_to(Space::local);
  op.order = reader.up_to(Order::acq_rel);
  op.scope = reader.up_to(Scope::gpu);
  op.size = reader.below(kMostElementBytes + 1);
  op.mode = u32(reader.next());
  op.immediate = reader.next();
  op.results = reader.registers(slots);
  op.sources = reader.registers(slots);
  op.table.resize(reader.length());
  for (u32& entry : op.table) entry = u32(reader.next());
  require(op.results.size() >= operation.results && op.sources.size() >= operation.sources &&
              (operation.is_valid == nullptr || operation.is_valid(op)),
          "wrong operands for " + operation.name);
  if (op.pure != nullptr) {
    require(op.sources.size() <= op.inputs.size(), "too many sources for " + operation.name);
    op.result = op.results[0];
    for (size_t n = 0; n < op.sources.size(); ++n) op.inputs[n] = op.sources[n].slot;
  }
  return op;
}

}  // namespace

Program::Program(const std::vector<s64>& words, std::string_view names) {
  std::vector<const Operation*> operations;
  for (size_t end = 0; (end = names.find(' ')) != std::string_view::npos;) {
    operations.push_back(&operation_named(names.substr(0, end)));
    has_agents = has_agents || operations.back()->is_agent;
    names.remove_prefix(end + 1);
  }
  Reader reader(words);
  slots = std::max<u32>(reader.below(kMostSlots), kFirstConstant);
  first_variable_slot = reader.below(slots + 1);
  acquires = reader.next() != 0;
  uniforms = reader.registers(slots);
  lane_constants.resize(reader.length());
  for (auto& [slot, values] : lane_constants) {
    slot = reader.below(slots);
    for (u32& value : values) value = u32(reader.next());
  }
  ops.resize(reader.length());
  entry = reader.below(ops.size());
  for (u32 site = 0; site < ops.size(); ++site) {
    Op& op = ops[site] = read_op(reader, *operations[reader.below(operations.size())], slots);
    op.site = site;
    if (op.flow == Flow::branch) require(op.table.size() == 1, "a branch needs one target");
    if (op.flow == Flow::branch || op.flow == Flow::table || op.flow == Flow::call) {
      for (const u32 target : op.table) require(target < ops.size(), "a target is out of range");
    }
  }
  require(ops.back().flow == Flow::exit && ops.back().guard == kZero, "the program has no end");
}

}  // namespace ptxscope
