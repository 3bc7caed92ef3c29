"""CUDA programs on our runtime. They check their own results; these check what ptxscope reports."""

import functools
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

import ptxscope
from ptxscope.cli import doctor
from ptxscope.errors import PtxscopeError
from ptxscope.host import command_runs
from ptxscope.host.traffic import TrafficTally
from ptxscope.options import Options
from ptxscope.results import STATUSES, ProgramRun
from ptxscope.toolchain import cache
from tests.support import WHEELS, cli, nvcc

PROGRAMS = Path(__file__).with_name("cuda_programs")
SHARED_RUNTIME = f"-Xlinker={WHEELS}/lib/libcudart.so.13"
SMALLEST = "__global__ void k() {}\nint main() { k<<<1, 1>>>(); return cudaDeviceSynchronize(); }\n"


class Ran(NamedTuple):
    result: ProgramRun
    output: str


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "output"

    def run(*command, status=0, **options):
        with log.open("wb") as file:
            streams = command_runs.Streams(stdout=file, stderr=file)
            result = command_runs.run(list(map(str, command)), Options.of(options), streams)
        # A build, or a program that only asks questions, launches nothing and so cannot pass.
        is_idle = result.ending.is_success and not (
            result.kernels or result.faults or result.not_run
        )
        assert STATUSES[result.outcome] == (2 if is_idle and not status else status), (
            log.read_text(),
            result,
        )
        return Ran(result, log.read_text())

    return run


@pytest.fixture(scope="module")
def built(run, tmp_path_factory):
    """Gives a program by its name, and builds each once."""
    folder = tmp_path_factory.mktemp("programs")

    @functools.cache
    def built(name):
        # The Hopper program holds only machine code, so its PTX is that of `-lineinfo`.
        target = "-gencode=arch=compute_90a,code=sm_90a" if name == "hopper" else "-arch=sm_80"
        flags = [target, "-lcublas", "-lcublasLt", "-lcuda"]
        flags += [PROGRAMS / "heap.cu"] if name == "runtime" else []
        run(WHEELS / "bin/nvcc", PROGRAMS / f"{name}.cu", *flags, "-o", folder / name)
        return folder / name

    return built


@pytest.fixture(scope="module")
def part(run, built):
    """Runs one part of a program, with no counters: they take a disassembly of each kernel."""

    def part(program, name, status=0, **options):
        with mock.patch.object(TrafficTally, "add"):
            ran = run(built(program), name, status=status, **options)
        assert (f"{name} is done" in ran.output) == (status != 2), ran.output
        return ran

    return part


def marked(file, comment):
    """The place of the line that ends in this comment."""
    lines = (PROGRAMS / file).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
    return f"{Path(file).name}:{number}"


def assert_just_these(faults, source, wanted):
    """`wanted` has some words of each fault's message, by the comment on its line."""
    found = {os.path.basename(each.caller): each.message for each in faults}
    for comment, words in wanted.items():
        assert words in found.pop(marked(source, comment))
    assert not found


def place(problem):
    return f"{os.path.basename(problem.path)}:{problem.line}"


@pytest.mark.parametrize(
    "name", ["memory", "pitched", "symbols", "streams", "graphs", "forks", "heap"]
)
def test_a_correct_program_gets_its_results_and_no_fault(part, name):
    assert not part("runtime", name).result.notes


def test_a_kernel_prints_in_order_with_the_host(part):
    assert "before\nfrom the device\nafter\n" in part("runtime", "launches").output


def test_a_launch_that_cuda_refuses_is_a_fault(part):
    result = part("runtime", "refused", status=1).result
    assert "add was not launched (cudaErrorInvalidValue)" in result.faults[0].message
    assert not result.kernels


def test_the_properties_are_those_of_the_device_file(part):
    assert "A100 SXM4 80GB (emulated) has 108 of sm_80" in part("runtime", "device").output
    # The program has no machine code for this one, so its PTX is assembled.
    assert "has 132 of sm_90" in part("runtime", "device", device="h100-sxm5").output


def test_each_copy_out_of_range_is_a_fault_at_its_own_line(part):
    faults = part("mistakes", "copies", status=1).result.faults
    wanted = {
        "too long": "cudaMemcpy writes bytes 4 to 19 of `cudaMalloc at",
        "too early": "reads bytes -4 to -1",
        "pinned": "which has 8",
        "protected": "writes host memory that is unmapped or protected",
        "swapped": "a pointer that is not the device's",
        "a row too many": "cudaMemset2D writes bytes 0 to 19",
        "symbol": "bytes 12 to 19 of `table`, which has 16",
        "freed": "memory that was freed",
    }
    assert_just_these(faults, "mistakes.cu", wanted)


def test_a_fault_names_its_line_its_parameter_and_the_launch(part):
    (fault,) = part("mistakes", "overrun", status=1).result.all_faults
    assert "thread 8 of block 0 writes element 8 of `values`, which has 8" in fault.message
    assert place(fault) == marked("mistakes.cu", "the overrun")
    assert fault.caller.endswith(marked("mistakes.cu", "the launch"))


def test_memory_stays_unwritten_through_a_copy(part):
    (fault,) = part("mistakes", "unwritten", status=1).result.all_faults
    assert (fault.kind, fault.thread) == ("unwritten", (3, 0, 0))


def test_a_failed_assert_spoils_the_context_until_a_reset(part):
    (fault,) = part("mistakes", "crash", status=1).result.all_faults
    assert fault.kind == "assert"


def test_a_call_that_we_lack_stops_the_program_with_its_name(part):
    (problem,) = part("mistakes", "array", status=2).result.not_run
    assert "cudaMallocMipmappedArray" in problem.message
    assert problem.caller.endswith(marked("mistakes.cu", "we lack it"))
    assert "cuIpcGetMemHandle" in part("mistakes", "driver", status=2).result.not_run[0].message


def test_matrix_products_are_right_and_their_ranges_are_checked(part):
    part("blas", "products")
    part("blas", "saturation")
    (fault,) = part("blas", "overrun", status=1).result.faults
    assert "cublasSgemm reads bytes 0 to" in fault.message


def test_a_product_of_unwritten_memory_is_unwritten(part):
    (fault,) = part("blas", "unwritten", status=1).result.all_faults
    assert (fault.kind, fault.thread) == ("unwritten", (2, 0, 0))


@pytest.mark.parametrize("name", ["ordered", "apart", "flags", "host_waits"])
def test_streams_that_wait_or_share_no_bytes_do_not_race(part, name):
    assert not part("ordering", name, jobs=2).result.notes


def test_each_missing_wait_between_streams_is_a_race_at_the_later_call(part):
    faults = part("ordering", "unordered", status=1).result.faults
    wanted = {
        "no wait": "`consume` reads bytes of `in` that `produce` (",
        "recorded too soon": "writes in another stream",
        "non-blocking": "cudaMemcpy reads",
        "still being read": "cudaMemcpyAsync writes",
        "not yet cleared": "that cudaMemsetAsync (",
        "both count": "reads bytes of `in` that `count_and_produce`",
        "within the device": "that cudaMemcpy (",
        "only begun": "that `produce`",
        "not yet allocated": "allocates in another stream",
        "still in use": "cudaFreeAsync frees",
        "overlapping": "writes bytes that it also reads",
    }
    assert_just_these(faults, "ordering.cu", wanted)


def test_graphs_overwrites_and_the_hosts_own_memory_need_their_waits_too(part):
    part("ordering", "subtly_ordered")
    faults = part("ordering", "subtly_unordered", status=1).result.faults
    wanted = {
        "no edge": "another branch of the graph",
        "one column": "`column` reads",
        "over a fill": "`fill` writes",
        "over a kernel": "cudaMemsetAsync writes",
        "part of a page": "the host writes byte 0",
        "registered": "the host uses byte 4108",
        "a few bytes": "the host writes byte 20",
        "on the stack": "the host writes byte 4",
    }
    assert_just_these(faults, "ordering.cu", wanted)


def test_the_host_races_with_work_on_its_memory_that_it_has_not_waited_for(part):
    faults = part("ordering", "host_races", status=1).result.faults
    places = [marked("ordering.cu", each) for each in ("managed", "not yet copied", "reused")]
    assert [os.path.basename(each.caller) for each in faults] == places
    assert "uses byte 12" in faults[0].message and "writes byte 12" in faults[2].message


def test_a_tensor_map_works_by_value_and_from_memory(part):
    assert len(part("hopper", "maps", arch="sm_90").result.kernels) == 2


def test_clusters_are_launched_and_those_that_cuda_refuses_are_faults(part):
    faults = part("hopper", "clusters", arch="sm_90", status=1).result.faults
    notes = "\n".join(each.message for each in faults)
    for words in ("it requires (2, 1, 1)", "does not divide its grid", "and may have 8"):
        assert words in notes


def test_launches_with_tensor_maps_and_clusters_are_recorded_and_compared():
    source = PROGRAMS / "hopper.cu"
    flags = {"arch": "sm_90a", "new_flags": "-DFACTOR=3", "search": 0, "estimate": False}
    found = ptxscope.diff(source, source, run="{} compared", **flags)
    outputs = {each.name: each.outputs for each in found.kernels if each.outputs.recorded}
    assert set(outputs) == {"by_value", "by_address", "pair", "ring"}
    for each in outputs.values():
        assert each.verdict == "differ" and each.witness.buffer == "out"
        assert float(each.witness.new) == 1.5 * float(each.witness.old)


def test_the_driver_s_calls_are_found_and_a_refused_map_is_explained(part):
    (note,) = part("hopper", "lookups", arch="sm_90").result.notes
    assert "its strides must be multiples of 16 bytes, not 132" in note


def test_a_launch_may_itself_allow_or_forbid_what_is_not_portable(part):
    result = part("hopper", "portability", arch="sm_90", status=1).result
    assert [each.kind for each in result.faults] == ["refused"] * 2
    assert [each.launches for each in result.kernels] == [1, 1]


def test_a_programmatic_launch_races_with_the_one_before_until_it_waits(part):
    faults = part("hopper", "dependents", arch="sm_90", status=1).result.all_faults
    places = [
        marked("hopper.cu", each) for each in ("too early", "waits too late", "overtakes two")
    ]
    assert [os.path.basename(each.caller) for each in faults] == places


def test_a_program_with_only_machine_code_still_has_source_lines(run):
    flags = ["-gencode=arch=compute_80,code=sm_80"]
    (fault,) = run(PROGRAMS / "mistakes.cu", "overrun", flags=flags, status=1).result.all_faults
    assert place(fault) == marked("mistakes.cu", "the overrun")


def test_thrust_and_cub_run_from_a_source_file(run):
    kernels = run(PROGRAMS / "algorithms.cu").result.kernels
    assert any("RadixSort" in each.name for each in kernels)


def test_make_links_separately_compiled_files_the_right_way(run, tmp_path, monkeypatch):
    folders = os.environ["PATH"].split(":")
    without_nvcc = [each for each in folders if not shutil.which("nvcc", path=each)]
    if shutil.which("make", path=":".join(without_nvcc)):  # then it finds the wheels' nvcc
        monkeypatch.setenv("PATH", ":".join(without_nvcc))
    project = shutil.copytree(PROGRAMS / "project", tmp_path / "a project")
    result, output = run("make", "-C", project, status=1)
    assert "in main.cu\nin scale.cu\nscaled to 21\n" in output
    (fault,) = result.all_faults
    assert place(fault) == marked("project/scale.cu", "the overrun")


@pytest.mark.parametrize(
    ("target", "remedy"),
    [("-gencode=arch=compute_80,code=sm_80", "holds no PTX"), ("-arch=sm_90", "give --arch sm_90")],
)
def test_a_program_that_cannot_run_is_told_how_to_rebuild(run, tmp_path, target, remedy):
    (source := tmp_path / "small.cu").write_text(SMALLEST)
    nvcc(source, "-cudart=none", SHARED_RUNTIME, target, "-o", tmp_path / "small")
    (problem,) = run(tmp_path / "small", status=2).result.not_run
    assert remedy in problem.message


@pytest.fixture(scope="module")
def trapping(tmp_path_factory):
    """An object file that was not built under ptxscope."""
    source = tmp_path_factory.mktemp("trapping") / "small.cu"
    source.write_text(SMALLEST.replace("{}", "{ __trap(); }"))
    nvcc("-c", source, "-o", source.with_suffix(".o"))
    return source.with_suffix(".o")


def test_a_program_with_a_static_runtime_is_told_how_to_rebuild(run, tmp_path, trapping):
    nvcc(trapping, "-o", tmp_path / "small")
    (problem,) = run(tmp_path / "small", status=2).result.not_run
    assert "nvcc -cudart shared" in problem.message


@pytest.mark.parametrize("runtime", ["-lcudart_static", WHEELS / "lib/libcudart_static.a"])
def test_a_link_that_names_the_static_runtime_gets_the_shared_one(run, tmp_path, trapping, runtime):
    program = tmp_path / "small"
    script = f"g++ {trapping} -L{WHEELS}/lib {runtime} -o {program} && {program}"
    assert [each.kind for each in run("sh", "-c", script, status=1).result.all_faults] == ["assert"]


def test_cmake_finds_the_libraries_that_the_wheels_lack(run, tmp_path, monkeypatch):
    (script := tmp_path / "find.cmake").write_text(
        "set(CMAKE_FIND_LIBRARY_PREFIXES lib)\nset(CMAKE_FIND_LIBRARY_SUFFIXES .so)\n"
        "find_library(found curand REQUIRED)\n"
    )
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setattr(
        shutil, "which", lambda name, which=shutil.which: name != "nvcc" and which(name)
    )
    cmake = Path(sys.executable).with_name("cmake")
    assert run(cmake, "-P", script).result.ending.is_success


def test_a_stripped_program_that_was_built_elsewhere_runs(run, tmp_path, trapping):
    nvcc(trapping, "-cudart=none", SHARED_RUNTIME, "-Xlinker=-s", "-o", tmp_path / "small")
    result = run(tmp_path / "small", status=1).result
    assert result.ending.status == 719 % 256  # cudaErrorLaunchFailure
    assert result.all_faults[0].caller.startswith("small+0x")
    assert "-lineinfo" in result.notes[0]


def test_a_program_older_than_its_source_is_noted_and_never_reviewed(run, built, tmp_path):
    program = shutil.copy(built("mistakes"), tmp_path)
    os.utime(program, (0, 0))
    (note,) = run(program, "overrun", status=1).result.notes
    assert "mistakes.cu" in note and "make -B" in note
    review = cli("init", PROGRAMS / "mistakes.cu", "--run", f"{program} overrun", status=2)
    assert "make -B" in review.stderr


def test_a_static_probe_with_no_kernel_finds_no_gpu_and_goes_on(run, tmp_path):
    (source := tmp_path / "probe.c").write_text(
        "int cudaGetDeviceCount(int*);\nint main(void) { int n; return !cudaGetDeviceCount(&n); }"
    )
    nvcc(source, "-o", tmp_path / "probe")
    (note,) = run(tmp_path / "probe").result.notes
    assert "nvcc -cudart shared" in note


def test_python_finds_no_gpu_behind_nvidia_s_own_runtime(run):
    library = WHEELS / "lib/libcudart.so.13"
    call = f"ctypes.CDLL({str(library)!r}).cudaGetDeviceCount(ctypes.create_string_buffer(4))"
    (note,) = run(sys.executable, "-c", f"import ctypes; assert {call}").result.notes
    assert "no GPU" in note


def test_a_build_that_asks_which_gpu_there_is_hears_of_ours(run):
    assert run(WHEELS / "bin/__nvcc_device_query", arch="sm_89").output.strip() == "89"


def test_a_source_in_an_awkward_folder_is_built_with_its_flags(tmp_path):
    (folder := tmp_path / "é, $x").mkdir()
    (folder / "a b.cu").write_text(SMALLEST.replace("return", "return STATUS +"))
    assert (
        "exited with status 7" in cli("run", "-DSTATUS=7", "--", folder / "a b.cu", status=1).stdout
    )


def test_a_source_that_does_not_build_gives_the_compiler_s_words(run, tmp_path):
    (source := tmp_path / "bad.cu").write_text('#include "absent.h"\n')
    with pytest.raises(PtxscopeError, match=r"(?s)bad\.cu: .* cannot build it.*absent\.h"):
        run(source)


def test_only_padding_is_excused_whatever_pointer_reaches_the_output(run):
    kernels = run(PROGRAMS / "pointers.cu", status=1, flags=["--extended-lambda"]).result.kernels
    kinds = [" ".join(fault.kind for fault in each.faults) for each in kernels]
    assert kinds == ["race"] * 6 + ["unwritten"] * 6 + [""] * 3


@pytest.fixture(scope="module")
def managed(run, tmp_path_factory):
    """It allocates as many megabytes as its argument says."""
    source = tmp_path_factory.mktemp("managed") / "managed.cu"
    source.write_text(
        "int main(int, char** words) { void* p; return cudaMallocManaged(&p, atol(words[1]) << 20); }"
    )
    run(WHEELS / "bin/nvcc", source, "-o", source.with_suffix(""))
    return source.with_suffix("")


@pytest.mark.parametrize("limit", ["-v 2000000", "-f 200000"])
def test_a_program_runs_within_its_ulimit(run, managed, limit):
    run("bash", "-c", f"ulimit {limit}; {managed} 64")
    (problem,) = run("bash", "-c", f"ulimit {limit}; {managed} 640", status=2).result.not_run
    assert "ulimit" in problem.message


def test_a_truncated_library_is_noticed_and_built_again(run, managed, tmp_path, monkeypatch):
    for each in cache.folder().glob("cuda-*"):
        os.truncate(shutil.copytree(each, tmp_path / each.name) / "libptxscope-client.so", 100)
    monkeypatch.setenv("PTXSCOPE_CACHE", str(tmp_path))
    assert not next(each for each in doctor.examine().probes if each.name == "cache").ok
    run(managed, 1)
