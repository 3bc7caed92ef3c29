"""The PTX ISA's definition of a data race (sections 8.7 to 8.9), followed slowly."""

import itertools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Event:
    kind: str  # ld, st, atom, red, fence; or "meet", for a barrier among several threads
    threads: frozenset  # of (block, thread); one, but for a barrier
    place: object = None
    order: str = "weak"
    scope: str = "gpu"

    @property
    def block(self):
        return next(iter(self.threads))[0]

    @property
    def reads(self):
        return self.kind in ("ld", "atom", "red")

    @property
    def writes(self):
        return self.kind in ("st", "atom", "red")

    @property
    def releases(self):
        return self.order in ("release", "acq_rel")

    @property
    def acquires(self):
        return self.order in ("acquire", "acq_rel")


def morally_strong(a, b):
    are_strong = "weak" not in (a.order, b.order)
    return are_strong and (a.block == b.block or "cta" not in (a.scope, b.scope))


def closure(relation):
    relation = relation.copy()
    for middle in range(len(relation)):
        relation |= np.outer(relation[:, middle], relation[middle])
    return relation


def relation_of(events, holds):
    """Between each event and a later one."""
    relation = np.zeros((len(events), len(events)), bool)
    for first, second in itertools.combinations(range(len(events)), 2):
        relation[first, second] = holds(first, second)
    return relation


def racy_places(events, synchronises=True):
    """`events` are in the order in which they ran, so each read sees the last write before it."""

    def reads_from(w, r):
        same = [n for n in range(w, r) if events[n].writes and events[n].place == events[r].place]
        return events[r].reads and same == [w] and morally_strong(events[w], events[r])

    def in_program_order(a, b):
        return bool(events[a].threads & events[b].threads)

    program = relation_of(events, in_program_order)
    observation = closure(relation_of(events, reads_from))

    # As the emulator has it, a barrier may stand between a fence and its strong access.
    by_barriers = closure(program)

    def pair_up(other, access):
        first, last = sorted((other, access))
        if events[other].kind == "fence":
            return by_barriers[first, last]
        return events[other].place == events[access].place and (
            first == last or program[first, last]
        )

    def release_starts(w):
        return [n for n in range(w + 1) if events[n].releases and pair_up(n, w)]

    def acquire_ends(r):
        later = range(r, len(events)) if events[r].kind != "red" else ()
        return [n for n in later if events[n].acquires and pair_up(n, r)]

    base = program.copy()
    for w, r in zip(*np.nonzero(observation & synchronises), strict=True):
        for first, last in itertools.product(release_starts(w), acquire_ends(r)):
            base[first, last] |= morally_strong(events[first], events[last])
    base = closure(base)
    causality = base | (observation.astype(int) @ base > 0)

    def replaces(new, old):
        """By coherence, what comes after the later of two strong writes comes after both."""
        x, y = events[old], events[new]
        is_alike = x.writes and y.writes and x.place == y.place and morally_strong(x, y)
        is_no_wider = x.scope == "gpu" or y.scope == "cta"
        return is_alike and is_no_wider and (causality[old, new] or observation[old, new])

    def race(a, b):
        x, y = events[a], events[b]
        conflict = x.place is not None and x.place == y.place and (x.writes or y.writes)
        is_gone = any(replaces(between, a) for between in range(a + 1, b))
        return conflict and not (causality[a, b] or morally_strong(x, y) or is_gone)

    return {events[a].place for a in np.nonzero(relation_of(events, race))[0]}
