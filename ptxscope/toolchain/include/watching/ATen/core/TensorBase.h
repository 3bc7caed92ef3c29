// PyTorch's header, but it tells our backend of each tensor whose untyped address is taken. A
// kernel gets only the address, and this is how it is held to the view.
#pragma once

#include <ATen/StorageUtils.h>
#include <c10/core/TensorImpl.h>

// Null where the extension is run without ptxscope.
extern "C" __attribute__((weak, visibility("default"))) void ptxscope_note_view(
    const c10::TensorImpl*);

inline void* ptxscope_noted_data(c10::TensorImpl* tensor) {
  if (ptxscope_note_view != nullptr) ptxscope_note_view(tensor);
  return tensor->mutable_data();
}

// Its one use there is `return this->unsafeGetTensorImpl()->mutable_data();`.
#define mutable_data() mutable_data() ? ptxscope_noted_data(unsafeGetTensorImpl()) : nullptr
#include_next <ATen/core/TensorBase.h>
#undef mutable_data
