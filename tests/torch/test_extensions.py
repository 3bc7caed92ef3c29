"""PyTorch's extensions in C++ and CUDA. Each compile takes seconds, so there are few."""

import json
import shlex
import sys
import sysconfig
import venv

import pytest

from ptxscope.toolchain import tools
from tests.support import cli, cli_json, commit_all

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


INLINE = '''
import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/cuda/CUDAGuard.h>

__global__ void shift(const float* x, float* y, int n, at::PhiloxCudaState state) {
  if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] + state.offset_.val;
}

torch::Tensor run(torch::Tensor x, int n) {
  TORCH_CHECK(x.is_cuda() && at::cuda::getCurrentDeviceProperties()->major == 8);
  const at::cuda::CUDAGuard guard(x.device());
  auto y = torch::empty_like(x);
  auto state = at::get_generator_or_default<at::CUDAGeneratorImpl>(
      std::nullopt, at::cuda::detail::getDefaultCUDAGenerator())->philox_cuda_state(1);
  shift<<<1, 32, 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), y.data_ptr<float>(), n, state);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}
"""
run = load_inline("shifts", "torch::Tensor run(torch::Tensor, int);", CUDA, functions="run").run
x = torch.ones(8).cuda()
assert [run(x, 8)[7].item() for _ in range(2)] == [1, 5]
run(x, 9)
run(torch.empty_like(x), 8)
with torch.cuda.stream(torch.cuda.Stream()):
    y = run(x, 8)
y + 1
'''
FILL = """
#include <torch/extension.h>

struct Arguments { int n; void* y; };
__global__ void typed(float* y, int n) { if (threadIdx.x < n) y[threadIdx.x] = 1; }
__global__ void untyped(Arguments a) { if (threadIdx.x < a.n) ((float*)a.y)[threadIdx.x] = 1; }
__global__ void both(float* y, float* z) { y[threadIdx.x] = z[threadIdx.x] = 1; }
__global__ void copy(const float* x, float* y) { y[threadIdx.x * 8] = x[threadIdx.x * 8]; }

void copy_column(torch::Tensor x, torch::Tensor y, bool is_typed) {
  const float* from = is_typed ? x.const_data_ptr<float>() : (const float*)x.const_data_ptr();
  copy<<<1, 4>>>(from, y.mutable_data_ptr<float>());
}
void fill(torch::Tensor y, int n) { typed<<<1, 32>>>(y.data_ptr<float>(), n); }
void fill_any(torch::Tensor y, int n) { untyped<<<1, 32>>>({n, y.data_ptr()}); }
void fill_rows(torch::Tensor y) {
  float* whole = y.data_ptr<float>();
  typed<<<1, 32>>>(y[0].data_ptr<float>(), 8);
  typed<<<1, 32>>>(whole, 32);
}
void fill_beside(torch::Tensor y, long z) { both<<<1, 8>>>(y.data_ptr<float>(), (float*)z); }
"""
FILL_BINDING = """
#include <torch/extension.h>

void fill(torch::Tensor, int), fill_any(torch::Tensor, int), fill_rows(torch::Tensor);
void fill_beside(torch::Tensor, long), copy_column(torch::Tensor, torch::Tensor, bool);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("fill", fill).def("fill_any", fill_any).def("fill_rows", fill_rows).def("copy", copy_column);
  m.def("fill_beside", fill_beside).def("numbers", [] { return torch::tensor({1, 2}); });
}
"""
FILLS = """
import pytest, torch
from torch.utils.cpp_extension import load

fills = load("fills", ["binding.cpp", "fill.cu"])
assert fills.numbers().dtype == torch.int64  # which the bare header would make int32
cache = torch.zeros(4, 8, device="cuda")
with pytest.raises(RuntimeError, match="Float"):
    fills.fill(cache.double(), 1)
fills.fill(cache[1], 8)
fills.fill_rows(cache)
fills.fill_beside(cache[0], cache[2].data_ptr())
for _ in range(3):
    fills.fill(cache, 9)
fills.copy(cache[:, 1], cache[:, 0], True)
fills.copy(cache[:, 1], cache[:, 0], False)
fills.copy(cache[0, :4], torch.zeros_like(cache), True)  # reads past it
fills.fill(cache[0], 9)  # overruns
fills.fill_any(cache[:, :2], 8)  # overruns
"""
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

flags = {"nvcc": ["-gencode", "arch=compute_75,code=sm_75", "-gencode=arch=compute_90,code=sm_90"]}
extension = CUDAExtension("gains", ["binding.cpp", "gain.cu"], extra_compile_args=flags)
setup(name="gains", version="1", py_modules=[], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
BINDING = """
#include <ATen/core/Tensor.h>
#include <Python.h>
#include <torch/library.h>

void launch(float*, int);

void gain(at::Tensor x) { launch(x.data_ptr<float>(), x.numel()); }
TORCH_LIBRARY(gains, m) { m.def("gain(Tensor(a!) x) -> ()"); }
TORCH_LIBRARY_IMPL(gains, CUDA, m) { m.impl("gain", gain); }

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gains"};
PyMODINIT_FUNC PyInit_gains() { return PyModule_Create(&definition); }
"""
KERNEL = """
__global__ void gain(float* x, int n) {
  if (threadIdx.x < n) x[threadIdx.x] *= 2;
}
void launch(float* x, int n) { gain<<<1, 32>>>(x, n); }
"""
TEST = """
import torch, gains

def test_gain():
    torch.ops.gains.gain(x := torch.ones(20, device="cuda"))
    assert x[0] == 2
"""


@pytest.fixture
def nvcc_log(tmp_path, monkeypatch):
    spy, log = tmp_path / "nvcc", tmp_path / "log"
    spy.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {tools.find_nvcc().path} "$@"\n')
    spy.chmod(0o700)
    monkeypatch.setenv("PTXSCOPE_NVCC", str(spy))
    return log


def test_load_holds_a_kernel_to_the_views_that_it_is_given(tmp_path):
    for name, text in {"fill.cu": FILL, "binding.cpp": FILL_BINDING, "fills.py": FILLS}.items():
        (tmp_path / name).write_text(text)
    cli("run", "-o", "summary.json", "--", sys.executable, "fills.py", cwd=tmp_path, status=1)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["ending"]["status"] == 0
    faults = [each for kernel in summary["kernels"] for each in kernel["faults"]]
    kinds = {"overruns": "out-of-bounds", "reads past it": "unwritten"}
    lines = [(n, line.partition("# ")[2]) for n, line in enumerate(FILLS.splitlines(), 1)]
    found = sorted((each["kind"], each["caller"], each["count"]) for each in faults)
    assert found == sorted((kinds[why], f"fills.py:{n}", 1) for n, why in lines if why in kinds)


def test_load_inline_has_every_check_and_is_compiled_once(tmp_path, nvcc_log):
    (tmp_path / "shifts.py").write_text(INLINE)
    for _ in range(2):
        nvcc_log.write_text("")
        words = "run", "-o", "summary.json", "--", sys.executable, "shifts.py"
        cli(*words, cwd=tmp_path, status=1)
    assert "--version" in nvcc_log.read_text() and "cuda.cu" not in nvcc_log.read_text()
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["ending"]["status"] == 0
    faults = summary["kernels"][0]["faults"]
    assert [each["kind"] for each in faults] == ["out-of-bounds", "unwritten"]
    assert all("y[threadIdx.x] =" in each["source"] for each in faults)
    assert faults[0]["caller"] == f"shifts.py:{INLINE.splitlines().index('run(x, 9)') + 1}"
    assert [each["kind"] for each in summary["faults"]] == ["race"]


def test_an_extension_that_the_command_installs_is_reviewed_by_its_tests(tmp_path, nvcc_log):
    (root := tmp_path / "project").mkdir()
    files = {"setup.py": SETUP, "binding.cpp": BINDING, "gain.cu": KERNEL, "test_gain.py": TEST}
    for name, text in files.items():
        (root / name).write_text(text)
    commit_all(root)
    (root / "gain.cu").write_text(KERNEL.replace("< n", "< n - 1"))
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    python = shlex.quote(str(tmp_path / "env/bin/python"))
    command = f"{python} -m pip install --no-build-isolation --no-index -e . && {python} -m pytest"
    for _ in range(2):
        nvcc_log.write_text("")
        result = cli_json("diff", "--against", "main", "gain.cu", "--run", command, cwd=root)
    assert "--version" in nvcc_log.read_text() and "out.o" not in nvcc_log.read_text()
    outputs = result["kernels"][0]["outputs"]
    assert outputs["verdict"] == "differ" and "test_gain.py::test_gain" in outputs["caller"]
