"""Pairs two runs' launches of one kernel, and then each pair's buffers."""

import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ptxscope.compare import verdict
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.plan import Plan
from ptxscope.recording.capture import Recorded
from ptxscope.recording.recorder import Family, Series
from ptxscope.results import Side


@dataclass(frozen=True, eq=False)
class Match:
    """One launch of each side. Its buffers go by the names that they have on the old side."""

    old: Recorded
    new: Recorded
    test: str  # with `ordinal`, where the old one lies in its family
    ordinal: int
    counts: tuple[int, int]  # of each side's launches in the test
    ends_alike: bool = False  # one side's only launch wrote what the other's last did

    @property
    def sides(self) -> tuple[Recorded, Recorded]:
        return self.old, self.new

    @property
    def is_fair(self) -> bool:
        """Whether the two were given the same work."""
        return not (self.changed_inputs or self.rearranged_outputs) and len(set(self.counts)) == 1

    @property
    def is_alike(self) -> bool:
        old, new = ((each.plan.grid, each.plan.block, each.plan.arguments) for each in self.sides)
        return self.is_fair and old == new

    @property
    def has_one_geometry(self) -> bool:
        old, new = ((each.plan.grid, each.plan.block) for each in self.sides)
        return old == new

    @property
    def has_pointers_in_memory(self) -> bool:
        return any(each.pointers for side in self.sides for each in side.plan.buffers)

    @functools.cached_property
    def inputs(self) -> dict[str, str]:
        """For each input that both sides have, the name that it has on the new side."""
        keys = _by_name, _by_content, _by_role
        return _partners(self.old, self.old.inputs, self.new, self.new.inputs, keys)

    @functools.cached_property
    def outputs(self) -> dict[str, str]:
        """Maps each output to its name on the new side. One side may write in place."""
        keys = _by_name, _by_layout
        return _partners(self.old, self.old.outputs, self.new, self.new.outputs, keys)

    @property
    def changed_inputs(self) -> list[str]:
        return [a for a, b in self.inputs.items() if self.old.inputs[a] != self.new.inputs[b]]

    @property
    def changed_scalars(self) -> list[str]:
        after = self.new.scalars
        return [name for name, value in self.old.scalars.items() if after.get(name, value) != value]

    @property
    def has_equal_outputs(self) -> bool:
        """Whether both sides wrote the same bits."""
        old, new = self.old, self.new
        if (old.writes_heap or new.writes_heap) and not verdict.same_bytes(old.kernel, new.kernel):
            return False
        is_paired = len(old.outputs) == len(new.outputs) == len(self.outputs)
        is_equal = all(old.outputs[a] == new.outputs[b] for a, b in self.outputs.items())
        return is_paired and is_equal and old.is_complete and new.is_complete

    def buffers(self, name: str) -> tuple[Buffer, Buffer]:
        """An input's buffer on each side."""
        return _buffers(self.old)[name], _buffers(self.new)[self.inputs[name]]

    def can_lend(self, name: str) -> bool:
        old, new = self.buffers(name)
        is_alike = _layout(old) == _layout(new) and not self._is_rearranged(name, new.name)
        return is_alike and len(old.pointers) == len(new.pointers)

    def _is_rearranged(self, old: str, new: str) -> bool:
        before, after = self.old.tensors.get(old), self.new.tensors.get(new)
        if not (before and after and before.shape == after.shape):
            return False
        steps = zip(before.shape, before.strides, after.strides, strict=True)
        return any(size > 1 and a != b for size, a, b in steps)

    @property
    def rearranged_outputs(self) -> list[str]:
        return [a for a, b in self.outputs.items() if self._is_rearranged(a, b)]

    def plans(self, lender: Side = "old", lent: Collection[str] = ()) -> tuple[Plan, Plan]:
        """Both sides' plans, with the `lent` inputs and scalars taken from `lender`."""
        old, new = self.old.plan, self.new.plan
        if lender == "old":
            new = _lent(self.old, self.new, self.inputs, lent)
        else:
            names = {self.inputs.get(name, name) for name in lent}
            old = _lent(self.new, self.old, {b: a for a, b in self.inputs.items()}, names)
        new = dataclasses.replace(_renamed(new, self._names()), shape=old.shape)
        return _in_one_order(old, new)

    def _names(self) -> dict[str, str]:
        """Maps each new buffer's name to that of the old buffer that it is compared with."""
        names = {new: old for old, new in self.outputs.items()}
        for old, new in [*self.inputs.items(), *((name, name) for name in _buffers(self.new))]:
            if new not in names and old not in names.values():
                names[new] = old
        return {name: names.get(name, f"{name} (new)") for name in _buffers(self.new)}


def _buffers(side: Recorded) -> dict[str, Buffer]:
    return {each.name: each for each in side.plan.buffers}


def _by_name(_side: Recorded, buffer: Buffer) -> Hashable:
    return buffer.name


def _by_content(side: Recorded, buffer: Buffer) -> Hashable:
    return side.inputs[buffer.name]


def _by_role(side: Recorded, buffer: Buffer) -> Hashable:
    return _layout(buffer), buffer.name in side.read, buffer.name in side.outputs


def _by_layout(_side: Recorded, buffer: Buffer) -> Hashable:
    return _layout(buffer)


def _layout(buffer: Buffer) -> tuple[str, int]:
    return buffer.dtype, math.prod(buffer.shape)


def _partners(
    old: Recorded,
    old_names: Collection[str],
    new: Recorded,
    new_names: Collection[str],
    keys: Sequence[Callable[[Recorded, Buffer], Hashable]],
) -> dict[str, str]:
    """Pairs buffers by each key in turn, and among equals in parameter order.

    Two buffers that both sides are given never stand for each other: to use the wrong one is a bug.
    """
    before, after, found = _buffers(old), _buffers(new), dict[str, str]()
    common = before.keys() & after.keys()
    for key, name, other in itertools.product(keys, old_names, new_names):
        is_free = name not in found and other not in found.values()
        is_mix_up = name != other and name in common and other in common
        if is_free and not is_mix_up and key(old, before[name]) == key(new, after[other]):
            found[name] = other
    return found


def _lent(
    lender: Recorded, borrower: Recorded, partners: Mapping[str, str], lent: Collection[str]
) -> Plan:
    given = {
        partners[name]: each
        for name, each in _buffers(lender).items()
        if name in lent and name in partners
    }
    buffers = tuple(
        dataclasses.replace(each, fill=given[each.name].fill) if each.name in given else each
        for each in borrower.plan.buffers
    )
    arguments, own = bytearray(borrower.plan.arguments), borrower.scalars
    for name, value in lender.scalars.items():
        if name in lent and len(own.get(name, b"")) == len(value):
            offset = borrower.signature.parameters[name].offset
            arguments[offset : offset + len(value)] = value
    return dataclasses.replace(borrower.plan, arguments=bytes(arguments), buffers=buffers)


def _renamed(plan: Plan, names: Mapping[str, str]) -> Plan:
    buffers = (
        dataclasses.replace(
            each, name=names[each.name], pointers=tuple((at, names[to]) for at, to in each.pointers)
        )
        for each in plan.buffers
    )
    pointers = tuple((at, names[to]) for at, to in plan.pointers)
    return dataclasses.replace(plan, buffers=tuple(buffers), pointers=pointers)


def _in_one_order(old: Plan, new: Plan) -> tuple[Plan, Plan]:
    """Orders both plans' buffers alike, so that their addresses agree if a kernel stores one."""
    theirs = {each.name for each in new.buffers}
    order = {each.name: n for n, each in enumerate(old.buffers) if each.name in theirs}
    first, second = (
        dataclasses.replace(
            plan, buffers=tuple(sorted(plan.buffers, key=lambda b: order.get(b.name, len(order))))
        )
        for plan in (old, new)
    )
    return first, second


def matches(old: Family, new: Family) -> list[Match]:
    """Pairs two families' launches, each distinct pair once, in the new side's order."""
    tests = {test: test for test in old.series if test in new.series}
    found = [each for test in tests for each in _in_test(test, old.series[test], new.series[test])]
    # A test that was renamed is known by its data.
    fresh = {_data(s): s for test, s in reversed(new.series.items()) if test not in tests}
    for test, series in old.series.items():
        if test not in tests and (partner := fresh.pop(_data(series), None)):
            found += _in_test(test, series, partner)
    distinct = {(each.old, each.new): each for each in reversed(found)}
    return sorted(distinct.values(), key=lambda each: each.new.number)


def trials(old: Family, new: Family, launches: Sequence[Match]) -> Iterator[Match]:
    """Pairs an autotuner's trials, since a GPU may choose any of them.

    An added configuration is paired with the old side's choice.
    """
    launched = [(each.new.kernel, each.new.inputs) for each in launches]
    for test, after in new.trials.items():
        # It takes its turn with the launch that it was for, which is judged first.
        real = next((each for each in launches if each.new.number > after.number), None)
        before = old.trials.get(test) or (real.old if real else None)
        if before and (after.kernel, after.inputs) not in launched:
            after = dataclasses.replace(after, number=real.new.number if real else after.number)
            yield Match(before, after, test, 0, (1, 1))


def _data(series: Series) -> Hashable:
    first = series.at(0)
    return first and first.data


def _in_test(test: str, old: Series, new: Series) -> Iterator[Match]:
    if old.count != new.count:
        return _by_data_first(test, old, new)
    # Host threads launch in whatever order they happen to run.
    for key in (_given, _settings):
        before, after = ([each and key(each) for each in side.entries] for side in (old, new))
        if before != after and Counter(before) == Counter(after):
            return _by_key(test, old, new, key)
    return _in_order(test, old, new)


def _by_key(
    test: str, old: Series, new: Series, key: Callable[[Recorded], Hashable]
) -> Iterator[Match]:
    partners = defaultdict(list)
    for each in filter(None, reversed(new.entries)):
        partners[key(each)].append(each)
    for ordinal, before in zip(old.starts, old.entries, strict=True):
        if before:
            yield Match(before, partners[key(before)].pop(), test, ordinal, (old.count, new.count))


def _in_order(test: str, old: Series, new: Series) -> Iterator[Match]:
    for ordinal in sorted({*old.starts, *new.starts}):
        if (before := old.at(ordinal)) and (after := new.at(ordinal)):
            yield Match(before, after, test, ordinal, (old.count, new.count))


def _by_data_first(test: str, old: Series, new: Series) -> Iterator[Match]:
    """Pairs launches when their counts differ: by their data first, and the rest in order."""
    counts = old.count, new.count
    left = dict(zip(old.starts, old.entries, strict=True))
    right = dict(zip(new.starts, new.entries, strict=True))
    firsts = {_given(each): (at, each) for at, each in reversed(right.items()) if each}
    for ordinal, before in list(left.items()):
        if before and _given(before) in firsts:
            at, partner = firsts.pop(_given(before))
            yield Match(before, partner, test, ordinal, (1, 1))
            del left[ordinal], right[at]
    ends_alike = 1 in counts and _write_alike(old.entries[-1], new.entries[-1])
    ends_alike = ends_alike and _is_chain(old) and _is_chain(new)
    for (ordinal, before), after in zip(left.items(), right.values(), strict=False):
        if before and after:
            yield Match(before, after, test, ordinal, counts, ends_alike)


def _is_chain(series: Series) -> bool:
    """Whether each launch goes on from all that the one before it wrote."""
    steps = itertools.pairwise(series.entries)
    return all(a and b and {*a.outputs.values()} <= {*b.inputs.values()} for a, b in steps)


def _write_alike(old: Recorded | None, new: Recorded | None) -> bool:
    return bool(old and new and old.outputs and Match(old, new, "", 0, (1, 1)).has_equal_outputs)


def _given(launch: Recorded) -> Hashable:
    return launch.data, _settings(launch)


def _settings(launch: Recorded) -> Hashable:
    return launch.plan.grid, launch.plan.block, launch.plan.arguments
