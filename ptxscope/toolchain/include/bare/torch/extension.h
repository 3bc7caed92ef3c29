// Our torch/types.h has pybind11 too, if the source uses that.
#include <torch/types.h>
