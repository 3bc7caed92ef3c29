"""CUDA's own asynchronous libraries run cleanly, and each mistake with them is found on its line."""

import functools
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from ptxscope.emulator import checking
from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.runs import Launch
from ptxscope.outputs import execution
from ptxscope.outputs.work import place_of
from tests.emulator.running import compiled, ptx_kernel, ptx_launch

SOURCE = (Path(__file__).parents[1] / "kernels" / "asynchrony.cu").read_text()
MISTAKES = re.findall(r"\w+", re.search(r"enum Mistake \{(.*?)\}", SOURCE, re.DOTALL)[1])
TILES = np.arange(6 * 256, dtype=np.int32).reshape(6, 256) * 7


@functools.cache
def run(name, mistake):
    kernel = compiled(SOURCE, arch="sm_90a")[name]
    program, device, out = execution.lowered(kernel), Device(), np.zeros_like(TILES)
    addresses = [
        device.add(Allocation(label, array.reshape(-1).view(np.uint8), array.dtype)).address
        for label, array in (("in", TILES.copy()), ("out", out))
    ]
    parameters = struct.pack("<QQi", *addresses, MISTAKES.index(mistake))
    module = LoadedModule(device, program.layout.module)
    launch = Launch(module, program, program.cluster or (1, 1, 1), (256, 1, 1), parameters)
    return kernel, checking.check(launch), out


@pytest.mark.parametrize("name", re.findall(r"^\w*KERNEL\((\w+)\)", SOURCE, re.MULTILINE))
def test_right_code_gives_numpys_result_and_no_alarm(name):
    _, outcome, out = run(name, "none")
    assert (outcome.faults, outcome.obstacle, outcome.benign_races) == ([], None, [])
    assert np.array_equal(out, TILES[:, ::-1])


@pytest.mark.parametrize(
    ("name", "mistake", "kind", "words"),
    [
        ("barrier_bulk", "no_wait", "race", "wait on the copy's mbarrier"),
        ("barrier_bulk", "wrong_count", "deadlock", "lacks 1 of its 257 arrivals"),
        ("barrier_words", "no_wait", "race", "before the wait for the `cp.async` that writes"),
        ("pipeline", "no_wait", "race", "before the wait for the `cp.async` that writes"),
        ("specialised", "no_wait", "race", "wait on the copy's mbarrier"),
        ("specialised", "no_flip", "deadlock", "wrong phase"),
        ("specialised", "wrong_parity", "race", "wrong phase"),
        ("specialised", "too_many_bytes", "deadlock", "expects 2048 bytes, and gets 1024"),
        ("specialised", "too_few_bytes", "deadlock", "expects 16 bytes, and gets 1024"),
        ("specialised", "one_copy_uncounted", "race", "wrong byte count"),
        ("specialised", "no_release", "deadlock", "misses a phase"),
        ("specialised", "no_init_barrier", "race", "in no order with its initialisation"),
        ("tried", "no_loop", "race", "before the wait"),
        ("stored", "no_fence", "race", "missing proxy fence"),
        ("stored", "no_middle_sync", "race", "put a barrier between them"),
        ("stored", "no_read_wait", "race", "before the wait for the `cp.async.bulk` that reads"),
        ("stored", "only_read_wait", "race", "race on `out`"),
        ("distributed", "no_middle_sync", "race", "race on shared `tile`"),
        ("distributed", "no_last_sync", "race", "may have ended"),
        ("distributed", "wrong_rank", "out-of-bounds", "rank 2, in a cluster of 2"),
        ("multicast", "no_release", "race", "race on shared `tile`"),
        ("sent", "no_first_sync", "race", "may not have started"),
        ("sent", "no_wait", "race", "`st.async`"),
    ],
)
def test_a_mistake_is_found_on_its_line(name, mistake, kind, words):
    kernel, outcome, _ = run(name, mistake)
    fault = outcome.faults[0]
    assert words in execution.described(kernel, fault)
    assert fault.kind == kind
    line = SOURCE.splitlines()[place_of(kernel, fault.instruction).line - 1]
    assert mistake in line.partition("//")[2].split()


def run_ptx(body, declarations="", size=64, **how):
    values = np.zeros(size, np.int32)
    head = ".reg .b32 r<9>; .reg .b64 d<4>; .reg .pred q<3>;"
    outcome = checking.check(ptx_launch(ptx_kernel(head + body, declarations), values, **how))
    assert outcome.obstacle is None
    return [each.message for each in outcome.faults], values


def test_an_mbarriers_counts():
    """A dropped arrival is gone from the next phase, and bytes hold a phase open."""
    body = """mbarrier.init.shared.b64 [bar], 5;
    mbarrier.arrive.noComplete.shared.b64 d0, [bar], 2;
    mbarrier.arrive_drop.noComplete.shared.b64 d0, [bar], 2;
    mbarrier.pending_count.b64 r0, d0;
    mbarrier.arrive.expect_tx.shared.b64 d0, [bar], 48;
    mbarrier.test_wait.shared.b64 q0, [bar], d0;
    mbarrier.complete_tx.shared.b64 [bar], 48;
    mbarrier.test_wait.shared.b64 q1, [bar], d0;
    mbarrier.arrive.noComplete.shared.b64 d0, [bar], 1;
    mbarrier.pending_count.b64 r1, d0;
    selp.b32 r2, 1, 0, q0; selp.b32 r3, 1, 0, q1;
    st.global.v4.b32 [p], {r0, r1, r2, r3};"""
    faults, values = run_ptx(body, ".shared .b64 bar;", block=1)
    assert not faults and values[:4].tolist() == [3, 3, 0, 1]


@pytest.mark.parametrize(
    ("between", "words"),
    [
        ("mbarrier.inval.shared.b64 [bar];", "not initialised"),
        ("st.shared.b32 [bar+4], 0;", "overwritten"),
        ("mbarrier.arrive.shared.b64 _, [bar], 3;", "more often than it expects"),
    ],
)
def test_a_broken_mbarrier(between, words):
    body = f"mbarrier.init.shared.b64 [bar], 2; {between} mbarrier.arrive.shared.b64 _, [bar];"
    assert words in run_ptx(body, ".shared .b64 bar;", block=1)[0][0]


COUNT_IN_CLUSTER = """mov.u32 r0, %cluster_ctarank; setp.eq.u32 q0, r0, 0;
@q0 st.shared.b32 [total], 0;
barrier.cluster.arrive; barrier.cluster.wait;
mapa.shared::cluster.u32 r1, total, 0;
red.relaxed.SCOPE.shared::cluster.add.u32 [r1], 1;
barrier.cluster.arrive; barrier.cluster.wait;
ld.shared::cluster.b32 r2, [r1];
barrier.cluster.arrive; barrier.cluster.wait;
mov.u32 r3, %ctaid.x; mad.wide.u32 d0, r3, 16, p;
mov.u32 r4, %clusterid.x; getctarank.shared::cluster.u32 r5, total;
st.global.v4.b32 [d0], {r2, r0, r4, r5};"""


def test_a_sample_runs_whole_clusters_at_their_own_scope():
    how = {"grid": 12, "block": 1, "cluster": (4, 1, 1), "sample": [9, 2, 10]}
    body, total = COUNT_IN_CLUSTER.replace("SCOPE", "cluster"), ".shared .b32 total;"
    faults, values = run_ptx(body, total, 48, **how)
    wanted = np.array([[4, n % 4, n // 4, n % 4] for n in range(12)])
    wanted[4:8] = 0
    assert not faults and np.array_equal(values.reshape(12, 4), wanted)
    assert "race" in run_ptx(COUNT_IN_CLUSTER.replace("SCOPE", "cta"), total, 48, **how)[0][0]


@pytest.mark.parametrize(("low", "high", "fits"), [(24, 240, True), (40, 240, False)])
def test_register_limits_must_fit_a_block(low, high, fits):
    body = f"""mov.u32 r0, %tid.x; setp.lt.u32 q0, r0, 128;
    @q0 setmaxnreg.dec.sync.aligned.u32 {low};
    @!q0 setmaxnreg.inc.sync.aligned.u32 {high};
    bar.sync 0;"""
    faults, _ = run_ptx(body, block=384)
    assert ["65,536 registers" in each for each in faults] == ([] if fits else [True])


@pytest.mark.parametrize(("value", "races"), [("7", False), ("%ctaid.x", True)])
def test_two_blocks_may_store_the_same_bytes(value, races):
    body = f"""mov.u32 r0, {value}; st.shared.v4.b32 [tile], {{r0, r0, r0, r0}};
    fence.proxy.async;
    cp.async.bulk.global.shared::cta.bulk_group [p], [tile], 16;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    faults, _ = run_ptx(body, ".shared .align 16 .b8 tile[16];", grid=2, block=1)
    assert ["race on `p`" in each for each in faults] == ([True] if races else [])
