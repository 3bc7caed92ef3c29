"""Whether a command has shown a difference in host code, by making it on one side or both."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ptxscope.compare.host import differences, library, points, terms
from ptxscope.compare.host.calls import GEOMETRY, KERNEL, OBJECT, TEMPLATE
from ptxscope.compare.host.differences import Difference
from ptxscope.compare.host.interpreter import DEVICE
from ptxscope.compare.host.paths import Effect
from ptxscope.compare.host.sides import Unseen
from ptxscope.compare.host.terms import Term
from ptxscope.compare.verdict import same_bytes
from ptxscope.results import Side
from ptxscope.review.subjects import Subject

if TYPE_CHECKING:
    from ptxscope.host.call_log import Arguments, Calls
    from ptxscope.recording.capture import Recorded
    from ptxscope.recording.matching import Match
    from ptxscope.recording.runs import Launched, Runs

_NOT_BY_NVCC = (".c", ".cc", ".cpp", ".cxx")  # these are built with no line table
_REQUESTS = library.CUDA_REQUEST
Made = dict[str, Counter["Arguments"]]  # calls and launches, by name


class Evidence(Unseen):
    def __init__(self, runs: Sequence["Runs"], kernels: Mapping[str, Sequence[Subject]]) -> None:
        self._runs, self._kernels = runs, kernels

    @functools.cached_property
    def _calls(self) -> dict[Side, list["Calls"]]:
        sides: tuple[Side, ...] = ("old", "new")
        return {s: [e.sides[s].calls() for e in self._runs if s in e.sides] for s in sides}

    def _on_lines(self, side: Side, path: str, lines: Collection[int]) -> Made:
        found: Made = defaultdict(Counter)
        for place, calls in (each for own in self._calls[side] for each in own.items()):
            for name in calls if place.path == path and place.line in lines else ():
                found[name].update(calls[name])
        return dict(found)

    def has_calls_in(self, path: str) -> bool:
        return any(e.path == path for side in self._calls.values() for own in side for e in own)

    def launch_lines(self, side: Side, path: str) -> dict[int, set[str]]:
        found = (each for own in self._calls[side] for each in own.items() if each[0].path == path)
        kernels = {e.line: {n for n in calls if not _REQUESTS.fullmatch(n)} for e, calls in found}
        return {line: own for line, own in kernels.items() if own}

    @property
    def written(self) -> set[str]:
        matches = (match for each in self._launched(self._kernels) for match in each.matches)
        return {name for each in matches for name in each.new.outputs}

    def _launched(self, kernels: Collection[str]) -> list["Launched"]:
        subjects = (each for name in kernels for each in self._kernels.get(name, ()))
        return list(dict.fromkeys(e for s in subjects for e in (s.recorded, s.benched) if e))

    def _made(self, side: Side, effect: Effect | None) -> Made:
        """What the command did there. Code with no line table is known only by its calls' names."""
        if not effect:
            return {}
        has_lines = not effect.path.endswith(_NOT_BY_NVCC) and any(
            own.keys() - {("", 0)} for own in self._calls[side]
        )
        if has_lines or self.has_calls_in(effect.path):
            return self._on_lines(side, effect.path, effect.lines)
        unplaced = self._on_lines(side, "", [0])
        is_direct = effect.kind in ("launch", "cuda")
        return {k: v for k, v in unplaced.items() if k == effect.name or not is_direct}

    def _has_run(self, side: Side, effect: Effect | None, siblings: Sequence[Effect]) -> bool:
        """Some requests leave no trace. One ran if another did, under the same tests or more."""
        if not effect:
            return False
        others = (e for e in siblings if e.kind != "result" and set(effect.tests) <= set(e.tests))
        return any(self._made(side, each) for each in (effect, *others))

    def has_run(self, found: Difference) -> bool:
        sides: tuple[Side, ...] = ("old", "new")
        is_idle = all(each.kind == "result" for own in found.siblings for each in own)
        return is_idle or any(map(self._has_run, sides, (found.old, found.new), found.siblings))

    def unshown(self, found: Difference, kernels: Collection[str]) -> Difference | None:
        """Returns the difference, unless the command made it. `kernels` are those it may reach."""
        if not self.has_run(found):
            return found
        if found.slot == DEVICE:  # a run has only one
            return found
        if not found.slot or found.slot == differences.ORDER:
            return None
        old, new = self._made("old", found.old), self._made("new", found.new)
        launched = self._launched(kernels)
        if found.slot == differences.CONDITION:
            counts = ({name: each.total() for name, each in side.items()} for side in (old, new))
            return found if next(counts) == next(counts) else None
        # Any run shows that an allocation is no longer filled, or is filled otherwise.
        if points.are_equal(_unfilled(found.values[0]), _unfilled(found.values[1])):
            return None
        if found.effect.kind == "launch" and found.slot != GEOMETRY[3]:
            return self._of_launch(found, launched)
        if found.effect.kind == "launch":
            streams = (
                {e[-1:] for k, own in side.items() if "Launch" in k for e in own}
                for side in (old, new)
            )
            return found if next(streams) == next(streams) else None
        number = found.slot.removeprefix("argument ")
        if found.effect.kind == "cuda" and number.isdigit() and found.effect.name in new:
            at = slice(int(number) - 1, int(number))
            before, after = (
                {e[at] for e in side.get(found.effect.name, ())} for side in (old, new)
            )
            if before | after != {(None,)}:  # None is an address, which the log leaves out
                return found if before == after else None
        is_code = found.slot == OBJECT  # of a kernel that Python calls
        is_shown = old != new or any(_has_changed(each, is_code) for each in launched)
        return None if is_shown else found

    def _of_launch(self, found: Difference, launched: Sequence["Launched"]) -> Difference | None:
        matches = [match for each in launched for match in each.matches]
        assert found.new
        lines = [f"{found.new.path.rpartition('/')[2]}:{n} " for n in found.new.lines]
        own = [e for e in matches if any(line in f"{e.new.caller} " for line in lines)] or matches
        changes = {pair for each in own if (pair := _change(each, found.slot))}
        if not matches or any(len(each.families) == 1 for each in launched):
            return (
                None if launched else found
            )  # an unpaired launch is judged by what the host reads
        if len(changes) < max(differences.arms(*found.values), 1):
            return found
        point = differences.newly_empty(found) if found.slot == GEOMETRY[0] else None
        return point and found._replace(point=point)


def _unfilled(root: Term) -> Term:
    """Drops fills, but not those under a branch, which the command may not have taken."""
    arms = (arm for each in terms.subterms(root) if each.op == "if" for arm in each.args[1:])
    kept = set(terms.subterms(*arms))

    def rule(term: Term) -> Term:
        is_constant = term.op == "filled" and term.args[1].op == "constant"
        is_fill = is_constant or (term.op == "changed" and _is_fill(term.args[1]))
        return term.args[0] if is_fill and term not in kept else term

    return terms.rewritten(root, rule)


def _is_fill(term: Term) -> bool:
    return term.op == "call" and term.args[0].value in ("zero_", "fill_")


def _has_changed(launched: "Launched", with_code: bool) -> bool:
    """Whether a kernel is given something else, or gives something else back."""

    def is_same(match: "Match") -> bool:
        old, new = ((e.plan.shared_bytes, e.nbytes, e.constants) for e in match.sides)
        if with_code and not same_bytes(match.old.kernel, match.new.kernel):
            return False
        return match.is_alike and old == new and match.has_equal_outputs

    return not (launched.matches and all(map(is_same, launched.matches)))


def _change(match: "Match", slot: str) -> tuple[Hashable, Hashable] | None:
    """What one slot held on each side, if that differs."""
    name = slot.strip("`")
    old, new = list(match.old.signature.parameters), list(match.new.signature.parameters)
    if (number := name.removeprefix("argument ")).isdigit() and int(number) <= len(new):
        name = new[int(number) - 1]
    was = old[new.index(name)] if name in new and name not in old and len(old) == len(new) else name
    before, after = tuple(_held(match.old, slot, was)), tuple(_held(match.new, slot, name))
    if not (before or after):  # it is not known which parameter that is
        before, after = ((each.plan.arguments, repr(each.constants)) for each in match.sides)
    is_given_other_data = any(_is_part(each, was) for each in match.changed_inputs)
    return (before, after) if before != after or is_given_other_data else None


def _is_part(buffer: str, parameter: str) -> bool:
    return buffer == parameter or buffer.startswith(f"{parameter}.")


def _held(launch: "Recorded", slot: str, name: str) -> Iterator[Hashable]:
    plan = launch.plan
    if slot in GEOMETRY:
        yield (plan.grid, plan.block, plan.shared_bytes)[GEOMETRY.index(slot)]
    elif slot in (KERNEL, TEMPLATE):
        yield launch.kernel.name, launch.kernel.build.cubin.code(launch.kernel.symbol)
    elif name in launch.constants:
        yield repr(launch.constants[name])
    elif parameter := launch.signature.parameters.get(name):
        start = parameter.offset
        yield plan.arguments[start : start + parameter.size]
        names = [name for at, name in plan.pointers if 0 <= at - start < parameter.size]
        for each in (each for each in plan.buffers if each.name in names):
            tensor = launch.tensors.get(each.name)
            yield (
                each.nbytes,
                tensor and (tensor.dtype, tensor.shape, tensor.strides),
                each.name == name,
            )
