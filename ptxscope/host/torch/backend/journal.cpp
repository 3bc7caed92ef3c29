// Tells ptxscope what PyTorch has done on the CPU since the last call, and who is calling.
#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <set>

#include "backend.h"

namespace ptxscope {
namespace {

// Python's: it writes the caller and the test, as members of a JSON object.
using Describe = void (*)(char* text, Word room);
constexpr Word kMostDescribed = 1 << 14;

std::atomic<Describe> describe = nullptr;
bool is_recorded = false;
// Until there is a second stream, the order of operations matters to nothing.
std::atomic<bool> made_stream = false;
thread_local std::string caller;
thread_local std::set<std::string> taken_views;

// It takes Python's lock, so it comes before any of ours.
void find_caller() {
  std::array<char, kMostDescribed> text;
  text[0] = 0;
  if (const Describe python = describe) python(text.data(), text.size());
  caller = text.data();
}

std::string journal(bool is_late) {
  return c10::str(
      "{", caller, take_changes(), ",\"views\":[", c10::Join(",", std::exchange(taken_views, {})),
      "]", ",\"stream\":", current_stream(), ",\"is_late\":", is_late ? "true" : "false", "}");
}

void before_call(const char* name) {
  if (std::strstr(name, "Error") != nullptr) return;
  follow_fork();
  send_journal();
  if (std::strstr(name, "StreamCreate") != nullptr) made_stream = true;
}

}  // namespace

bool has_side_streams() { return made_stream; }

void send_journal() {
  find_caller();
  exclusively([] {
    const std::string text = journal(!made_stream);
    ask("ptxscopeJournal", text.data(), text.size());
  });
}

void finish_operation(bool host_waits) {
  if (host_waits) return check(ask("cudaStreamSynchronize", current_stream()));
  if (made_stream) send_journal();
}

void report_read(const at::Tensor& values) {
  if (!is_recorded || values.numel() == 0) return;
  const at::Tensor dense = values.resolve_conj().resolve_neg().contiguous();
  send_journal();
  ask("ptxscopeReadBack", dense.const_data_ptr(), dense.nbytes(),
      c10::toString(dense.scalar_type()));
}

PTXSCOPE_API void ptxscope_attach(Describe python, bool records) {
  describe = python;
  is_recorded = records;
  attach({before_call, copy_parents_memory});
}

// An extension has taken this tensor's address.
PTXSCOPE_API void ptxscope_note_view(const c10::TensorImpl* tensor) {
  if (!tensor->is_cuda() || !tensor->has_storage()) return;
  taken_views.insert(c10::str('[', Word(tensor->data()), ',', tensor->itemsize(), ',',
                              tensor->sizes(), ',', tensor->strides(), ']'));
}

// An extension finds these before libtorch's own `data_ptr<T>` and its like, however it was built.
#define PTXSCOPE_NOTES_VIEW(symbol)                                                           \
  PTXSCOPE_API void* symbol(const at::TensorBase* tensor) {                                   \
    static const auto own = reinterpret_cast<decltype(&(symbol))>(dlsym(RTLD_NEXT, #symbol)); \
    ptxscope_note_view(tensor->unsafeGetTensorImpl());                                        \
    return own(tensor);                                                                       \
  }
#include "address_takers.inc"

PTXSCOPE_API void ptxscope_detach() { describe = nullptr; }

PTXSCOPE_API void ptxscope_send_journal() { before_call(""); }

}  // namespace ptxscope
