// Stands in for PyTorch's header with tensors, and only the operators that the source names. That
// takes a quarter of the time. A file that does not compile with it is given a fuller one.
#pragma once

#define PTXSCOPE_IN_BARE_HEADER
#pragma push_macro("AT_PER_OPERATOR_HEADERS")
#undef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <ptxscope_operators.h>
#include_next <torch/types.h>
#pragma pop_macro("AT_PER_OPERATOR_HEADERS")
#undef PTXSCOPE_IN_BARE_HEADER

#include <ptxscope_extras.h>

// Here `torch::zeros` is `at::zeros`, and so on. They differ in these two ways, which must not
// compile.
namespace torch {
struct NeedsTheWholeHeader;
extern NeedsTheWholeHeader tensor;
}  // namespace torch
#pragma GCC poison requires_grad
