"""Edits to host code that change what it asks of the device, where no run has shown the change."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ptxscope.compare.blame import located
from ptxscope.compare.host import differences, effort, points, terms
from ptxscope.compare.host.calls import GEOMETRY, UNPARSED
from ptxscope.compare.host.definitions import Definition
from ptxscope.compare.host.differences import Difference
from ptxscope.compare.host.interpreter import DEVICE
from ptxscope.compare.host.project import Project
from ptxscope.compare.host.sides import CUDA, Sides
from ptxscope.inputs import names
from ptxscope.inputs.sources import Place, Sources
from ptxscope.options import Options
from ptxscope.outputs.observations import Observation, missing
from ptxscope.results import Side
from ptxscope.review.edited_files import HOST_SUFFIXES, Files
from ptxscope.review.host_evidence import Evidence
from ptxscope.review.subjects import Gathered, Subject

_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")
_Gap = tuple[Subject | None, Observation]  # with the kernel whose launch it is about, if any
_GIVE_RUN = "give --run a program or test that reaches it"
_FUNCTION_STEPS, _REVIEW_STEPS = 2_000_000, 4_000_000
_FEWEST_STEPS = 50_000  # for each function, once the review's are spent


def find(gathered: Gathered, files: Files, options: Options) -> Iterator[_Gap]:
    """Source may hold anything, so whatever stops a comparison is a gap, and the review goes on."""
    review, left = _Review(gathered, files, options), _REVIEW_STEPS
    try:
        functions = list(review.functions())
    except Exception as error:
        yield None, _not_compared("host code", error, {})
        return
    for old, new, reached in functions:
        found: list[_Gap] = []
        with effort.limited(steps := max(min(left, _FUNCTION_STEPS), _FEWEST_STEPS)) as budget:
            try:
                found.extend(review.gaps(old, new, reached))
            except Exception as error:
                at = review.place(Place(new.path, new.lines.start), "new")
                what = f"`{new.name}`" if new.name.isidentifier() else "the host code"
                found.append((None, _not_compared(f"{what} at {_where(at)}", error, at)))
        left -= steps - budget.steps
        yield from found


class _Review:
    def __init__(self, gathered: Gathered, files: Files, options: Options) -> None:
        self._subjects, self._files, self._options = gathered.subjects, files, options
        self._by_name: dict[str, list[Subject]] = {}
        for subject in gathered.subjects:
            for name in {names.identifier(k.symbol) for k in (subject.old, subject.new) if k}:
                self._by_name.setdefault(name, []).append(subject)
        self._runs = [*gathered.commands, *gathered.benchmarks]
        self._evidence = Evidence(self._runs, self._by_name)
        old, new = (
            Project({path: text for path, text in texts.items() if path.endswith(HOST_SUFFIXES)})
            for texts in (files.old, files.new)
        )
        self._sides = Sides(old, new, files.pairs, self._by_name, self._evidence)
        self._told: set[Hashable] = set()  # lines and causes, each of which gets one gap

    def functions(self) -> Iterator[tuple[Definition, Definition, frozenset[str]]]:
        """Yields the edited ones that are under review, with the kernels that each reaches."""
        for old, new in self._sides.pairs():
            if self._is_wanted(new.path, reached := self._sides.reached_by_either(old, new)):
                yield old, new, reached

    def _is_wanted(self, path: str, reached: frozenset[str]) -> bool:
        is_input, program = path in self._files.reviewed, self._options.program
        if not is_input and _TEST.search(path):
            return False
        has_command = program.run or program.bench
        is_helper = reached == {CUDA} and (self._evidence.has_calls_in(path) or not has_command)
        is_in_use = reached and (is_input or is_helper) and not self._options.kernel
        return bool(is_in_use) or not reached.isdisjoint(self._by_name)

    def gaps(self, old: Definition, new: Definition, reached: frozenset[str]) -> Iterator[_Gap]:
        for found in differences.between(self._sides, old, new):
            side: Side = "new" if found.new else "old"
            effect, is_launch = found.effect, found.effect.kind == "launch"
            kernels = self._sides.kernels_of(effect, getattr(self._sides, side), reached)
            place = Place(effect.path, effect.lines.start)
            if place in self._told or (is_launch and not self._is_wanted(effect.path, kernels)):
                continue
            subjects = [each for name in sorted(kernels) for each in self._by_name.get(name, ())]
            if self._runs:
                unshown = self._evidence.unshown(found, kernels)
            else:
                unshown = None if _is_in_launch_file(found, subjects) else found
            if not unshown:
                continue
            has_run = bool(self._runs) and self._evidence.has_run(found)
            parts = differences.innermost(*found.values)
            name = "" if found.slot == DEVICE else effect.name
            if (cause := (new, side, name, found.slot, parts, has_run)) not in self._told:
                self._told.update((place, cause))
                owner = min(subjects, key=lambda each: not each.recorded, default=None)
                gap = _gap(unshown, self.place(place, side), bool(self._runs), has_run)
                yield owner if is_launch else None, gap

    def place(self, place: Place, side: Side) -> dict[str, Any]:
        builds = (k.build for each in self._subjects if (k := getattr(each, side)))
        known = next((each.sources for each in builds), Sources())
        texts = {place.path: getattr(self._files, side).get(place.path, "")}
        return located(Sources(texts, root=known.root, shown_root=known.shown_root), place, side)


def _not_compared(what: str, error: Exception, at: dict[str, Any]) -> Observation:
    reason = f"ptxscope fails on it ({type(error).__name__})"
    if isinstance(error, effort.NotComparable | RecursionError):
        reason = effort.TOO_DEEP if isinstance(error, RecursionError) else str(error)
    message = f"{what} has changed, and cannot be compared: {reason}"
    return missing("not-run", message, "review the edit by hand, and waive it in `check`", **at)


def _is_in_launch_file(found: Difference, subjects: Sequence[Subject]) -> bool:
    """A launch file whose sides differ is taken to say what became of a kernel's launch."""
    is_told = any(each.old != each.new for subject in subjects for each in subject.launches)
    return is_told and found.effect.kind != "cuda" and found.slot not in (GEOMETRY[3], DEVICE)


def _where(at: dict[str, Any]) -> str:
    return f"{at['file']}:{at['line']}{' (old)' * (at['side'] == 'old')}"


def _gap(found: Difference, at: dict[str, Any], has_command: bool, has_run: bool) -> Observation:
    message = _described(found, _where(at))
    if found.slot == DEVICE:
        remedy = "restore that, or waive it in `check`; a run has only one GPU, and cannot tell"
        return missing("doubtful-demand", message, remedy, **at)
    if not has_command:
        is_launch = found.effect.kind == "launch"
        remedy = _GIVE_RUN + ", or change the launch file to match" * is_launch
        return missing("never-ran", f"{message}; no host code was run", remedy, **at)
    if not has_run:
        return missing(
            "never-ran", f"{message}; the command never reaches it", "add a test that does", **at
        )
    remedy = "add a test in which the two differ; if none can, waive it in `check`"
    return missing("doubtful-demand", f"{message}; no test tells them apart", remedy, **at)


def _described(found: Difference, where: str) -> str:
    effect, slot = found.effect, found.slot
    what = {"launch": "the launch of `{}`", "result": "`{}`"}.get(effect.kind, "the call of `{}`")
    what = f"{what.format(effect.name)} at {where}"
    if effect.name == UNPARSED:
        return f"{UNPARSED} has changed at {where}"
    if not slot or slot == differences.ORDER:
        return f"{what} {'has moved' if slot else 'is new' if found.new else 'is gone'}"
    if slot == DEVICE and found.values[1] is terms.NONE:
        return f"{what} has lost its device guard, or the call that set its device"
    point = differences.plainest(found)
    inputs = points.described(point) if point else ""
    if slot == differences.CONDITION and point:
        if inputs:
            return f"with {inputs}, {what} is {'now' if point.new else 'no longer'} made"
        return f"{what} is now made under another condition"
    was, now = map(terms.show, differences.innermost(*found.values))
    slot = slot if " " in slot or "`" in slot else f"`{slot}`"
    is_legible = was != now and "..." not in was + now
    text = f"in {what}, {slot} " + (
        f"has `{now}` in place of `{was}`" if is_legible else "is now computed another way"
    )
    inputs = inputs if points.is_arithmetic(*found.values) else ""
    if point and inputs and (values := [_number(point.new), _number(point.old)]) and all(values):
        text += f": with {inputs} it is {values[0]}, and was {values[1]}"
    return text


def _number(value: Any) -> str:
    """Empty unless it is a number or a grid."""
    parts = list(value) if isinstance(value, tuple) else [value]
    while parts[1:] and parts[-1] == 1:
        parts.pop()
    return " x ".join(map(str, parts)) if all(map(points.is_number, parts)) else ""
