"""`ptxscope.execute`, and the device under it."""

import _thread
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import ptxscope
from ptxscope import PtxscopeError
from ptxscope.emulator import parallel
from ptxscope.emulator.checking import check
from ptxscope.emulator.runs import Budget, Runner, Schedule
from tests.emulator.running import ptx_kernel, ptx_launch
from tests.support import write_pair

SOURCE = r"""#include <cstdio>
__global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
__global__ void wide(const float4* x, float4* y) { y[threadIdx.x] = x[threadIdx.x]; }
struct Job { float** rows; short scale; double* sum; };
__global__ void nested(Job job) { atomicAdd(job.sum, job.scale * job.rows[blockIdx.x][threadIdx.x]); }
__constant__ int taps[2];
__device__ int calls;
__global__ void tables(int* y) { y[0] = taps[1]; ++calls; }
__global__ void prints(long long big) { printf("%s %5.2f %lld %#x %c%%\n", "é", 2.5f + threadIdx.x, big, 255, 'k'); }
__global__ void aliased() { asm volatile("fence.proxy.alias;"); }
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    (path := tmp_path_factory.mktemp("execute") / "my kernels.cu").write_text(SOURCE)
    return path


@pytest.mark.quick
def test_it_runs_in_place_and_counts(source):
    x, y = np.arange(100, dtype=np.float32), np.ones(100, np.float32)
    done = ptxscope.execute(source, "saxpy", 4, 32, [2, x, y, 100])
    assert np.array_equal(y, 1 + 2 * x) and not done.faults
    assert (done.counts.flops, done.counts.bytes_distinct) == ({"f32": 200}, 1200)


def test_a_fault_names_its_thread_and_line_and_spares_the_memory_beside_a_view(source):
    whole = np.zeros(200, np.float32)
    (fault,) = ptxscope.execute(
        source, "saxpy", 4, 32, [1, np.ones(128, np.float32), whole[3:103], 101]
    ).faults
    assert (fault.kind, fault.thread, fault.block, fault.line) == (
        "out-of-bounds",
        (4, 0, 0),
        (3, 0, 0),
        4,
    )
    assert "element 100 of `y`, which has 100" in fault.message
    assert np.array_equal(np.flatnonzero(whole), np.arange(3, 103))


def test_views_of_one_array_are_aliases_and_keep_their_alignment(source):
    x = np.ones(132, np.float32)
    assert not ptxscope.execute(source, "saxpy", 1, 64, [1, x, x, 64]).faults and x[0] == 2
    assert ptxscope.execute(source, "saxpy", 1, 64, [1, x, x[1:], 64]).faults[0].kind == "race"
    assert not ptxscope.execute(source, "wide", 1, 32, [x[4:], np.zeros(128, np.float32)]).faults
    assert (
        ptxscope.execute(source, "wide", 1, 32, [x[1:], np.zeros(128, np.float32)]).faults[0].kind
        == "misaligned"
    )


def test_a_read_only_array_is_never_written(source):
    y = np.frombuffer(bytes(128), np.float32)
    assert (
        "read-only" in ptxscope.execute(source, "saxpy", 1, 32, [1, y + 1, y, 32]).faults[0].message
    )


def test_structs_and_nested_pointers(source):
    rows, total = [np.full(8, n, np.float32) for n in (1, 2, 3)], np.zeros(1)
    assert not ptxscope.execute(source, "nested", 3, 8, [(rows, np.int16(2), total)]).faults
    assert total[0] == 2 * 8 * 6


def test_globals_go_in_and_come_back(source):
    y, calls = np.zeros(1, np.int32), np.array([4], np.int32)
    ptxscope.execute(
        source, "tables", 1, 1, [y], globals={"taps": np.array([1, 9], np.int32), "calls": calls}
    )
    assert (y[0], calls[0]) == (9, 5)


def test_printf(source):
    printed = ptxscope.execute(source, "prints", 1, 2, [2**40]).printed
    assert printed == "é  2.50 1099511627776 0xff k%\né  3.50 1099511627776 0xff k%\n"


def test_a_triton_kernel(tmp_path):
    (path := tmp_path / "k.py").write_text("""import triton
import triton.language as tl
@triton.jit
def scale(x, by, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(x + i, tl.load(x + i, i < n) * by, i < n)
""")
    x = np.arange(300, dtype=np.float16)
    assert not ptxscope.execute(path, "scale", 3, 128, [x, 0.5, 300, 128]).faults
    assert np.array_equal(x, np.arange(300) / 2)


@pytest.mark.parametrize(
    ("kernel", "block", "args", "words"),
    [
        ("saxpi", 32, [], "did you mean `saxpy`"),
        ("saxpy", 32, [1], "args has 1, but saxpy takes 4"),
        ("saxpy", 32, [1, np.zeros(4), None, 4], r"args\[1\] \(x\): is float64"),
        ("saxpy", 32, [1, None, None, 2**40], "does not fit in int32"),
        ("saxpy", 32, [1, 5, None, 4], "give a NumPy array"),
        ("saxpy", 2048, [1, None, None, 4], "past CUDA's limit"),
        ("saxpy", 1.5, [1, None, None, 4], "whole numbers"),
        ("aliased", 1, [], r"does not know `fence\..*my kernels.cu:13"),
    ],
)
def test_bad_input_is_named(source, kernel, block, args, words):
    with pytest.raises(PtxscopeError, match=words):
        ptxscope.execute(source, kernel, 1, block, args)


COUNTS = """.reg .b32 v, i; .reg .b64 at; mov.u32 i, %ctaid.x; mad.lo.u32 i, i, %ntid.x, %tid.x;
mad.wide.u32 at, i, 4, p; ld.u32 v, [at+FROM]; add.u32 v, v, 1; st.u32 [at], v;"""


def test_memory_outlives_a_launch():
    memory = np.zeros(32, np.uint32)
    launch = ptx_launch(ptx_kernel(COUNTS.replace("FROM", "0")), memory)
    assert not check(launch).faults and not check(launch).faults and (memory == 2).all()


@pytest.fixture
def on_two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "_LEAST_WORK", 0)

    def run(module, memory):
        launch = ptx_launch(module, memory, 32, 256, workers=2)
        assert len(Runner(launch).parts) == 2
        return check(launch)

    return run


@pytest.mark.parametrize(("source_offset", "kinds"), [(0, []), (4 << 12, ["race"])])
def test_a_launch_on_several_cores_misses_no_race_between_them(on_two_cores, source_offset, kinds):
    memory = np.zeros(3 << 12, np.uint32)
    module = ptx_kernel(COUNTS.replace("FROM", str(source_offset)))
    outcome = on_two_cores(module, memory)
    assert [each.kind for each in outcome.faults] == kinds
    assert kinds or np.array_equal(np.flatnonzero(memory), np.arange(1 << 13))


def test_bytes_that_two_cores_both_read_count_once(on_two_cores):
    body = ".reg .b32 v; .reg .b64 at; mad.wide.u32 at, %tid.x, 4, p; ld.u32 v, [at];"
    outcome = on_two_cores(ptx_kernel(body), np.zeros(256, np.uint32))
    assert [use.read for use in outcome.uses.values()] == [1024]


SCATTER = """.reg .b32 i, bin; .reg .f32 v; .reg .b64 at; .reg .pred last;
mov.u32 i, %ctaid.x; mad.lo.u32 i, i, %ntid.x, %tid.x; mul.lo.u32 bin, i, i; rem.u32 bin, bin, 1511;
mad.wide.u32 at, bin, 4, p; cvt.rn.f32.u32 v, i; sqrt.rn.f32 v, v; setp.eq.u32 last, i, 8191;"""


@pytest.mark.parametrize(
    ("update", "stays_apart", "kinds"),
    [
        ("red.add.f32 [at], v;", True, []),
        (".reg .b32 unread; atom.exch.b32 unread, [at], i;", True, []),
        ("red.add.f32 [at], v; @last st.f32 [p], 0.0;", False, ["race"]),
        ("red.add.f32 [at], v; @last ld.f32 v, [p]; @last red.add.f32 [at], v;", False, ["race"]),
        (".reg .f32 unset; @last mov.f32 v, unset; red.add.f32 [at], v;", False, ["unwritten"]),
        ("red.cta.add.f32 [at], v;", False, ["race"]),
    ],
)
def test_atomics_end_alike_on_any_number_of_cores(monkeypatch, update, stays_apart, kinds):
    monkeypatch.setattr(parallel, "_LEAST_WORK", 0)
    endings = set()
    for workers in (1, 2, 5):
        memory = np.ones(1511, np.float32)
        launch = ptx_launch(ptx_kernel(SCATTER + update), memory, 32, 256, workers=workers)
        with Runner(launch) as runner:
            runner.run(Schedule())
            assert bool(runner.parts) == (stays_apart and workers > 1)
        outcome = check(launch)
        assert [each.kind for each in outcome.faults] == kinds
        endings.add((memory.tobytes(), outcome.depends_on_order, *outcome.uses.values()))
    assert len(endings) == 1


def test_ctrl_c_ends_a_run_and_leaves_memory_as_it_was(request):
    # A job in the background starts with SIGINT ignored, and this run would then never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    memory = np.zeros(1, np.uint64)
    module = ptx_kernel(
        ".reg .b64 n; mov.b64 n, 0; AGAIN: add.u64 n, n, 1; st.u64 [p], n; bra AGAIN;"
    )
    running = threading.Event()
    launch = ptx_launch(
        module, memory, 1, 1, budget=Budget(10**18), progress=lambda *_: running.set()
    )
    threading.Thread(target=lambda: running.wait() and _thread.interrupt_main()).start()
    with pytest.raises(KeyboardInterrupt):
        check(launch)
    assert memory[0] == 0


def test_three_blocks_over_ten_gigabytes_take_little_memory(tmp_path):
    kernel = """__global__ void k(float* x, long long stride) {
  x[blockIdx.x * stride + threadIdx.x] += blockIdx.x == 2 && threadIdx.x == 5 ? «1¦2» : 1;
}"""
    launch = """grid = 3
block = 256
args = [{ name = "x", dtype = "float32", shape = [2500000000] }, { dtype = "int64", value = 1249999000 }]"""
    script = """import ptxscope, re, sys
witness = ptxscope.diff(*sys.argv[1:], cpu=True).kernels[0].outputs.witness
print(witness.index[0], re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])"""
    shown = subprocess.check_output(
        [sys.executable, "-c", script, *write_pair(tmp_path, kernel, launch)]
    )
    index, kilobytes = map(int, shown.split())
    assert index == 2 * 1249999000 + 5
    assert kilobytes < 300_000
