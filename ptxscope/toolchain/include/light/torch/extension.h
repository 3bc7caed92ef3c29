// Stands in for PyTorch's header in a CUDA file that needs neither pybind11 nor torch::nn, which
// take half of nvcc's time. A file that does not compile with it is given the real one.
#pragma once

#include <torch/library.h>
#include <torch/types.h>

// Bindings in a header of the user's would compile, and then take no tensor.
#pragma GCC poison pybind11 PYBIND11_MODULE
