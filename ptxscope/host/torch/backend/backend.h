// PyTorch's CUDA backend, for the emulated GPU. It is compiled against the user's own PyTorch.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>

#include <string>

#include "client.h"

#define PTXSCOPE_API extern "C" __attribute__((visibility("default")))

namespace ptxscope {

inline const c10::Device kGpu(c10::kCUDA, 0);

template <class... Arguments>
Word ask(const char* name, Arguments... arguments) {
  const Word words[] = {Word(arguments)...};
  return call(name, words, sizeof...(arguments));
}

// memory.cpp
c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);
void mark_unwritten(const c10::Storage& storage, c10::ScalarType type);
bool may_be_unwritten(const at::Tensor& tensor);
bool is_marked(const c10::Storage& storage);  // only ptxscope knows which bytes are unwritten
void set_marked(const c10::Storage& storage, bool is_marked);
void set_type(const c10::Storage& storage, c10::ScalarType type);
void resize(c10::StorageImpl& storage, size_t size);
void note_access(const at::Tensor& tensor, bool writes, const char* operation);
void record_stream(const void* data, Word stream);
void keep_freed_for(Word graph);  // until that is released; 0 ends it
void release_kept(Word graph);
std::string take_changes();  // as members of a JSON object
void copy_parents_memory(int parents_file, const char* arena);
void follow_fork();

// journal.cpp
bool has_side_streams();
void send_journal();
void finish_operation(bool host_waits);
void report_read(const at::Tensor& values);

// generators.cpp
const at::Generator& default_generator();
at::Generator new_generator();
uint64_t next_seed(const at::Generator& generator);  // for the CPU's, and moves it on

// streams.cpp
Word current_stream();
void require_gpu(c10::DeviceIndex index);
void check(Word error);

// operators.cpp
void register_operators();

}  // namespace ptxscope
