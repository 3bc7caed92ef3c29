"""What cannot be built or launched costs nothing else, and passes no gate."""

import pytest

import ptxscope
from tests.support import cli, cli_json, commit_all, pair, write_pair

QUICK = {"cpu": True, "arch": "sm_80", "search": 0, "estimate": False}
SOURCE = """#if __CUDA_ARCH__ >= 900
«¦#error not ported»
#endif
__global__ void one(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = «x[i] + x[i]¦4 * x[i] * 0.5f»;
}
__global__ void two(const float* x, float* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = 2 * x[i];
}"""
LAUNCH = """kernel = "one"
grid = "cdiv(n, threads)"
block = "threads"
args = [
  { name = "x", dtype = "float32", shape = "n" },
  { name = "y", dtype = "float32", shape = "n", output = true },
  { name = "n", dtype = "int32", value = "n" },
]
check = [{ n = 100, threads = 64 }%s]
"""


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("partial"), SOURCE)


def under(launch, paths, folder, **options):
    (path := folder / "given.toml").write_text(launch)
    return ptxscope.diff(*paths, launch=path, **QUICK, **options)


def test_an_architecture_that_does_not_compile(paths, tmp_path):
    (launch := tmp_path / "given.toml").write_text(LAUNCH % "")
    words = (
        "--cpu",
        "--search",
        "0",
        "--no-estimate",
        "--arch",
        "sm_80,sm_90",
        "--fail-on",
        "outputs",
    )
    result = cli_json("diff", *paths, "--launch", launch, *words, status=2)
    assert result["kernels"][0]["outputs"]["verdict"] == "same"
    assert "not ported" in result["errors"][0]


def test_a_shape_that_cannot_be_launched(paths, tmp_path):
    result = under(LAUNCH % ", { n = 100, threads = 2048 }", paths, tmp_path)
    outputs = result.kernels[0].outputs
    assert outputs.verdict == "not_run" and "threads=2048" in outputs.reason
    assert result.kernels[0].executed and "limit" in result.errors[0]


def test_an_empty_shape_launches_nothing(paths, tmp_path):
    result = under(LAUNCH % ", { n = 0, threads = 64 }", paths, tmp_path)
    assert (result.kernels[0].outputs.verdict, result.errors) == ("same", ())
    assert any("n=0" in note for note in result.kernels[0].notes)
    with pytest.raises(ptxscope.PtxscopeError, match="grid"):
        under((LAUNCH % "").replace("n = 100", "n = 0"), paths, tmp_path)


@pytest.mark.quick
def test_each_launch_of_a_kernel_is_run(paths, tmp_path):
    launch = LAUNCH % "" + "kernels = [{}, { grid = 2, new = { grid = 1 } }]"
    assert under(launch, paths, tmp_path).kernels[0].outputs.witness.shape["launch"] == 2


def test_the_new_table_names_another_kernel(paths, tmp_path):
    launch = LAUNCH % "" + '[new]\nkernel = "two"\ngrid = 1'
    (kernel,) = under(launch, (paths[0], paths[0]), tmp_path).kernels
    assert (kernel.old_name, kernel.name, kernel.outputs.verdict) == ("one", "two", "same")
    # The edit to `one` itself is still reported.
    kernels = under(launch, paths, tmp_path, static=True).kernels
    assert ("one", "one") in [(each.old_name, each.name) for each in kernels]
    with pytest.raises(ptxscope.PtxscopeError, match=r"\[new\]: kernel: .* did you mean `two`"):
        under(launch.replace('"two"', '"twoo"'), paths, tmp_path)


def test_triton_files_with_no_launch_get_a_command_that_works(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/k.py").write_text(pair("triton_silu")[0].read_text())
    commit_all(tmp_path)
    for source in ("ops", "ops/k.py"):
        said = cli("diff", source, "--against", "HEAD", cwd=tmp_path, status=2).stderr
        assert "`ptxscope init ops/k.py -o ops/k.launch.toml`" in said


def test_ptx_that_calls_a_function_of_another_file(tmp_path):
    source = """.version 7.0
.target sm_80
.address_size 64
.extern .func refill();
.visible .entry k() { «¦call refill, ();» ret; }"""
    paths = write_pair(tmp_path, source, "grid = 1\nblock = 1", ".ptx")
    (kernel,) = ptxscope.diff(*paths, **QUICK).kernels
    assert (kernel.code, kernel.outputs.verdict) == ("structural", "not_run")
    assert "refill" in kernel.outputs.reason


def test_only_a_changed_kernel_is_given_a_guessed_launch(paths):
    result = ptxscope.diff(*paths, **QUICK)
    changed, same = result.kernels
    assert changed.outputs.launch == "guessed" and changed.outputs.verdict == "same"
    assert (same.code, same.outputs.launch, same.notes) == ("identical", None, ())
