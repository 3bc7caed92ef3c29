"""Changes that hide from a careless comparison. None of them may be `identical` without a word."""

import pytest

import ptxscope
from ptxscope.sass.cubin import Cubin
from ptxscope.toolchain import tools
from tests.support import cli, commit_all, nvcc, write_pair

HIDDEN = """
__constant__ float «first[4], second[4]¦second[4], first[4]»;
__global__ void other_table_in_the_same_place(int i, float* y) { *y = «first¦second»[i]; }

__noinline__ __device__ void log__assert_fail(float* y, int v) { *y = v; }
__global__ void callee_named_like_assert(float* y, int a, int b) { log__assert_fail(y, «a¦b»); }

__device__ int assertMode, assertMask;
__global__ void variable_named_like_tritons(int* y) { *y = «assertMode¦assertMask»; }

__device__ float scaled(float x) { return x * «2.5f¦3.5f»; }
__device__ float (*pointer)(float) = scaled;
__global__ void callee_passed_by_the_host(float (*f)(float), float* y) { *y = f(*y); }

__device__ int pool[4] = {1, 2, 3, 4};
__device__ int* cursor = pool + «1¦2»;
__global__ void pointer_in_an_initializer(int* y) { *y = *cursor; }
"""
SHARED = """__global__ void k(float* y, int n) {
  __shared__ float tile[64];
  tile[threadIdx.x] = y[1] * 2.5f;
  __syncthreads();
  y[0] = tile[n];
}"""
TRITON = """import triton
import triton.language as tl
from settings import GAIN

@triton.autotune(configs=[triton.Config({}, num_warps=«2¦2»)], key=[])
@triton.jit
def scale(y_ptr):
    tl.store(y_ptr, tl.load(y_ptr) * GAIN)

@triton.jit
def other(y_ptr):
    tl.store(y_ptr, «1.0¦1.0»)
"""
SETTINGS = "import triton.language as tl\nGAIN: tl.constexpr = tl.constexpr({})\n"
LAUNCH = 'kernel = "scale"\ngrid = 1\nargs = [{ name = "y", dtype = "float32", shape = [1] }]\n'


@pytest.mark.parametrize("basis", ["ptx", "sass"])
def test_changes_that_names_or_places_disguise(tmp_path, basis):
    paths = write_pair(tmp_path, HIDDEN)
    if basis == "sass":
        for path in paths:
            nvcc("-cubin", "-arch=sm_80", path, "-o", path.with_suffix(".cubin"))
        paths = [path.with_suffix(".cubin") for path in paths]
    kernels = ptxscope.diff(*paths, static=True, arch="sm_80").kernels
    assert len(kernels) == HIDDEN.count("__global__")
    assert {k.name: k.code for k in kernels if k.code not in ("semantic", "structural")} == {}


def test_machine_code_patched_under_the_same_ptx(tmp_path):
    (source := tmp_path / "k.cu").write_text(SHARED)
    flags = "-arch=sm_80", "-Xfatbin=-compress=false", "--keep", "--keep-dir", tmp_path
    nvcc("-fatbin", *flags, source, "-o", old := tmp_path / "a")
    code = Cubin(next(tmp_path.glob("*.cubin")).read_bytes(), "").code("_Z1kPfi")
    patched = code.replace(bytes.fromhex("00002040"), bytes.fromhex("00006040"))  # 2.5 -> 3.5
    assert patched != code and code in old.read_bytes()
    (new := tmp_path / "b").write_bytes(old.read_bytes().replace(code, patched))
    assert ptxscope.diff(old, new, static=True).kernels[0].code == "codegen"


def test_an_object_with_only_ptx_beside_one_with_a_cubin(tmp_path):
    (stable := tmp_path / "stable.cu").write_text(SHARED)
    nvcc("-c", "-gencode=arch=compute_80,code=sm_80", stable, "-o", tmp_path / "stable.o")
    libraries = []
    for path in write_pair(tmp_path, "__global__ void jit(int* y) { *y = «1¦2»; }"):
        codes = [f"-gencode=arch=compute_{n},code=compute_{n}" for n in (80, 90)]
        nvcc("-c", *codes, path, "-o", part := path.with_suffix(".o"))
        libraries.append(path.with_suffix(".a"))
        tools.run(["ar", "rc", libraries[-1], tmp_path / "stable.o", part])
    result = ptxscope.diff(*libraries, static=True)
    assert {k.name: k.code for k in result.kernels} == {"k": "identical", "jit": "semantic"}
    assert "not compared: the code for sm_90" in result.outputs.gaps[0].message


def test_an_edit_for_another_architecture_is_pointed_out(tmp_path):
    text = "__global__ void k(int* y) {\n#if __CUDA_ARCH__ >= 900\n*y = «1¦2»;\n#endif\n}"
    (gap,) = ptxscope.diff(*write_pair(tmp_path, text), static=True).kernels[0].outputs.gaps
    assert (gap.kind, gap.line) == ("never-compiled", 3)


@pytest.mark.parametrize("route", ["CPATH", "absolute", "link"])
def test_a_revision_never_reads_todays_header(tmp_path, monkeypatch, route):
    (tmp_path / "include").mkdir()
    (header := tmp_path / "include/gain.h").write_text("#define GAIN 2.5f\n")
    name = {"CPATH": "gain.h", "absolute": header, "link": "link.h"}[route]
    (tmp_path / "link.h").symlink_to(header)
    (tmp_path / "k.cu").write_text(
        f'#include "{name}"\n__global__ void k(float* y) {{ *y *= GAIN; }}'
    )
    commit_all(tmp_path)
    header.write_text("#define GAIN 3.5f\n")
    monkeypatch.chdir(tmp_path)
    if route == "CPATH":
        monkeypatch.setenv("CPATH", str(header.parent))
        (change,) = ptxscope.diff("k.cu", against="HEAD", static=True).kernels[0].changes
        assert (change.old, change.new) == ("2.5", "3.5")
    else:
        with pytest.raises(ptxscope.PtxscopeError, match=r"gain\.h: differs in `HEAD`"):
            ptxscope.diff("k.cu", against="HEAD", static=True)


def test_a_revision_never_imports_todays_module(tmp_path):
    kernel, _ = write_pair(tmp_path / "ops", TRITON, LAUNCH, ".py")
    (tmp_path / "settings.py").write_text(SETTINGS.format(2.5))
    commit_all(tmp_path)
    (tmp_path / "settings.py").write_text(SETTINGS.format(3.5))
    done = cli("diff", "--against", "HEAD", kernel, "--static", env={"PYTHONPATH": str(tmp_path)})
    assert "2.5 -> 3.5" in done.stdout


@pytest.fixture(scope="module")
def triton_folder(tmp_path_factory):
    """Its tests have one old side, which is compiled once."""
    folder = tmp_path_factory.mktemp("triton")
    (folder / "settings.py").write_text(SETTINGS.format(2.5))
    return folder


def test_triton_edits_that_are_not_compiled_leave_a_gate_unjudged(triton_folder):
    paths = write_pair(triton_folder, TRITON.replace("¦1.0»", "¦2.0»"), LAUNCH, ".py")
    shown = cli("diff", *paths, "--static", "--fail-on", "change", status=2).stdout
    assert "not compiled: `other`" in shown


def test_an_edited_autotuning_configuration_is_a_change(triton_folder):
    paths = write_pair(triton_folder, TRITON.replace("¦2»", "¦8»"), LAUNCH, ".py")
    assert "num_warps=8" in cli("diff", *paths, "--static", "--fail-on", "change", status=1).stdout


def test_a_folders_triton_file_with_no_launch_is_named(tmp_path):
    for side, value in (("a", "1.0"), ("b", "2.0")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "k.cu").write_text(SHARED)
        (tmp_path / side / "op.py").write_text(TRITON.replace("«1.0¦1.0»", value))
    result = ptxscope.diff(tmp_path / "a", tmp_path / "b", static=True)
    assert (result.outcome, result.outputs.gaps[0].path) == ("unknown", "op.py")


def test_a_second_dynamic_array_that_loses_its_alignment(tmp_path):
    text = """extern __shared__ float first[];
extern __shared__ __align__(«1024¦16») char second[];
__global__ void k(size_t* y) { first[y[1]] = 1; *y = __cvta_generic_to_shared(second + y[2]); }"""
    assert ptxscope.diff(*write_pair(tmp_path, text), static=True).kernels[0].code == "semantic"


def test_the_mask_of_a_shuffle_whose_result_is_unused(tmp_path):
    """The table moves data, so that unequal bytes alone would prove nothing."""
    text = """.version 8.0
.target sm_80
.address_size 64
.const .b32 table[«1¦2»];
.shared .b32 cell;
.visible .entry k() {
.reg .b32 lane, unused; .reg .pred is_out;
mov.u32 lane, %tid.x;
setp.gt.u32 is_out, lane, 1;
@is_out bra done;
st.volatile.shared.b32 [cell], 7;
shfl.sync.idx.b32 unused, lane, 0, 31, «3¦1»;
done: st.volatile.shared.b32 [cell], lane;
}"""
    (kernel,) = ptxscope.diff(*write_pair(tmp_path, text, suffix=".ptx"), static=True).kernels
    assert [(each.old, each.new) for each in kernel.changes] == [("3", "1")]
