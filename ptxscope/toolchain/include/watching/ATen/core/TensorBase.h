// PyTorch's header, but it tells our backend of each tensor whose address is taken for writing. A
// kernel gets only the address, and this is how its writes are held to the view.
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

// These are otherwise compiled into libtorch, where a call that is not inlined would go.
// `const_data_ptr` checks the type.
template <typename T>
C10_ALWAYS_INLINE T* at::TensorBase::mutable_data_ptr() const {
  const_data_ptr<T>();
  return static_cast<T*>(mutable_data_ptr());
}

template <typename T>
C10_ALWAYS_INLINE T* at::TensorBase::data_ptr() const {
  return mutable_data_ptr<T>();
}
