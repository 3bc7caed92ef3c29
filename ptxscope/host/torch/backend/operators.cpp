// PyTorch's own operations on GPU tensors. Each runs its CPU kernel on the same bytes.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/ops/empty_native.h>
#include <ATen/ops/empty_strided_native.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <list>

#include "unwritten.h"

namespace ptxscope {
namespace {

using c10::DispatchKey;
using Names = std::set<std::string_view>;

// They have no CPU kernel of their own, and would choose one by the device.
const Names kChoosers = {"copy_", "convolution", "convolution_backward", "record_stream"};
// Before PyTorch 2.5 these have kernels for CUDA, though their tensors are the host's.
const Names kPinners = {"is_pinned", "_pin_memory"};
const Names kTouchNoData = {"resize_", "set_", "is_set_to", "record_stream"};
const Names kOverwriters = {"copy_", "fill_", "zero_"};
const Names kFloatsOnly = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "addmv", "dot", "vdot"};

thread_local bool is_on_cpu = false;  // inside an operation's CPU kernel

struct Captured {
  c10::OperatorHandle op;
  c10::Stack arguments, results;
};

auto& captured = *new std::map<Word, std::list<Captured>>;  // by graph
std::atomic<Word> capturing = 0;

const char* name_of(const c10::OperatorHandle& op) {
  return op.operator_name().name.c_str() + std::strlen("aten::");
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

bool is_only_written(const c10::OperatorHandle& op, size_t argument) {
  const c10::Argument& declared = op.schema().arguments()[argument];
  return is_written(declared) && (declared.is_out() || kOverwriters.count(name_of(op)) != 0 ||
                                  op.hasTag(at::Tag::nondeterministic_seeded));
}

bool touches_data(const c10::OperatorHandle& op) {
  const auto& results = op.schema().returns();
  const bool is_view =
      !results.empty() && results[0].alias_info() != nullptr && !is_written(results[0]);
  return !is_view && kTouchNoData.count(name_of(op)) == 0;
}

// Raises what a GPU would, and the CPU would not.
void check_arguments(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  const std::string_view name = name_of(op);
  if (name == "copy_" || name == "copy_sparse_to_sparse_") return;
  for (size_t n = 0; n < arguments.size(); ++n) {
    const c10::Argument& declared = op.schema().arguments()[n];
    const bool may_be_anywhere = arguments[n].isOptionalTensorList() ||  // indices
                                 declared.name().find("lengths") != std::string::npos;
    for_tensors(arguments[n], [&](const at::Tensor& each) {
      const bool is_scalar = each.dim() == 0 && !is_written(declared);
      TORCH_CHECK(each.is_cuda() || is_scalar || may_be_anywhere,
                  "Expected all tensors to be on the same device, but found at least two devices, "
                  "cuda:0 and ",
                  each.device(), "! (in argument ", declared.name(), " of ", name, ")");
      TORCH_CHECK_NOT_IMPLEMENTED(
          !(c10::isIntegralType(each.scalar_type(), true) && kFloatsOnly.count(name) != 0), '"',
          name, "_cuda\" not implemented for '", each.scalar_type(), "'");
    });
  }
}

// Has the CPU's kernel draw from the GPU's generator. Gives any state to put back afterwards.
at::Tensor lend_generator(const c10::OperatorHandle& op, c10::Stack& stack) {
  if (const std::optional<int> place = op.schema().argumentIndexWithName("generator")) {
    c10::IValue& given = stack[*place];
    const bool is_given = given.isGenerator() && given.toGenerator().defined();
    given = at::detail::createCPUGenerator(
        next_seed(is_given ? given.toGenerator() : default_generator()));
    return {};
  }
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) return {};
  at::Generator own = at::detail::getDefaultCPUGenerator();
  at::Tensor state = own.get_state();
  own.set_current_seed(next_seed(default_generator()));
  return state;
}

c10::Stack run_on_host(const c10::OperatorHandle& op, const c10::Stack& arguments, Aliases& aliases,
                       bool is_meta) {
  c10::Stack stack;
  for (const c10::IValue& each : arguments) stack.push_back(aliases.to_host(each));
  const at::Tensor state = is_meta ? at::Tensor() : lend_generator(op, stack);
  const auto restore = c10::make_scope_exit([&, before = std::exchange(is_on_cpu, true)] {
    is_on_cpu = before;
    if (state.defined()) at::Generator(at::detail::getDefaultCPUGenerator()).set_state(state);
  });
  const auto widens = op.schema().argumentIndexWithName("half_to_float");
  if (widens && stack[*widens].toBool()) {
    stack[0] = stack[0].toTensor().to(c10::kFloat);
    stack[*widens] = false;
  }
  op.callBoxed(stack);
  return stack;
}

void note_accesses(const c10::OperatorHandle& op, const c10::Stack& arguments,
                   const c10::Stack& results) {
  auto note = [&](const c10::IValue& value, bool writes) {
    for_tensors(value, [&](const at::Tensor& each) {
      // Only a copy leaves the host's memory for the device to read later.
      const bool is_queued = each.is_cuda() || name_of(op) == std::string_view("copy_");
      if (is_queued && !each.is_sparse()) note_access(each, writes, name_of(op));
    });
  };
  for (size_t n = 0; n < arguments.size(); ++n) {
    note(arguments[n], is_written(op.schema().arguments()[n]));
  }
  for (const c10::IValue& each : results) note(each, true);
}

bool copies_pinned(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  if (name_of(op) != std::string_view("copy_")) return false;
  const at::Tensor& host = arguments[arguments[0].toTensor().is_cuda() ? 1 : 0].toTensor();
  return !host.is_cuda() && !host.is_sparse() && is_pinned(host.const_data_ptr());
}

bool makes_host_wait(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  if (name_of(op) != std::string_view("copy_")) {
    return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
  }
  const bool is_queued = arguments[2].toBool() && copies_pinned(op, arguments);
  return !(arguments[0].toTensor().is_cuda() && arguments[1].toTensor().is_cuda()) && !is_queued;
}

// The values that an operation has taken to the host.
void report_reads(const c10::OperatorHandle& op, const c10::Stack& arguments, Aliases& aliases) {
  const std::string_view name = name_of(op);
  if (name == "_local_scalar_dense") report_read(aliases.to_host(arguments[0].toTensor()));
  if (name == "copy_" && !arguments[0].toTensor().is_cuda() &&
      !arguments[1].toTensor().is_sparse()) {
    report_read(aliases.to_host(arguments[1].toTensor()));
  }
}

// An operation's results, and then what it has written in place.
std::vector<at::Tensor> products_of(const c10::OperatorHandle& op, const c10::Stack& arguments,
                                    const c10::Stack& results) {
  std::vector<at::Tensor> found;
  auto add = [&](const at::Tensor& each) { found.push_back(each); };
  for (const c10::IValue& each : results) for_tensors(each, add);
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (is_written(op.schema().arguments()[n])) for_tensors(arguments[n], add);
  }
  return found;
}

// Reports the unwritten elements that reach the host, and finds which results the others reach.
Unwritten follow_unwritten(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  Unwritten unwritten(arguments, [&](size_t n) { return is_only_written(op, n); });
  if (unwritten.count == 0) return unwritten;
  auto trial = [&](const c10::Stack& own) {
    Aliases aliases(c10::kCPU);
    return products_of(op, own, run_on_host(op, own, aliases, false));
  };
  const bool decides = op.hasTag(at::Tag::data_dependent_output);
  const bool leaves =
      name_of(op) == std::string_view("copy_") && !arguments[0].toTensor().is_cuda();
  const bool is_random = op.hasTag(at::Tag::nondeterministic_seeded);  // trials would draw too
  if (decides || leaves || is_random || !unwritten.follow(trial, op.hasTag(at::Tag::pointwise))) {
    send_journal();
    ask("ptxscopeUnwrittenEscapes", name_of(op), unwritten.count, decides);
  }
  return unwritten;
}

// What lies above the backend has had its turn.
c10::impl::ExcludeDispatchKeyGuard below_autograd() {
  return c10::impl::ExcludeDispatchKeyGuard(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                            c10::autocast_dispatch_keyset | c10::python_ks);
}

// Runs in a graph's turn, while ptxscope waits. It leaves what it did, or its error, in `said`.
void replay(const Captured* node, const char** said) {
  thread_local std::string text;
  try {
    const auto guard = below_autograd();
    Aliases aliases(c10::kCPU);
    const c10::Stack results = run_on_host(node->op, node->arguments, aliases, false);
    for (size_t n = 0; n < results.size(); ++n) {
      std::vector<at::Tensor> values;
      for_tensors(results[n], [&](const at::Tensor& each) { values.push_back(each); });
      size_t next = 0;
      for_tensors(node->results[n],
                  [&](const at::Tensor& each) { aliases.to_host(each).copy_(values.at(next++)); });
    }
    note_accesses(node->op, node->arguments, node->results);
    for (size_t n = 0; n < node->arguments.size(); ++n) {  // work in place reads too
      for_tensors(node->arguments[n], [&](const at::Tensor& each) {
        const bool is_read = each.is_cuda() && !each.is_sparse() && !is_only_written(node->op, n);
        if (is_read) note_access(each, false, name_of(node->op));
      });
    }
    text = "{" + take_changes() + "}";
  } catch (const c10::Error& error) {
    text = error.what_without_backtrace();
  }
  *said = text.c_str();
}

// A later change to a tensor's shape must not reach the graph.
c10::Stack frozen(const c10::Stack& values) {
  c10::Stack copies;
  for (const c10::IValue& each : values) {
    copies.push_back(with_tensors(each, [](const at::Tensor& own) { return own.tensor_data(); }));
  }
  return copies;
}

void capture(const c10::OperatorHandle& op, const c10::Stack& arguments,
             const c10::Stack& results) {
  static const char* said = nullptr;
  const Captured& node =
      captured[capturing].emplace_back(Captured{op, frozen(arguments), frozen(results)});
  check(ask("ptxscopeCapture", current_stream(), replay, &node, &said));
}

bool is_capturing() {
  int status = 0;
  if (capturing != 0) check(ask("cudaStreamIsCapturing", current_stream(), &status));
  return status != 0;
}

void operate(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto& declared = op.schema().arguments();
  const c10::Stack arguments = torch::jit::pop(*stack, declared.size());
  const std::string_view name = name_of(op);
  if (name == "record_stream") {
    const at::Tensor& used = arguments[0].toTensor();
    return record_stream((used.is_sparse() ? used._values() : used).storage().data(),
                         arguments[1].toStream().id());
  }
  follow_fork();
  check_arguments(op, arguments);
  const auto guard = below_autograd();
  const bool has_work = touches_data(op);
  const bool is_captured = has_work && is_capturing();
  const bool waits = has_work && makes_host_wait(op, arguments);
  // Only some forms of those with a dynamic shape wait, and those have no meta kernel.
  if (is_captured && waits && !op.hasTag(at::Tag::dynamic_output_shape)) finish_operation(true);
  const bool lifts_guard = !is_captured && copies_pinned(op, arguments);
  if (lifts_guard) ask("ptxscopeLiftGuard", true);
  const auto restore = c10::make_scope_exit([&] {
    if (!lifts_guard) return;
    send_journal();
    ask("ptxscopeLiftGuard", false);
  });
  Aliases aliases(is_captured ? c10::kMeta : c10::kCPU);
  aliases.keeps_contents = !has_work;
  std::optional<Unwritten> unwritten;
  if (has_work && !is_captured) unwritten.emplace(follow_unwritten(op, arguments));
  c10::Stack results = is_captured && name == "copy_"
                           ? c10::Stack{aliases.to_host(arguments[0])}
                           : run_on_host(op, arguments, aliases, is_captured);
  if (!is_captured) report_reads(op, arguments, aliases);
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (!is_written(declared[n])) continue;
    for_tensors(arguments[n], [&](const at::Tensor& each) { aliases.update(each); });
  }
  for (c10::IValue& each : results) {
    each = with_tensors(each, [&](const at::Tensor& own) { return aliases.to_gpu(own); });
  }
  if (is_captured) {
    capture(op, arguments, results);
  } else if (unwritten) {
    note_accesses(op, arguments, results);
    unwritten->mark(products_of(op, arguments, results));
    finish_operation(waits);
  }
  stack->insert(stack->end(), results.begin(), results.end());
}

using Type = std::optional<c10::ScalarType>;
using Layout = std::optional<c10::Layout>;
using Place = std::optional<c10::Device>;
using Format = std::optional<c10::MemoryFormat>;

at::Tensor empty(c10::IntArrayRef sizes, Type type, Layout, Place device, std::optional<bool>,
                 Format format) {
  return at::detail::empty_cuda(sizes, c10::dtype_or_default(type), device, format);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, Type type, Layout,
                         Place device, std::optional<bool>) {
  return at::detail::empty_strided_cuda(sizes, strides, c10::dtype_or_default(type), device);
}

// So that what is unwritten on the host is still so once it has been moved.
at::Tensor poisoned(at::Tensor tensor) {
  if (!is_on_cpu) mark_unwritten(tensor.storage(), tensor.scalar_type());
  return tensor;
}

at::Tensor empty_on_host(c10::IntArrayRef sizes, Type type, Layout layout, Place device,
                         std::optional<bool> is_pinned, Format format) {
  return poisoned(at::native::empty_cpu(sizes, type, layout, device, is_pinned, format));
}

at::Tensor empty_strided_on_host(c10::IntArrayRef sizes, c10::IntArrayRef strides, Type type,
                                 Layout layout, Place device, std::optional<bool> is_pinned) {
  return poisoned(at::native::empty_strided_cpu(sizes, strides, type, layout, device, is_pinned));
}

torch::Library& library_for(DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void register_operators() {
  Silence silence;  // PyTorch warns of a kernel that replaces its own
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  torch::Library& dense = library_for(DispatchKey::CUDA);
  torch::Library& sparse = library_for(DispatchKey::SparseCUDA);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || kPinners.count(name_of(*op)) != 0) continue;
    const std::string whole = c10::toString(name);
    auto has = [&](DispatchKey key) { return op->hasKernelForDispatchKey(key); };
    const bool chooses = kChoosers.count(name_of(*op)) != 0 && name.overload_name.empty();
    if (has(DispatchKey::CPU) || has(DispatchKey::CUDA) || chooses) {
      dense.impl(whole.c_str(), torch::CppFunction::makeFromBoxedFunction<operate>());
    }
    if (has(DispatchKey::SparseCPU) || has(DispatchKey::SparseCUDA)) {
      sparse.impl(whole.c_str(), torch::CppFunction::makeFromBoxedFunction<operate>());
    }
  }
  dense.impl("empty.memory_format", empty).impl("empty_strided", empty_strided);
  library_for(DispatchKey::CPU)
      .impl("empty.memory_format", empty_on_host)
      .impl("empty_strided", empty_strided_on_host);
}

// 0 ends the capture.
PTXSCOPE_API void ptxscope_capture_for(Word graph) {
  capturing = graph;
  keep_freed_for(graph);
}

PTXSCOPE_API void ptxscope_release_graph(Word graph) {
  captured.erase(graph);
  release_kept(graph);
}

}  // namespace ptxscope
