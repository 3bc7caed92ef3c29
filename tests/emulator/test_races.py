"""The race check against the ISA: on generated programs, and on the standard litmus shapes."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from ptxscope.emulator import races
from ptxscope.emulator.checking import check
from ptxscope.emulator.runs import Runner, Schedule
from tests.emulator.memory_model import Event, racy_places
from tests.emulator.running import ptx_kernel, ptx_launch

THREADS = list(itertools.product((0, 1), (0, 1, 2, 32, 64)))  # block, thread
# Each place's address. The log of when each event ran starts after them.
PLACES = {
    "x": "global [p]",
    "y": "global [p+4]",
    "f": "global [p+8]",
    "g": "global [p+12]",
    "s": "shared [s]",
    "h": "shared [s+4]",
}
LOG = 16
# The threads of a block that meet, and the instruction that they meet at.
MEETINGS = [
    (range(96), "bar.sync 0"),
    (range(64), "bar.sync 1, 64"),
    (range(32, 96), "bar.sync 2, 64"),
    (range(32), "bar.warp.sync -1"),
    (range(2), "bar.warp.sync 3"),
    (range(1, 3), "bar.warp.sync 6"),
]
ORDERS = {
    "ld": ["relaxed", "acquire", "acquire"],
    "st": ["relaxed", "release", "release"],
    "atom": ["relaxed", "acquire", "release", "acq_rel"],
    "red": ["relaxed", "release"],
    "fence": ["acq_rel", "acq_rel", "acquire", "release"],
}
PREAMBLE = """.reg .b32 t, b, r, v; .reg .b64 when; .reg .pred on;
mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mov.u32 v, 0;"""


def generated(chance):
    """Threads that take turns, each with plain accesses between strong ones, as real code has."""

    def strong(thread, kinds):
        kind = chance.choice(kinds)
        place = None if kind == "fence" else chance.choice("ffffffghhx")
        return Event(
            kind,
            frozenset([thread]),
            place,
            chance.choice(ORDERS[kind]),
            chance.choice(["gpu", "gpu", "cta"]),
        )

    steps = []
    for thread in sorted(chance.sample(THREADS, chance.choice([2, 2, 3, 4]))) * chance.choice(
        [1, 1, 2]
    ):
        steps += [
            strong(thread, kinds)
            for kinds in (["ld", "atom"], ["fence", "ld"])
            if chance.random() < 0.8
        ]
        for place in chance.choices("xxxxyssf", k=chance.choice([1, 2])):
            steps.append(Event(chance.choice(["ld", "st"]), frozenset([thread]), place))
        steps += [
            strong(thread, kinds)
            for kinds in (["fence", "fence", "st"], ["st", "atom", "red"])
            if chance.random() < 0.8
        ]
        if chance.random() < 0.4:
            threads, text = chance.choice(MEETINGS)
            steps.append(
                Event("meet", frozenset((thread[0], each) for each in threads), order=text)
            )
    return steps


def text_of(number, event):
    """It notes the time, and then does the event. What it reads is used."""
    block, first = min(event.threads)
    guard = f"sub.u32 r, t, {first}; setp.lt.u32 on, r, {len(event.threads)}; setp.eq.and.u32 on, b, {block}, on;"
    if event.kind == "meet":  # its time is when its last thread comes
        log = f"@on mov.u64 when, %clock64; @on red.relaxed.gpu.global.max.u64 [p+{LOG + 8 * number}], when;"
        return f"{guard} {log} @on {event.order};"
    space, address = PLACES.get(event.place, " ").split(" ")
    head = f"{event.kind}.{event.order}" + ("" if event.order == "weak" else f".{event.scope}")
    body = {
        "ld": f"{head}.{space}.u32 r, {address}; add.u32 v, v, r",
        "st": f"{head}.{space}.u32 {address}, {number % 3}",
        "atom": f"{head}.{space}.add.u32 r, {address}, 1; add.u32 v, v, r",
        "red": f"{head}.{space}.add.u32 {address}, 1",
        "fence": head,
    }[event.kind]
    return f"{guard} @on mov.u64 when, %clock64; @on st.global.u64 [p+{LOG + 8 * number}], when; @on {body};"


def launch_of(steps):
    body = PREAMBLE + "\n".join(itertools.starmap(text_of, enumerate(steps)))
    memory = np.zeros(LOG // 8 + len(steps), np.uint64)
    return ptx_launch(ptx_kernel(body, ".shared .align 4 .b8 s[8];"), memory, 2, 96), memory


def found_by_the_emulator(steps, launch, memory, schedule):
    """The events in the order in which they ran, and the places that it saw a conflict on."""
    memory[:] = 0
    with Runner(launch) as runner:
        run = races.watched_run(runner, schedule)
        assert run.is_complete
        run.commit()
    ops, places = launch.kernel.program.ops, set()
    for conflict in run.report.conflicts:
        is_shared = ops[conflict.later.site].space == "shared"
        places.add(("sh" if is_shared else "xyfg")[conflict.address % 16 // 4])
    return [steps[n] for n in np.argsort(memory[LOG // 8 :])], places


def by_the_isa(events, **how):
    """Each block has its own shared memory."""
    own = [
        Event(
            e.kind, e.threads, e.place and (e.place, e.place in "sh" and e.block), e.order, e.scope
        )
        for e in events
    ]
    return {place for place, _ in racy_places(own, **how)}


def test_generated_programs_race_just_where_the_isa_says():
    schedules = Schedule(), Schedule(is_reversed=True), Schedule("lockstep")
    racy, saved_by_acquiring = Counter(), Counter()
    for seed in range(300):
        steps = generated(random.Random(seed))
        launch, memory = launch_of(steps)
        for schedule in schedules:
            events, found = found_by_the_emulator(steps, launch, memory, schedule)
            assert found == by_the_isa(events), (seed, schedule, events)
            racy[schedule] += bool(found)
            saved_by_acquiring[schedule] += found != by_the_isa(events, synchronises=False)
    assert all(50 < racy[each] < 280 and saved_by_acquiring[each] > 20 for each in schedules)


def passes_a_message(send, receive, across_blocks):
    """One thread writes the data and then the flag; another waits on the flag and copies the data."""
    body = f""".reg .b32 r; .reg .pred on;
mov.u32 r, %{"ctaid" if across_blocks else "tid"}.x; setp.eq.u32 on, r, 0; @on bra RECEIVE;
setp.ne.u32 on, r, {1 if across_blocks else 32}; @on ret;
st.global.u32 [p], 42; {send}; ret;
RECEIVE: {receive[0]}; setp.eq.u32 on, r, 0; @on bra RECEIVE;
{receive[1]} ld.global.u32 r, [p]; st.global.u32 [p+8], r;"""
    memory = np.zeros(4, np.uint32)
    outcome = check(ptx_launch(ptx_kernel(body), memory, *((2, 1) if across_blocks else (1, 64))))
    assert outcome.is_complete and {each.kind for each in outcome.faults} <= {"race"}
    assert outcome.faults or memory[2] == 42
    return not outcome.faults


# Each way, with the scope at which it orders the data: None if it does not.
SENDS = {
    **{f"st.release.{s}.u32 [p+4], 1": s for s in ("cta", "gpu", "sys")},
    **{f"fence.acq_rel.{s}; st.relaxed.gpu.u32 [p+4], 1": s for s in ("cta", "gpu")},
    "membar.gl; st.volatile.u32 [p+4], 1": "gpu",
    "fence.sc.gpu; st.relaxed.cta.u32 [p+4], 1": "cta",
    "red.release.gpu.add.u32 [p+4], 1": "gpu",
    "st.release.gpu.u32 [p+4], 0; st.relaxed.gpu.u32 [p+4], 1": "gpu",
    "st.release.gpu.u32 [p+8], 0; st.relaxed.gpu.u32 [p+4], 1": None,
    "fence.acquire.gpu; st.relaxed.gpu.u32 [p+4], 1": None,
    "st.relaxed.gpu.u32 [p+4], 1; fence.acq_rel.gpu": None,
    "st.volatile.u32 [p+4], 1": None,
    "fence.acq_rel.gpu; st.u32 [p+4], 1": None,
}
RECEIVES = {
    **{(f"ld.acquire.{s}.u32 r, [p+4]", ""): s for s in ("cta", "gpu", "sys")},
    **{("ld.relaxed.gpu.u32 r, [p+4]", f"fence.acq_rel.{s};"): s for s in ("cta", "gpu")},
    ("ld.volatile.u32 r, [p+4]", "membar.gl;"): "gpu",
    ("ld.relaxed.cta.u32 r, [p+4]", "fence.sc.gpu;"): "cta",
    ("atom.acquire.gpu.or.b32 r, [p+4], 0", ""): "gpu",
    ("ld.relaxed.gpu.u32 r, [p+4]", "ld.acquire.gpu.u32 r, [p+4];"): "gpu",
    ("ld.relaxed.gpu.u32 r, [p+4]", "ld.acquire.gpu.u32 r, [p+12];"): None,
    ("ld.relaxed.gpu.u32 r, [p+4]", "fence.release.gpu;"): None,
    ("ld.relaxed.gpu.u32 r, [p+4]", ""): None,
    ("ld.volatile.u32 r, [p+4]", ""): None,
    ("atom.add.u32 r, [p+4], 0", ""): None,
}


@pytest.mark.parametrize("across_blocks", [False, True])
@pytest.mark.quick
def test_message_passing_with_each_order_and_scope(across_blocks):
    too_narrow = {None, "cta"} if across_blocks else {None}
    for (send, sent), (receive, received) in itertools.product(SENDS.items(), RECEIVES.items()):
        is_ordered = not {sent, received} & too_narrow
        assert passes_a_message(send, receive, across_blocks) == is_ordered, (send, receive)
