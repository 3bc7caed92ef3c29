"""NVIDIA's other libraries, and the Python packages that compile kernels as they run."""

import importlib.metadata
import json
import sys
from pathlib import Path

import pytest

from tests.gpu.standin.build import PYCUDA
from tests.host.building import line_with
from tests.support import WHEELS, cli, cli_json, nvcc, write_pair

PROGRAMS = Path(__file__).with_name("programs")
PACKAGES = ["numba", "core", "pycuda"]
ENVIRONMENT = {"PYTHONPATH": str(PYCUDA)}


def wheel(name, folder):
    return Path(importlib.metadata.distribution(name).locate_file(f"nvidia/{folder}"))


def run(*words, status, flags=(), **how):
    done = cli(
        "run", "--format", "json", *flags, "--", *words, status=status, env=ENVIRONMENT, **how
    )
    return json.loads(done.stdout)


def built_and_run(compiler, source, home, libraries, folder, status, flags=()):
    """It finds NVIDIA's libraries by their own folder, after ours."""
    links = " ".join(f"-l:{each}" for each in libraries)
    build = f"{compiler} {PROGRAMS / source} -I{home}/include -L{home}/lib {links} -o {folder}/a"
    script = f"{build} && LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{home}/lib {folder}/a"
    result = run("sh", "-c", script, status=status, flags=flags)
    assert result["ending"]["status"] == 0
    return result


def edited(package, folder, name, old="", new=""):
    (path := folder / name).write_text(
        (PROGRAMS / f"{package}_scale.py").read_text().replace(old, new)
    )
    return path


@pytest.mark.parametrize("package", PACKAGES)
def test_a_fault_is_on_the_user_s_own_lines(tmp_path, package):
    script = edited(package, tmp_path, "bad.py", "i < ", "i <= ")
    result = run(sys.executable, script, status=1, cwd=tmp_path)
    ((fault,),) = (each["faults"] for each in result["kernels"])
    assert result["ending"]["status"] == 0 and "element 100 of `x`" in fault["message"]
    assert (fault["path"], fault["line"]) == ("bad.py", line_with(script, "the store"))
    assert fault["caller"] == f"bad.py:{line_with(script, 'the launch')}"


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize(
    ("code", "verdict"),
    [("x[i] * factor + 0 * i", "same"), ("factor * x[i] + i // 90 % 2", "differ")],
)
def test_a_change_to_a_kernel_is_reviewed(tmp_path, package, code, verdict):
    code = code if package == "numba" else code.replace("//", "/")
    old = edited(package, tmp_path, "old.py", "[99] != 198", "[9] != 18")
    new = tmp_path / "new.py"
    new.write_text(old.read_text().replace("factor * x[i]", code))
    flags = "--run", f"{sys.executable} {{}}", "--no-estimate"
    result = cli_json("diff", old, new, *flags, env=ENVIRONMENT, cwd=tmp_path)
    (kernel,) = result["kernels"]
    assert kernel["outputs"]["verdict"] == verdict
    assert result["outcome"] == {"same": "passed", "differ": "failed"}[verdict]


@pytest.mark.parametrize(
    ("package", "idle"),
    [
        ("numba", "@cuda.jit\ndef idle(x):\n    x[0] = «1¦2»\n"),
        ("core", 'IDLE = "__global__ void idle(int* x) { *x = «1¦2»; }"\n'),
    ],
)
def test_an_edit_to_a_kernel_that_is_never_compiled_is_a_gap(tmp_path, package, idle):
    text = (PROGRAMS / f"{package}_scale.py").read_text() + idle
    paths = write_pair(tmp_path, text, suffix=".py")
    result = cli_json("diff", *paths, "--run", f"{sys.executable} {{}}", cwd=tmp_path)
    assert result["outcome"] == "unknown"
    assert [each["kind"] for each in result["kernels"][0]["outputs"]["gaps"]] == ["never-compiled"]


def test_an_edit_to_a_string_that_nvrtc_is_never_given_is_a_gap(tmp_path):
    pieces = """
WIDE, EXTRA = False, "n = «n / 2¦n / 4»;"
SOURCE = SOURCE.replace("int i =", (EXTRA if WIDE else "n «+¦-»= 0;") + "int i =")
"""
    text = (PROGRAMS / "core_scale.py").read_text().replace("\ndevice =", f"{pieces}device =")
    paths = write_pair(tmp_path, text, suffix=".py")
    flags = "--run", f"{sys.executable} {{}}", "--no-estimate"
    (gap,) = cli_json("diff", *paths, *flags, cwd=tmp_path)["outputs"]["gaps"]
    assert (gap["kind"], gap["line"]) == ("never-compiled", line_with(paths[1], "n / 4"))


def test_numba_links_its_own_runtime_with_line_information(tmp_path):
    script = edited(
        "numba", tmp_path, "copying.py", "factor * x[i]", "factor * x[i : i + 1].copy()[0]"
    )
    cli("run", "--", sys.executable, script, env={"NUMBA_CUDA_ENABLE_NRT": "1"})


def test_numba_s_grid_barrier_orders_its_blocks():
    cli("run", "--", sys.executable, PROGRAMS / "numba_grid.py")


def test_nvrtc_and_nvjitlink_keep_the_ptx_and_the_lines(tmp_path):
    libraries = "libnvrtc.so.13", "libnvJitLink.so.13", "libcuda.so.1"
    home = wheel("nvidia-cuda-nvrtc", "cu13")
    result = built_and_run(
        f"g++ -g -idirafter {WHEELS}/include", "linked.cpp", home, libraries, tmp_path, 1
    )
    ((fault,),) = (each["faults"] for each in result["kernels"])
    assert fault["line"] == line_with(PROGRAMS / "linked.cpp", "the store")
    assert fault["path"].endswith("linked.cpp") and not result["notes"]


def test_curand_s_host_api_gives_its_device_api_s_numbers(tmp_path):
    home = wheel("nvidia-curand", "cu13")
    compiler = f"{WHEELS}/bin/nvcc -arch=sm_80"
    (fault,) = built_and_run(compiler, "random.cu", home, ["libcurand.so.10"], tmp_path, 1)[
        "faults"
    ]
    assert fault["caller"].endswith(f"random.cu:{line_with(PROGRAMS / 'random.cu', 'too many')}")


def test_a_program_of_cuda_12_gets_its_own_layouts_and_errors(tmp_path):
    home = wheel("nvidia-cuda-runtime-cu12", "cuda_runtime")
    compiler, flags = f"g++ -idirafter {WHEELS}/include", ("--device", "h100-sxm5")
    result = built_and_run(compiler, "cuda_12.cpp", home, ["libcudart.so.12"], tmp_path, 1, flags)
    assert [each["kind"] for each in result["faults"]] == ["refused"]
    assert [each["launches"] for each in result["kernels"]] == [1]


def test_a_library_with_a_static_runtime_is_named_with_the_call_into_it(tmp_path):
    source = '__global__ void k() {}\nextern "C" void go() { k<<<1, 1>>>(); }\n'
    (tmp_path / "own.cu").write_text(source)
    nvcc("-shared", "-Xcompiler=-fPIC", tmp_path / "own.cu", "-o", tmp_path / "libown.so")
    (tmp_path / "use.py").write_text('import ctypes\nctypes.CDLL("./libown.so").go()\n')
    (problem,) = run(sys.executable, "use.py", status=2, cwd=tmp_path)["not_run"]
    assert "libown.so" in problem["message"] and problem["caller"] == "use.py:2"
