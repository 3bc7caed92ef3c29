"""Small kernels for `wgmma` and `tcgen05`, each broken in one way at a time."""

import numpy as np
import pytest

from ptxscope.emulator.checking import check
from ptxscope.emulator.races import FORGIVING
from tests.emulator.running import ptx_kernel, ptx_launch

SHARED = ".shared .align 1024 .b8 s[2048]; .shared .align 8 .b64 done; .shared .b32 columns;"
# Each thread fills one row of 16 bytes with ones, and so any tile is all ones.
START = """
.reg .b32 i, at, one, t, a<4>, d<8>, e; .reg .b64 tile, out; .reg .pred q, first, first_warp;
mov.u32 i, %tid.x; setp.eq.u32 first, i, 0; setp.lt.u32 first_warp, i, 32;
mad.wide.u32 out, i, 4, p; mov.b32 one, 0x3c003c00; mov.u32 at, s;
bfe.u32 t, at, 4, 14; cvt.u64.u32 tile, t; mad.lo.u32 at, i, 16, at;
st.shared.v4.b32 [at], {one, one, one, one};
fence.proxy.async;
"""
WGMMA = f"""{START}
or.b64 tile, tile, 0x1000080000;
mov.b32 a0, one; mov.b32 a1, one; mov.b32 a2, one; mov.b32 a3, one;
bar.sync 0;
wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{d0, d1, d2, d3}}, tile, tile, 0, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{d0, d1, d2, d3}}, {{a0, a1, a2, a3}}, tile, 1, 1, -1, 0;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{d0, d1, d2, d3}}, tile, tile, 1, -1, -1, 1, 0;
wgmma.commit_group.sync.aligned;
mov.b32 e, d0; // in flight
wgmma.wait_group.sync.aligned 0;
st.global.b32 [out], e;
bar.sync 1;
st.shared.b32 [at], 0;
"""
TCGEN05 = f"""{START}
or.b64 tile, tile, 0x400800000000;
@first_warp tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [columns], 32;
@first mbarrier.init.shared.b64 [done], 1;
bar.sync 0;
ld.shared.b32 t, [columns]; mov.b32 d0, 0;
tcgen05.st.sync.aligned.32x32b.x8.b32 [t], {{d0, d0, d0, d0, d0, d0, d0, d0}};
tcgen05.wait::st.sync.aligned;
bar.sync 1;
@first tcgen05.mma.cta_group::1.kind::f16 [t], tile, tile, 0x8020010, 1;
@first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done]; // in flight
again: mbarrier.try_wait.parity.shared.b64 q, [done], 0; @!q bra again;
tcgen05.fence::after_thread_sync;
tcgen05.ld.sync.aligned.32x32b.x1.b32 {{e}}, [t + 7];
tcgen05.wait::ld.sync.aligned;
st.global.b32 [out], e;
st.shared.b32 [at], 0;
bar.sync 2;
@first_warp tcgen05.dealloc.cta_group::1.sync.aligned.b32 t, 32;
"""


def outcome_of(body, *edits, schedule=None):
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in body
        body = body.replace(old, new, 1)
    result = np.zeros(128, np.float32)
    return check(ptx_launch(ptx_kernel(body, SHARED), result, block=128), schedule), result


@pytest.mark.parametrize("body", [WGMMA, TCGEN05], ids=["wgmma", "tcgen05"])
@pytest.mark.parametrize("schedule", [None, *FORGIVING])
def test_the_whole_kernel_is_clean(body, schedule):
    outcome, result = outcome_of(body, schedule=schedule)
    assert (list(outcome.faults), outcome.obstacle) == ([], None)
    assert (result == 16).all()


def test_an_accumulator_may_be_read_between_its_product_and_the_commit():
    """Triton does so, and ptxas waits there."""
    commit = "wgmma.commit_group.sync.aligned;\nmov.b32 e, d0;"
    outcome, result = outcome_of(
        WGMMA, commit, "add.f32 e, d0, d1; wgmma.commit_group.sync.aligned;"
    )
    assert not outcome.faults and (result == 32).all()


def assert_fault(outcome, kind, words, at, other):
    fault = outcome.faults[0]
    assert (fault.kind, words in fault.message) == (kind, True), fault
    assert fault.instruction.opcode.startswith(at)
    assert (fault.other.opcode if fault.other else "").startswith(other)


@pytest.mark.parametrize(
    ("edits", "kind", "words", "at", "other"),
    [
        (("// in flight", "add.f32 e, d1, d1;"), "race", "reads the accumulator", "add", "wgmma.mma"),
        (("// in flight", "mov.b32 d1, 0;"), "race", "overwrites the accumulator", "mov", "wgmma.mma"),
        (("// in flight", "not.b32 a2, i;"), "race", "overwrites matrix A", "not", "wgmma.mma"),
        (("aligned 0", "aligned 1"), "race", "reads the accumulator", "st.global", "wgmma.mma"),
        (("wgmma.commit_group.sync.aligned;\nmov", "mov"), "race", "accumulator", "st.global", "wgmma.mma"),
        (("// in flight", "bar.sync 2; st.shared.b32 [at], 0;"), "race", "before the wait", "st.shared", "wgmma.mma"),
        (("fence.proxy.async;", ""), "race", "missing proxy fence", "st.shared", "wgmma.mma"),
        (("bar.sync 0;", ""), "race", "shared `s`", "st.shared", "wgmma.mma"),
        (("wgmma.fence.sync.aligned;", ""), "race", "no fence", "wgmma.mma", ""),
        (("0x1000080000", "0x2000080000"), "out-of-bounds", "shared `s`", "wgmma.mma", ""),
        (("tile, tile, 0,", "tile, tile, 1,"), "unwritten", "reaches a result", "st.global", ""),
        (("mov.b32 a0, one;", ""), "unwritten", "reaches a result", "st.global", ""),
        (("st.shared.v4", "@!first st.shared.v4"), "unwritten", "reaches a result", "st.global", ""),
    ],
)  # fmt: skip
def test_wgmma_faults(edits, kind, words, at, other):
    assert_fault(outcome_of(WGMMA, *edits)[0], kind, words, at, other)


@pytest.mark.parametrize(
    ("edits", "kind", "words", "at", "other"),
    [
        (("again:", "bar.sync 3; bra on; again:", "tcgen05.fence", "on: tcgen05.fence"), "race", "may still be written", "tcgen05.ld", "tcgen05.mma"),
        (("tcgen05.wait::st.sync.aligned;", ""), "race", "may still be written", "tcgen05.mma", "tcgen05.st"),
        (("tcgen05.wait::ld.sync.aligned;", ""), "race", "frees what may still be read", "tcgen05.dealloc", "tcgen05.ld"),
        (("// in flight", "bar.sync 3; st.shared.b32 [at], 0;"), "race", "before the wait", "st.shared", "tcgen05.mma"),
        (("fence.proxy.async;", ""), "race", "missing proxy fence", "st.shared", "tcgen05.mma"),
        (("@first tcgen05.commit", "// "), "deadlock", "mbarrier", "mbarrier.try_wait", ""),
        (("[t + 7]", "[t + 32]"), "out-of-bounds", "past what is allocated", "tcgen05.ld", ""),
        (("[t + 7]", "[t + 0x200007]"), "out-of-bounds", "own warp's quarter", "tcgen05.ld", ""),
        (("[t + 7]", "[t + 8]"), "unwritten", "reaches a result", "st.global", ""),
        (("tcgen05.st", "// "), "unwritten", "reaches a result", "st.global", ""),
        (("[columns], 32", "[columns], 48"), "out-of-bounds", "48 columns", "tcgen05.alloc", ""),
        (("@first_warp tcgen05.dealloc", "// "), "out-of-bounds", "without freeing", "tcgen05.alloc", ""),
        (("t, 32", "t, 64"), "out-of-bounds", "not one allocation", "tcgen05.dealloc", ""),
        (("@first_warp tcgen05.alloc", "tcgen05.alloc", "[columns], 32", "[columns], 256"), "deadlock", "tensor memory", "tcgen05.alloc", ""),
    ],
)  # fmt: skip
def test_tcgen05_faults(edits, kind, words, at, other):
    assert_fault(outcome_of(TCGEN05, *edits)[0], kind, words, at, other)


def test_lanes_may_be_left_out_and_the_sum_halved():
    halving = "0x8020010, {0, 0xffff, 0, 0}, 1, 2;"
    outcome, result = outcome_of(TCGEN05, "0x8020010, 1;", halving, "d0, 0;", "d0, 0x41000000;")
    assert not outcome.faults
    assert np.array_equal(result, [18] * 32 + [8] * 16 + [18] * 80)


@pytest.mark.parametrize(
    ("body", "old", "new", "named"),
    [
        (WGMMA, "mma_async.sync", "mma_async.sp.sync", "sp"),
        (TCGEN05, "mma.cta", "mma.ws.cta", "ws"),
        (TCGEN05, "0x8020010", "0x8020014", "descriptor"),
        (TCGEN05, "tcgen05.fence::after_thread_sync", "tcgen05.shift.cta_group::1.down [t]", "shift"),
    ],
    ids=lambda each: each[:12].strip(),
)  # fmt: skip
def test_what_is_missing_is_named(body, old, new, named):
    outcome, _ = outcome_of(body, old, new)
    assert outcome.obstacle.kind == "unsupported" and named in outcome.obstacle.message
