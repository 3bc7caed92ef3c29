"""Small asynchronous protocols at the edge of what the PTX ISA allows, on either side of it."""

import numpy as np
import pytest

from ptxscope.emulator.checking import check
from ptxscope.emulator.runs import Budget
from tests.emulator.running import ptx_kernel, ptx_launch

SHARED = ".shared .align 16 .b8 tile[512]; .shared .b64 full; .shared .b64 empty;"
START = """.reg .b32 t, rank, other, at, there, signal, v; .reg .b64 state;
.reg .pred first, second_warp, leader, done;
mov.u32 t, %tid.x; setp.eq.u32 first, t, 0; setp.eq.u32 second_warp, t, 32;
mov.u32 rank, %cluster_ctarank; setp.eq.u32 leader, rank, 0; xor.b32 other, rank, 1;
mapa.shared::cluster.u32 there, tile, other; mapa.shared::cluster.u32 signal, full, other;
"""
INIT = "@first mbarrier.init.shared.b64 [full], 1; @first mbarrier.init.shared.b64 [empty], 1;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
EXPECT = "mbarrier.arrive.expect_tx.shared.b64 _, [full], {};"
FETCH = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes {}, [p+64], 16, {};"
SEND = "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [there], 5, [signal];"


def wait(barrier, label="again"):
    return f"""{label}: mbarrier.try_wait.parity.shared.b64 done, [{barrier}], 0;
    @!done bra {label};"""


def run(body, blocks=1, threads=64):
    memory = np.arange(64, dtype=np.int32)
    module = ptx_kernel(START + body, SHARED)
    outcome = check(ptx_launch(module, memory, blocks, threads, cluster=(blocks, 1, 1)))
    assert outcome.obstacle is None
    return outcome, memory


COPY = "@first cp.async.ca.shared.global [tile], [p+64], 16; cp.async.commit_group;"
READ = "ld.shared.b32 v, [tile+4]; st.global.b32 [p], v;"


@pytest.mark.parametrize(
    ("between", "remedy"),
    [
        ("@!first exit;", "wait for its group"),
        ("cp.async.wait_group 1; @!first exit;", "wait for its group"),
        ("bar.sync 0; @!second_warp exit;", "a barrier after the wait"),
    ],
)
def test_a_read_before_the_wait_for_a_plain_copy_is_the_fault(between, remedy):
    (fault,) = run(COPY + between + READ)[0].faults
    assert (fault.kind, fault.instruction.name, fault.other.name) == ("race", "ld", "cp")
    assert "before the wait" in fault.message and remedy in fault.remedy


def test_a_read_ahead_of_a_plain_copy_may_be_dropped():
    body = f"{COPY} @!first exit; ld.shared.b32 v, [tile]; cp.async.wait_group 0; {READ}"
    outcome, memory = run(body)
    assert not outcome.faults and memory[0] == 17


def test_unwritten_memory_beside_a_plain_copy_is_not_blamed_on_it():
    (fault,) = run(f"{COPY} @!first exit; {READ.replace('+4', '+16')}")[0].faults
    assert fault.kind == "unwritten"


def test_copies_that_are_left_under_way_take_no_memory_after_their_block():
    launch = ptx_launch(
        ptx_kernel(START + COPY, SHARED), np.zeros(64, np.int32), 1000, budget=Budget(megabytes=1)
    )
    assert check(launch).is_complete


@pytest.mark.parametrize("role", ["leader", "!leader"])
@pytest.mark.parametrize(
    ("before", "after", "words"),
    [("", MEET, "not have started"), (MEET, "", "have ended"), (MEET, MEET, None)],
)
def test_either_block_must_know_that_the_other_runs(role, before, after, words):
    body = f"{before} @{role} st.shared::cluster.b32 [there], 1; {after}"
    faults = run(body, blocks=2, threads=1)[0].faults
    assert [words in each.message for each in faults] == ([True] if words else [])


@pytest.mark.parametrize(("after", "is_right"), [("", False), (MEET, True)])
def test_any_block_of_a_larger_cluster_may_have_ended(after, is_right):
    """Rank 0 runs before rank 1 both forward and in reverse."""
    body = f"{MEET} @leader st.shared::cluster.b32 [there], 1; {after}"
    faults = run(body, blocks=3, threads=1)[0].faults
    assert ["have ended" in each.message for each in faults] == ([] if is_right else [True])


@pytest.mark.parametrize(("before", "is_right"), [("", False), (MEET, True)])
def test_a_wait_within_a_block_does_not_start_another(before, is_right):
    body = f"""{INIT} mbarrier.arrive.shared.b64 _, [full]; {wait("full")} {before}
    @leader st.shared::cluster.b32 [there], 1; {MEET}"""
    faults = run(body, blocks=2, threads=1)[0].faults
    assert ["not have started" in each.message for each in faults] == ([] if is_right else [True])


@pytest.mark.parametrize(("unfenced", "kinds"), [(200, ["race"]), (-1, [])])
def test_one_unfenced_read_is_found_among_hundreds(unfenced, kinds):
    """The last block overwrites what all have read."""
    body = f"""st.shared.v4.b32 [tile], {{0, 0, 0, 0}}; fence.proxy.async;
    ld.global.b32 v, [p+64]; mov.u32 at, %ctaid.x; setp.eq.u32 done, at, {unfenced};
    @!done fence.acq_rel.gpu; atom.global.add.u32 at, [p], 1; setp.eq.u32 done, at, 399; @!done exit;
    cp.async.bulk.global.shared::cta.bulk_group [p+64], [tile], 16;"""
    memory = np.zeros(64, np.int32)
    outcome = check(ptx_launch(ptx_kernel(START + body, SHARED), memory, 400, 1))
    assert [each.kind for each in outcome.faults] == kinds


@pytest.mark.parametrize(
    "use",
    [
        "mbarrier.try_wait.parity.b64 done, [state], 1;",
        "mbarrier.init.b64 [state], 1;",
        "mbarrier.inval.b64 [state];",
    ],
)
def test_only_its_own_block_may_wait_on_an_mbarrier_or_set_it_up(use):
    body = f"{INIT} {MEET} cvta.shared.u64 state, full; mapa.u64 state, state, other; {use} {MEET}"
    (fault,) = run(body, blocks=2, threads=1)[0].faults
    assert fault.kind == "barrier" and "another block's mbarrier" in fault.message


@pytest.mark.parametrize(
    ("message", "size", "is_ordered"),
    [(SEND, 4, True), (FETCH.format("[there]", "[signal]"), 16, False)],
    ids=["st.async", "cp.async.bulk"],
)
def test_a_store_to_another_block_releases_and_a_bulk_copy_does_not(message, size, is_ordered):
    body = f"""{INIT} {MEET} @!leader bra receive;
    st.global.b32 [p+4], 9; {message} bra end;
    receive: {EXPECT.format(size)} {wait("full")} ld.global.b32 v, [p+4]; st.global.b32 [p], v;
    end: {MEET}"""
    faults = run(body, blocks=2, threads=1)[0].faults
    assert [each.kind for each in faults] == ([] if is_ordered else ["race"])


@pytest.mark.parametrize(("read", "kinds"), [("tile+4", []), ("tile+16", ["race"])])
def test_a_bulk_copy_parts_the_write_before_it_from_the_read_after_it(read, kinds):
    """The thread that copies never arrives, so nothing else orders the two threads."""
    body = f"""{INIT} bar.sync 0; @second_warp bra consume; @!first exit;
    st.shared.b32 [{read}], 9; fence.proxy.async; {FETCH.format("[tile]", "[full]")} exit;
    consume: {EXPECT.format(16)} {wait("full")} ld.shared.b32 v, [{read}]; st.global.b32 [p], v;"""
    assert [each.kind for each in run(body)[0].faults] == kinds


@pytest.mark.parametrize(("word", "kinds"), [("t", []), ("0", ["race"])])
def test_neighbouring_words_may_each_have_an_mbarrier(word, kinds):
    body = f"""mov.u32 v, tile; mad.lo.u32 at, t, 8, v; mbarrier.init.shared.b64 [at+64], 1; {MEET}
    mapa.shared::cluster.u32 signal, at, other; add.u32 signal, signal, 64;
    mad.lo.u32 there, t, 4, there; {SEND} mbarrier.arrive.expect_tx.shared.b64 _, [at+64], 4;
    {wait("at+64")} mad.lo.u32 at, {word}, 4, v; ld.shared.b32 v, [at]; {MEET}"""
    assert [each.kind for each in run(body, blocks=2, threads=4)[0].faults] == kinds


def test_the_order_of_arrivals_is_not_put_down_to_atomics():
    body = """@first mbarrier.init.shared.b64 [full], 3; bar.sync 0;
    or.pred done, first, second_warp; @!done exit;
    mbarrier.arrive.noComplete.shared.b64 state, [full], 1; mbarrier.pending_count.b64 v, state;
    @first st.global.b32 [p], v;"""
    assert not run(body)[0].depends_on_order
    atomic = "or.pred done, first, second_warp; @done atom.global.add.u32 v, [p+4], 1;"
    assert run(f"{atomic} @first st.global.b32 [p], v;")[0].depends_on_order


@pytest.mark.parametrize("store", ["st.shared.b32 [tile+4], 1;", "st.global.b32 [p+68], 1;"])
@pytest.mark.parametrize("by", ["@!first exit;", "bar.sync 0; @!second_warp exit;"])
def test_a_store_must_wait_for_a_plain_copy_that_touches_its_place(store, by):
    (fault,) = run(COPY + by + store)[0].faults
    assert (fault.kind, fault.instruction.name, fault.other.name) == ("race", "st", "cp")
    assert not run(f"{COPY} cp.async.wait_group 0; {by} {store}")[0].faults
    assert not run(COPY + by + store.replace("+4", "+16").replace("+68", "+80"))[0].faults


@pytest.mark.parametrize(("ending", "kinds"), [("", ["race"]), (wait("full"), [])])
def test_a_block_may_not_end_with_a_load_under_way(ending, kinds):
    body = f"{INIT} @!first exit; {EXPECT.format(16)} {FETCH.format('[tile]', '[full]')} {ending}"
    assert [each.kind for each in run(body)[0].faults] == kinds


@pytest.mark.parametrize(("between", "kinds"), [("", ["race"]), (wait("full", "early"), [])])
def test_the_source_of_a_tracked_copy_is_kept_until_the_wait(between, kinds):
    body = f"""{INIT} @!first exit; {COPY} cp.async.mbarrier.arrive.noinc.shared.b64 [full];
    {between} st.global.b32 [p+68], 1; {wait("full")}"""
    assert [each.kind for each in run(body)[0].faults] == kinds
