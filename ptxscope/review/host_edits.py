"""Edits to host code that change what it asks of the device, where no run has shown the change."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ptxscope.compare.blame import located
from ptxscope.compare.host import differences, points, terms
from ptxscope.compare.host.differences import Difference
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
_GIVE_RUN = "give --run a program or test that reaches it"


def find(
    gathered: Gathered, files: Files, options: Options
) -> Iterator[tuple[Subject | None, Observation]]:
    """Yields each gap, with the kernel whose launch it is about, if there is one."""
    runs = [*gathered.commands, *gathered.benchmarks]
    by_name: dict[str, list[Subject]] = {}
    for subject in gathered.subjects:
        for name in {names.identifier(k.symbol) for k in (subject.old, subject.new) if k}:
            by_name.setdefault(name, []).append(subject)
    evidence, seen = Evidence(runs, by_name), set[tuple[str, int]]()
    for found, kernels in _differences(files, by_name, evidence, options):
        subjects = [each for name in sorted(kernels) for each in by_name.get(name, ())]
        at = _place(found, gathered.subjects, files)
        if (key := (at["path"], at["line"])) in seen:
            continue
        if runs:
            unshown = evidence.unshown(found, kernels)
        else:
            unshown = None if _is_in_launch_file(found, subjects) else found
        if unshown:
            seen.add(key)
            owners = sorted(subjects, key=lambda each: not each.recorded)
            owner = owners[0] if owners and found.effect.kind == "launch" else None
            yield owner, _gap(unshown, at, bool(runs), bool(runs) and evidence.has_run(found))


def _differences(
    files: Files, kernels: Collection[str], evidence: Evidence, options: Options
) -> Iterator[tuple[Difference, frozenset[str]]]:
    """Yields those in code under review, each with the kernels that it bears on."""
    old, new = (
        Project({path: text for path, text in texts.items() if path.endswith(HOST_SUFFIXES)})
        for texts in (files.old, files.new)
    )
    sides = Sides(old, new, files.pairs, kernels, evidence)

    def is_under_review(path: str, reached: frozenset[str]) -> bool:
        if path not in files.reviewed and _TEST.search(path):
            return False
        has_command = options.program.run or options.program.bench
        is_helper = reached == {CUDA} and (evidence.has_calls_in(path) or not has_command)
        is_in_use = reached and (path in files.reviewed or is_helper) and not options.kernel
        return bool(is_in_use) or not reached.isdisjoint(kernels)

    for before, after in sides.pairs():
        reached = sides.reached(old, before) | sides.reached(new, after)
        reached = reached or sides.reached_by_class(after)
        is_wanted = is_under_review(after.path, reached)
        for found in differences.between(sides, before, after) if is_wanted else ():
            own = sides.kernels_of(found.effect, new if found.new else old, reached)
            if found.effect.kind != "launch" or is_under_review(found.effect.path, own):
                yield found, own


def _is_in_launch_file(found: Difference, subjects: Sequence[Subject]) -> bool:
    """A launch file whose sides differ is taken to say what became of a kernel's launch."""
    is_told = any(each.old != each.new for subject in subjects for each in subject.launches)
    return is_told and found.effect.kind != "cuda"


def _place(found: Difference, subjects: Sequence[Subject], files: Files) -> dict[str, Any]:
    side: Side = "new" if found.new else "old"
    path, texts = found.effect.path, files.new if found.new else files.old
    known = next((k.build.sources for each in subjects if (k := getattr(each, side))), Sources())
    sources = Sources({path: texts.get(path, "")}, root=known.root, shown_root=known.shown_root)
    return located(sources, Place(path, found.effect.lines.start), side)


def _gap(found: Difference, at: dict[str, Any], has_command: bool, has_run: bool) -> Observation:
    where = f"{at['file']}:{at['line']}{' (old)' * (not found.new)}"
    message = _described(found, where)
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
    if not slot or slot == differences.ORDER:
        return f"{what} {'has moved' if slot else 'is new' if found.new else 'is gone'}"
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
        f"has `{now}` in place of `{was}`" if is_legible else "is computed otherwise"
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
