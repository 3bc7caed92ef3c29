"""CUDA sources that include the real PyTorch's headers."""

from tests.support import cli

EXTENSION = """#include "common.h"
#if !defined(__CUDA_NO_HALF_OPERATORS__) || defined(__CUDA_NO_HALF2_OPERATORS__)
#error neither PyTorch's flags nor the user's may be lost
#endif

template <typename scalar_t>
__global__ void scale(scalar_t* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = y[i] * 3;
}

void run(torch::Tensor y) {
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(y.scalar_type(), "scale", [&] {
    scale<<<1, 32>>>(y.data_ptr<scalar_t>(), y.numel());
  });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""


def test_an_extension_compiles_with_no_include_flags(tmp_path):
    (tmp_path / "common.h").write_text(
        "#include <torch/extension.h>\n#include <c10/cuda/CUDAGuard.h>\n"
    )
    (tmp_path / "scale.cu").write_text(EXTENSION)
    # One compile only: these headers take most of a minute.
    said = cli("inspect", tmp_path / "scale.cu", "--", "-U__CUDA_NO_HALF2_OPERATORS__").stdout
    assert all(f"scale<{name}>" in said for name in ("float", "double", "c10::Half"))
