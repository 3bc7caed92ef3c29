"""Finds a comparison's launches, and the kernels that each is meant for."""

from collections.abc import Sequence
from pathlib import Path

from ptxscope.compare import verdict
from ptxscope.compare.pairing import Pairing, pair_kernels
from ptxscope.errors import PtxscopeError
from ptxscope.inputs import triton_source
from ptxscope.inputs.arguments import Comparison
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.load import Input
from ptxscope.launch import spec
from ptxscope.launch.spec import LaunchPair
from ptxscope.support.files import decode, read_bytes
from ptxscope.support.words import suggestion


def of_comparison(comparison: Comparison, given: Path | None) -> list[LaunchPair]:
    """Loads the launches. Today's file wins over a revision's, so a change can bring its own."""
    first = comparison.sides[0]
    own = spec.find(first.path, given)
    today = spec.find(first.working_path, given) if first.tree else None
    if today and own and today != own:
        before, now = spec.load(own), spec.load(today)
        return spec.across_revisions(before, now) + _inherited(before, now, comparison.sides[-1])
    return spec.load(path) if (path := today or own) else []


def _inherited(before: list[LaunchPair], now: list[LaunchPair], new: Input) -> list[LaunchPair]:
    """Keeps the launches that the change dropped, so that dropping one cannot hide a break."""
    covered = {pair.old.kernel for pair in now}
    left = [pair for pair in before if pair.new.kernel not in covered]
    if new.kind == "triton":
        defined = triton_source.functions(new.path)
        left = [pair for pair in left if None not in covered and pair.new.kernel in defined]
    return [LaunchPair(now[0].path, pair.new, pair.new, is_inherited=True) for pair in left]


def _is_named(kernel: Kernel | None, pattern: str | None) -> bool:
    if kernel and kernel.jit.variants:  # it was compiled from its launch
        return kernel.jit.launch_name == pattern
    return bool(kernel and kernel.matches(pattern or "*"))


def pairs_of(old: list[Kernel], new: list[Kernel], launches: Sequence[LaunchPair]) -> list[Pairing]:
    """Pairs the kernels that a launch's `[new]` table names, and then the rest by likeness."""
    named: list[Pairing] = []
    for launch in (each for each in launches if each.crosses and new):
        before = [each for each in old if _is_named(each, launch.old.kernel)]
        after = [each for each in new if _is_named(each, launch.new.kernel)]
        if before and not after:
            hint = suggestion(launch.new.kernel or "", [each.name for each in new])
            raise PtxscopeError(
                f"{launch.path}: [new]: kernel: {new[0].build.path} has no "
                f"`{launch.new.kernel}`; {hint}"
            )
        named += (pair for pair in pair_kernels(before, after) if all(pair) and pair not in named)
    taken = {kernel for pair in named for kernel in pair}
    # One of those may also have a namesake, whose edits must not go unreported.
    namesakes: list[Pairing] = [
        (a, b)
        for a in old
        for b in (new if taken else ())
        if a.symbol == b.symbol and (a, b) not in named and taken & {a, b}
        if not verdict.same_bytes(a, b) or any(_has_own_launch(a, each) for each in launches)
    ]
    symbols = {kernel.symbol for kernel in old} & {kernel.symbol for kernel in new}
    spoken_for = {kernel.symbol for kernel in taken if kernel} & symbols
    left, right = (
        [k for k in side if k not in taken and k.symbol not in spoken_for] for side in (old, new)
    )
    return named + namesakes + pair_kernels(left, right, must_be_alike=bool(named))


def _has_own_launch(kernel: Kernel, launch: LaunchPair) -> bool:
    return not launch.crosses and _is_named(kernel, launch.old.kernel)


def meant_by(
    launch: LaunchPair, pairs: Sequence[Pairing], patterns: Sequence[str], comparison: Comparison
) -> list[Pairing]:
    pattern, first = launch.old.kernel, comparison.sides[0]
    whole = [pair for pair in pairs if all(pair)]
    if launch.crosses and whole:
        meant = [
            p for p in whole if _is_named(p[0], pattern) and _is_named(p[1], launch.new.kernel)
        ]
    elif first.kind == "triton":
        meant = [p for p in pairs if _is_named(p[0], pattern) or _is_named(p[1], launch.new.kernel)]
    elif launch.is_inherited:
        meant = [pair for pair in whole if _matches(pair, pattern or "*")]
    elif pattern is None:
        wanted = [p for p in pairs if not patterns or any(_matches(p, each) for each in patterns)]
        meant = [pair for pair in wanted if all(pair)] or wanted
        if len(_names(meant)) > 1:
            raise PtxscopeError(
                f'{launch.path}: {first.working_path} has several kernels; add `kernel = "NAME"` '
                f"with one of {', '.join(_names(meant)[:10])}"
            )
    else:
        meant = [pair for pair in pairs if _matches(pair, pattern)]
    return meant


def side_by_side(before: Sequence[LaunchPair], after: Sequence[LaunchPair]) -> list[LaunchPair]:
    """Joins the separate launches of two Triton kernels; empty if their shapes differ."""
    shapes = [(each.old.check_shapes, each.old.time_shapes) for each in before]
    if shapes != [(each.new.check_shapes, each.new.time_shapes) for each in after]:
        return []
    return [LaunchPair(b.path, a.old, b.new) for a, b in zip(before, after, strict=True)]


def of_triton(old: Kernel, new: Kernel, launches: Sequence[LaunchPair]) -> list[LaunchPair]:
    before = [each for each in launches if each.old.kernel == old.jit.launch_name]
    after = [each for each in launches if each.new.kernel == new.jit.launch_name]
    if found := [each for each in before if each in after] or side_by_side(before, after):
        return found
    raise PtxscopeError(
        f"{before[0].path}: `{old.name}` and `{new.name}` are compared, but their launches have "
        "different shapes; give them the same"
    )


def refuse_idle(launch: LaunchPair, pairs: Sequence[Pairing], comparison: Comparison) -> None:
    """Raises for a launch that matches no kernel, unless it is meant for another file."""
    pattern, first = launch.old.kernel, comparison.sides[0]
    if not pattern or first.kernel or launch.is_inherited:
        return
    if not _is_for_a_neighbour(launch.path, pattern, comparison):
        hint = suggestion(pattern, _names(pairs))
        raise PtxscopeError(
            f"{launch.path}: kernel: {first.working_path} has no `{pattern}`; {hint}"
        )


def _matches(pair: Pairing, pattern: str) -> bool:
    return any(kernel.matches(pattern) for kernel in pair if kernel)


def _names(pairs: Sequence[Pairing]) -> list[str]:
    kernels = (new or old for old, new in pairs)
    return list(dict.fromkeys(kernel.name for kernel in kernels if kernel))


def _is_for_a_neighbour(launch_path: Path, kernel: str, comparison: Comparison) -> bool:
    """A folder's launch.toml may also describe the kernels of its other files."""
    own = {side.path.name for side in comparison.sides}
    others = [*launch_path.parent.glob("*.cu"), *launch_path.parent.glob("*.py")]
    texts = (decode(read_bytes(path)) for path in others if path.name not in own)
    return launch_path.name == "launch.toml" and any(kernel.partition("<")[0] in t for t in texts)
