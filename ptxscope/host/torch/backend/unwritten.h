// Follows unwritten elements through one of PyTorch's operations. The operation is tried with other
// values in their places, and each element of a result that then changes is unwritten too.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <map>

#include "aliases.h"

namespace ptxscope {

class Unwritten {
 public:
  // Says whether an operation's argument is only written.
  using IsTarget = std::function<bool(size_t)>;
  // Runs the operation on the host's tensors. Gives its results, and then what it wrote in place.
  using Trial = std::function<std::vector<at::Tensor>(const c10::Stack&)>;

  // It comes before the operation runs.
  Unwritten(const c10::Stack& arguments, const IsTarget& is_target) : arguments_(arguments) {
    for (size_t n = 0; n < arguments.size(); ++n) {
      for_dense(arguments[n], [&](const at::Tensor& each) {
        if (is_target(n) || !may_be_unwritten(each) || !load(each)) return;
        const at::Tensor elements = bytes_in(masks_.at(key(each)), each).any(-1).to(c10::kBool);
        const auto found = elements.count_nonzero().item<int64_t>();
        if (found != 0) read_[each.unsafeGetTensorImpl()] = elements;
        count += found;
      });
    }
    // A target keeps its marks outside the view. A pattern does that unaided.
    for (size_t n = 0; n < arguments.size(); ++n) {
      for_dense(arguments[n], [&](const at::Tensor& each) {
        const bool has_marks = count != 0 || is_marked(each.storage());
        if (is_target(n) && has_marks && !is_whole(each)) load(each);
      });
    }
  }

  // Finds what depends on the unwritten elements. Gives false for a result that is sparse, or whose
  // shape does.
  bool follow(const Trial& trial, bool is_pointwise) {
    std::vector<at::Tensor> first;
    for (const Fill fill : {Fill::own, Fill::zero, Fill::high, Fill::low}) {
      std::vector<at::Tensor> results;
      try {
        results = trial(filled(fill, is_pointwise));
      } catch (const std::exception&) {
        continue;  // it does not take these values
      }
      if (first.empty()) first = results;
      changed_.resize(first.size());
      for (size_t n = 0; n < first.size(); ++n) {
        if (results.size() != first.size() || results[n].sizes() != first[n].sizes() ||
            first[n].is_sparse()) {
          changed_.clear();
          return false;
        }
        if (first[n].numel() == 0) continue;
        const at::Tensor others = differing(first[n], results[n]);
        changed_[n] = changed_[n].defined() ? changed_[n].logical_or(others) : others;
      }
    }
    return !first.empty();
  }

  // After the operation, with the GPU's tensors in the order of a trial's.
  void mark(const std::vector<at::Tensor>& results) {
    std::map<const void*, c10::Storage> written;
    for (size_t n = 0; n < results.size() && !masks_.empty(); ++n) {
      const at::Tensor& each = results[n];
      const bool has_changed = n < changed_.size() && changed_[n].defined();
      if (!is_dense(each) || !(has_changed || masks_.count(key(each)) != 0)) continue;
      at::Tensor& mask = masks_[key(each)];
      if (!mask.defined()) mask = at::zeros({int64_t(each.storage().nbytes())}, c10::kByte);
      const at::Tensor own = bytes_in(mask, each);
      has_changed ? own.copy_(changed_[n].unsqueeze(-1).to(c10::kByte).mul(0xff)) : own.zero_();
      written.emplace(key(each), each.storage());
    }
    for (const auto& [data, storage] : written) {
      const at::Tensor& mask = masks_.at(data);
      if (!mask.any().item<bool>()) continue;
      send_journal();
      set_marked(storage, true);
      ask("ptxscopeMarkUnwritten", data, mask.numel(), mask.const_data_ptr());
    }
  }

  int64_t count = 0;  // of the unwritten elements that it is given to read

 private:
  enum class Fill : uint8_t { own, zero, high, low };

  static bool is_dense(const at::Tensor& tensor) {
    return tensor.is_cuda() && !tensor.is_sparse() && tensor.numel() != 0;
  }

  static bool is_whole(const at::Tensor& tensor) {
    return tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes();
  }

  template <class Visit>
  static void for_dense(const c10::IValue& value, Visit visit) {
    for_tensors(value, [&](const at::Tensor& each) {
      if (is_dense(each)) visit(each);
    });
  }

  static const void* key(const at::Tensor& tensor) { return tensor.storage().data(); }

  // A tensor's part of its storage's mask, with a last axis for each element's bytes.
  static at::Tensor bytes_in(const at::Tensor& mask, const at::Tensor& tensor) {
    std::vector<int64_t> sizes = tensor.sizes().vec();
    std::vector<int64_t> strides = tensor.strides().vec();
    for (int64_t& each : strides) each *= tensor.element_size();
    sizes.push_back(tensor.element_size());
    strides.push_back(1);
    return mask.as_strided(sizes, strides, tensor.storage_offset() * tensor.element_size());
  }

  static at::Tensor bytes_of(const at::Tensor& tensor) {
    const at::Tensor dense = tensor.resolve_conj().resolve_neg().contiguous();
    return dense.as_strided({dense.numel()}, {1}).view(c10::kByte).view({dense.numel(), -1});
  }

  static at::Tensor differing(const at::Tensor& a, const at::Tensor& b) {
    at::Tensor bits = bytes_of(a).ne(bytes_of(b)).any(-1).view(a.sizes());
    if (!a.is_floating_point()) return bits;
    return bits.logical_and(a.to(c10::kDouble).ne(b.to(c10::kDouble)));  // the zeros are equal
  }

  static double value_of(Fill fill, const at::Tensor& tensor, bool is_pointwise) {
    if (fill == Fill::zero) return 0;
    // Not every operation checks its indices.
    if (!tensor.is_floating_point()) return fill == Fill::low && is_pointwise ? -1 : 1;
    const bool is_half = tensor.scalar_type() == c10::kHalf;
    const double large = tensor.element_size() == 1 ? 200 : is_half ? 6e4 : 1e38;
    return fill == Fill::low ? -large : large;
  }

  // Asks ptxscope for the mask of a tensor's storage. Gives whether any of it is unwritten.
  bool load(const at::Tensor& tensor) {
    if (masks_.count(key(tensor)) != 0) return true;
    if (ask("ptxscopeFollowsUnwritten", 0) == 0) return false;
    const at::Tensor mask = at::zeros({int64_t(tensor.storage().nbytes())}, c10::kByte);
    send_journal();
    if (ask("ptxscopeReadUnwritten", key(tensor), mask.numel(), mask.data_ptr()) != 0) {
      return masks_.emplace(key(tensor), mask).second;
    }
    set_marked(tensor.storage(), false);
    return false;
  }

  // Copies of the arguments, since some operations write more than their schemas say.
  c10::Stack filled(Fill fill, bool is_pointwise) const {
    Aliases aliases(c10::kCPU);
    auto copy = [&](const at::Tensor& each) {
      const at::Tensor host = aliases.to_host(each);
      const auto found = read_.find(each.unsafeGetTensorImpl());
      if (found == read_.end()) return host.dim() == 0 && !each.is_cuda() ? host : host.clone();
      const at::Tensor own = host.clone(c10::MemoryFormat::Contiguous);
      if (fill == Fill::own) return own;
      const at::Tensor value = at::scalar_tensor(value_of(fill, each, is_pointwise), c10::kFloat);
      const at::Tensor bytes = bytes_of(own);
      const at::Tensor places = found->second.reshape({-1, 1});
      bytes.copy_(at::where(places, bytes_of(value.to(each.scalar_type())), bytes));
      return own;
    };
    c10::Stack stack;
    for (const c10::IValue& each : arguments_) stack.push_back(with_tensors(each, copy));
    return stack;
  }

  const c10::Stack& arguments_;
  std::map<const void*, at::Tensor> masks_;            // a byte for each of a storage's
  std::map<const c10::TensorImpl*, at::Tensor> read_;  // which of its elements are unwritten
  std::vector<at::Tensor> changed_;                    // the same, for each result
};

}  // namespace ptxscope
