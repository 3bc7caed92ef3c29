"""Decoded instructions and control flow, on PTX written by hand."""

import random

import pytest

from ptxscope.ptx.decode import decode, reads, writes
from ptxscope.ptx.flow import Loop, flow_of
from ptxscope.ptx.parser import parse_ptx

pytestmark = pytest.mark.quick


def function(body):
    registers = ".reg .b32 %r<9>; .reg .pred %p<3>; .reg .v2 .b32 v;"
    text = f".version 8.0\n.target sm_90\n.func (.reg .b32 out) f() {{ {registers} {body} }}"
    return parse_ptx(text).functions["f"]


def test_every_word_of_an_opcode_lands_in_a_field():
    op = decode("ld.acquire.cluster.shared::cluster.L2::128B.v4.f32")
    assert (op.name, op.order, op.scope) == ("ld", "acquire", "cluster")
    assert (op.spaces, op.subspaces, op.modifiers) == (("shared",), ("cluster",), ("L2::128B",))
    assert (op.vector, op.types, op.access_bytes) == (4, ("f32",), 16)
    assert decode("cvt.rn.satfinite.e4m3x2.f32").types == ("e4m3x2", "f32")
    assert decode("cp.async.ca.shared.global").spaces == ("shared", "global")
    assert decode("prmt.b32.f4e").modifiers == ("f4e",)


@pytest.mark.parametrize(
    ("opcode", "order", "scope"),
    [
        ("ld.global.nc.f32", "weak", None),
        ("st.volatile.shared.u32", "volatile", "sys"),
        ("atom.global.add.u32", "relaxed", "gpu"),
        ("atom.cta.add.u32", "relaxed", "cta"),
        ("red.release.global.add.u32", "release", "gpu"),
        ("fence.sys", "acq_rel", "sys"),
        ("membar.gl", "sc", "gpu"),
        ("fence.proxy.async", None, None),
        ("barrier.cluster.wait", "acquire", "cluster"),
        ("mbarrier.arrive.shared.b64", "release", "cta"),
        ("redux.sync.add.s32", None, None),
    ],
)
def test_order_and_scope_default_as_the_isa_says(opcode, order, scope):
    assert (decode(opcode).order, decode(opcode).scope) == (order, scope)


@pytest.mark.parametrize(
    ("text", "written", "read"),
    [
        ("@!%p1 add.s32 %r1, %r2, %tid.x", "%r1", "%r2 %p1"),
        ("st.u32 [%r1+4], %r2", "", "%r1 %r2"),
        ("ld.v2.u32 {%r1, _}, [%r2]", "%r1", "%r2"),
        ("shfl.sync.up.b32 %r1|%p1, %r2, 1, 0, -1", "%r1 %p1", "%r2"),
        ("bar.sync %r1", "", "%r1"),
        ("bar.red.popc.u32 %r1, 0, %p1", "%r1", "%p1"),
        ("mov.b32 v.x, %r1", "v", "%r1 v"),
        ("call (%r1), f, (%r2)", "%r1", "%r2"),
        ("call %r1, (%r2), prototype", "", "%r1 %r2"),
        ("wgmma.mma_async.f32 {%r1, %r2}, %r3", "%r1 %r2", "%r1 %r2 %r3"),
        ("ret", "", "out"),
    ],
)
def test_registers_read_and_written(text, written, read):
    owner = function(f"{text};")
    (instruction,) = owner.instructions
    assert writes(instruction, owner) == written.split()
    assert reads(instruction, owner) == read.split()


def test_a_block_written_out_of_line_runs_before_the_join():
    flow = flow_of(function("@%p1 bra Cold; Join: ret; Cold: mov.b32 %r1, 0; bra Join;"))
    assert flow.order == [0, 1, flow.block_of["Cold"], flow.block_of["Join"]]
    assert not flow.loops


def test_an_exit_written_inside_a_loop_runs_after_it():
    flow = flow_of(function("Top: @%p1 bra More; Out: ret; More: bra Top;"))
    top, out, more = (flow.block_of[label] for label in ("Top", "Out", "More"))
    assert flow.order == [0, top, more, out]
    assert flow.loops == [Loop(top, frozenset((top, more)), (more,))]


def test_an_indexed_branch_goes_to_each_of_its_targets():
    flow = flow_of(function("T: .branchtargets B, A; brx.idx %r1, T; A: ret; B: ret;"))
    assert flow.successors[1] == [flow.block_of["B"], flow.block_of["A"]]


@pytest.mark.parametrize("seed", range(40))
def test_in_any_graph_only_latches_go_back_and_loops_are_in_one_piece(seed):
    draw = random.Random(seed)
    lines = (f"L{n}: {'@%p1' * (draw.random() < 0.7)} bra L{draw.randrange(9)};" for n in range(9))
    flow = flow_of(function(" ".join(lines)))
    at = {block: index for index, block in enumerate(flow.order)}
    assert len(at) == len(flow.order)
    back = {(a, b) for a in at for b in flow.successors[a] if at[b] <= at[a]}
    assert back == {(latch, loop.header) for loop in flow.loops for latch in loop.latches}
    for loop in flow.loops:
        assert set(flow.order[at[loop.header] :][: len(loop.blocks)]) == loop.blocks
