// One operation's GPU tensors as CPU tensors on the same bytes, and its results as GPU tensors.
#pragma once

#include <ATen/SparseTensorImpl.h>
#include <ATen/core/ivalue.h>

#include "backend.h"

namespace ptxscope {

// Applies `change` to a value's tensors, which may be in a list.
template <class Change>
c10::IValue with_tensors(const c10::IValue& value, Change change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (size_t n = 0; n < list.size(); ++n) list.set(n, with_tensors(list.get(n), change));
  return list;
}

template <class Visit>
void for_tensors(const c10::IValue& value, Visit visit) {
  with_tensors(value, [&](const at::Tensor& each) {
    visit(each);
    return each;
  });
}

class Aliases {
 public:
  // Those on the meta device have no bytes, and give only the shapes of results.
  explicit Aliases(c10::DeviceType host) : host_(host) {}

  c10::IValue to_host(const c10::IValue& value) {
    if (value.isDevice() && value.toDevice().is_cuda()) {
      require_gpu(value.toDevice().index());
      return c10::Device(host_);
    }
    if (value.isStorage()) return to_host(value.toStorage());
    return with_tensors(value, [&](const at::Tensor& each) { return to_host(each); });
  }

  at::Tensor to_host(const at::Tensor& tensor) {
    if (!tensor.is_cuda()) return tensors_.emplace_back(tensor, tensor).second;
    for (const auto& [own, alias] : tensors_) {
      if (own.is_same(tensor)) return alias;
    }
    at::Tensor alias = like(tensor, host_, [&](const auto& part) { return to_host(part); });
    return tensors_.emplace_back(tensor, std::move(alias)).second;
  }

  at::Tensor to_gpu(const at::Tensor& tensor) {
    for (const auto& [own, alias] : tensors_) {
      if (alias.is_same(tensor)) return own;
    }
    TORCH_CHECK_NOT_IMPLEMENTED((tensor.layout() == c10::kStrided || tensor.is_sparse()) &&
                                    !tensor.is_quantized() && !tensor.is_nested(),
                                "ptxscope's GPU holds only dense and sparse COO tensors");
    if (tensor._is_zerotensor()) return to_gpu(tensor.new_zeros(tensor.sizes()));
    type_ = tensor.scalar_type();
    return like(tensor, c10::kCUDA, [&](const auto& part) { return to_gpu(part); });
  }

  // After an operation that may have resized an argument, or given it another storage.
  void update(const at::Tensor& tensor) {
    if (!tensor.is_cuda()) return;
    const at::Tensor alias = to_host(tensor);
    type_ = tensor.scalar_type();
    if (tensor.is_sparse()) {
      return copy_sparse(alias, tensor, [&](const auto& part) { return to_gpu(part); });
    }
    const c10::Storage storage = to_gpu(alias.storage());
    if (!storage.is_alias_of(tensor.storage())) {
      tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
    }
    if (tensor.sizes() != alias.sizes() || tensor.strides() != alias.strides() ||
        tensor.storage_offset() != alias.storage_offset()) {
      copy_shape(alias, tensor);
    }
  }

 private:
  struct Shared {
    c10::Storage gpu, host;
    const void* data;  // of the host's, when the two were last alike
  };

  c10::Storage to_host(const c10::Storage& storage) {
    if (storage.device_type() != c10::kCUDA) return storage;
    for (const Shared& each : storages_) {
      if (each.gpu.is_alias_of(storage)) return each.host;
    }
    void* data = host_ == c10::kCPU ? const_cast<void*>(storage.data()) : nullptr;
    const c10::Storage alias(c10::Storage::use_byte_size_t(), storage.nbytes(),
                             c10::DataPtr(data, host_), c10::GetAllocator(host_),
                             storage.resizable());
    return storages_.emplace_back(Shared{storage, alias, data}).host;
  }

  c10::Storage to_gpu(const c10::Storage& storage) {
    auto found = std::find_if(storages_.begin(), storages_.end(),
                              [&](const Shared& each) { return each.host.is_alias_of(storage); });
    if (found == storages_.end()) {
      const c10::Storage fresh(c10::Storage::use_byte_size_t(), storage.nbytes(),
                               device_allocator(), true);
      host_ == c10::kCPU ? set_type(fresh, type_) : mark_unwritten(fresh, type_);
      found = storages_.insert(found, {fresh, storage, nullptr});
    }
    size_t valid = storage.nbytes();
    if (found->gpu.nbytes() != storage.nbytes()) {
      valid = keeps_contents ? 0 : valid;
      resize(*found->gpu.unsafeGetStorageImpl(), storage.nbytes());
    }
    if (std::exchange(found->data, storage.data()) != storage.data() && valid != 0) {
      std::memcpy(found->gpu.mutable_data(), storage.data(), valid);
    }
    return found->gpu;
  }

  static void copy_shape(const at::Tensor& from, const at::Tensor& to) {
    to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                    from.storage_offset());
  }

  template <class Move>
  static void copy_sparse(const at::Tensor& from, const at::Tensor& to, Move move) {
    const auto& source = static_cast<at::SparseTensorImpl&>(*from.unsafeGetTensorImpl());
    auto& target = static_cast<at::SparseTensorImpl&>(*to.unsafeGetTensorImpl());
    target.raw_resize_(source.sparse_dim(), source.dense_dim(), from.sizes());
    target.set_indices_and_values_unsafe(move(source.indices()), move(source.values()));
    target.set_coalesced(source.coalesced());
  }

  // `move` takes a tensor or a storage to the other device.
  template <class Move>
  at::Tensor like(const at::Tensor& tensor, c10::DeviceType device, Move move) {
    const c10::DispatchKeySet keys(c10::computeDispatchKey({}, tensor.layout(), device));
    if (tensor.is_sparse()) {
      at::Tensor other = at::detail::make_tensor<at::SparseTensorImpl>(keys, tensor.dtype());
      copy_sparse(tensor, other, move);
      return other;
    }
    c10::Storage storage = move(tensor.storage());
    at::Tensor other;
    if (const at::Tensor* base = viewed(storage)) {  // a view has its base's keys
      other = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, std::move(storage),
                                                       base->key_set() - c10::python_ks,
                                                       tensor.dtype());
    } else {
      other = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, tensor.dtype());
    }
    copy_shape(tensor, other);
    other._set_conj(tensor.is_conj());
    other._set_neg(tensor.is_neg());
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      other.unsafeGetTensorImpl()->set_wrapped_number(true);
    }
    return other;
  }

  const at::Tensor* viewed(const c10::Storage& storage) const {
    for (const auto& [own, alias] : tensors_) {
      if (own.is_cuda() && own.has_storage() && own.storage().is_alias_of(storage)) return &own;
    }
    return nullptr;
  }

 public:
  bool keeps_contents = false;  // the operation writes nothing, so what it adds is unwritten

 private:
  c10::DeviceType host_;
  c10::ScalarType type_ = c10::kByte;  // of the tensor in hand
  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;
  std::vector<Shared> storages_;
};

}  // namespace ptxscope
