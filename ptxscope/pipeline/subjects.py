"""Loads the inputs and joins each kernel to its partner and its launch."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from ptxscope.compare import metrics
from ptxscope.compare.metrics import Geometry
from ptxscope.compare.pairing import pair_kernels
from ptxscope.errors import PtxscopeError
from ptxscope.gpu.messages import Gpu
from ptxscope.hardware.architectures import DEFAULT_ARCH, capability, normalise
from ptxscope.inputs import triton
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.load import Input
from ptxscope.inputs.opening import Comparison
from ptxscope.inputs.triton import Request
from ptxscope.launch import spec
from ptxscope.launch.spec import LaunchPair
from ptxscope.options import Options
from ptxscope.pipeline.calls import CallPair, paired
from ptxscope.ptx.parser import load_parser
from ptxscope.support.files import decode, read_bytes
from ptxscope.support.words import suggestion
from ptxscope.toolchain import tools


@dataclass(eq=False)
class Subject:
    """One kernel on one architecture. `inspect` has only the new side."""

    old: Kernel | None
    new: Kernel | None
    launches: list[LaunchPair] = field(default_factory=list)
    input: str | None = None  # its file, where there are several
    is_one_of_several: bool = False

    @property
    def launch(self) -> LaunchPair | None:
        """The first."""
        return next(iter(self.launches), None)

    @property
    def calls(self) -> list[CallPair]:
        """A kernel that is on one side only stands on both."""
        if self.old and self.new:
            return list(paired(self.old, self.new, self.launches))
        sides = ((each.path, each.new if self.new else each.old) for each in self.launches)
        launches = [LaunchPair(path, own, own) for path, own in sides]
        return list(paired(self.kernel, self.kernel, launches))

    @property
    def kernel(self) -> Kernel:
        kernel = self.new or self.old
        assert kernel is not None
        return kernel

    def matches(self, pattern: str) -> bool:
        return any(kernel.matches(pattern) for kernel in (self.old, self.new) if kernel)


def architectures(inputs: Sequence[Input], options: Options, gpus: Sequence[Gpu]) -> list[str]:
    held = sorted(
        {arch for each in inputs for arch in each.architectures}, key=lambda a: (capability(a), a)
    )
    if options.arch:
        return list(dict.fromkeys(map(normalise, options.arch)))
    if options.device:
        from ptxscope.hardware import descriptions

        own = descriptions.find(options.device).arch
        if own and not gpus and all(each.can_target(own) for each in inputs):
            return [own]
    local = [
        next((a for a in held if a[:-1] == gpu.arch and a[-1] in "af"), gpu.arch) for gpu in gpus
    ]
    for wanted in (local, held):
        if possible := [arch for arch in wanted if all(each.can_target(arch) for each in inputs)]:
            return list(dict.fromkeys(possible))
    return held[-1:] or [DEFAULT_ARCH]  # which says what is wrong when it is loaded


def gather(
    comparisons: Sequence[Comparison], options: Options, gpus: Sequence[Gpu]
) -> list[Subject]:
    launches = [_launches(each, options) for each in comparisons]
    groups = _load(comparisons, launches, options, gpus)
    everything = [subject for group in groups for subject in group]
    paths = [side.working_path for each in comparisons[:1] for side in each.sides]
    wanted = chosen(everything, options.kernel, paths)
    for each, group, own in zip(comparisons, groups, launches, strict=True):
        for launch in own:
            _attach(launch, group, options.kernel, each)
    found = _follow_moves(wanted)
    are_several = len({subject.kernel.symbol for subject in found}) > 1
    for subject in found:
        subject.is_one_of_several = are_several
    return found


def _load(
    comparisons: Sequence[Comparison],
    launches: Sequence[list[LaunchPair]],
    options: Options,
    gpus: Sequence[Gpu],
) -> list[list[Subject]]:
    """Each file's kernels, paired within it."""
    groups: list[list[Subject]] = []
    with tools.threads(options.workers) as pool:

        def start(source: Input | None, arch: str, calls: list[Request]) -> Future[list[Kernel]]:
            return pool.submit(source.load, arch, calls) if source else pool.submit(list)

        jobs = [
            [
                (
                    start(each.old, arch, [Request(pair.old, pair.path) for pair in own]),
                    start(each.new, arch, [Request(pair.new, pair.path) for pair in own]),
                )
                for arch in architectures(each.sides, options, gpus)
            ]
            for each, own in zip(comparisons, launches, strict=True)
        ]
        if any(side.kind != "binary" for each in comparisons for side in each.sides):
            load_parser()  # while the compilers run
        for each, sides in zip(comparisons, jobs, strict=True):
            pairs = [p for old, new in sides for p in pair_kernels(old.result(), new.result())]
            groups.append([Subject(*pair, input=each.name) for pair in pairs])
            if options.progress and len(comparisons) > 1:
                options.progress(len(groups), len(comparisons), each.name or "")
    return groups


def _follow_moves(found: list[Subject]) -> list[Subject]:
    """A kernel that left one file, and its like that came to another, are one kernel."""
    lone = {each.kernel: each for each in found if not (each.old and each.new)}
    if len({each.input for each in lone.values()}) < 2:
        return found
    joined = set()
    for arch in {kernel.build.arch for kernel in lone}:
        own = [each for kernel, each in lone.items() if kernel.build.arch == arch]
        gone, come = [s.old for s in own if s.old], [s.new for s in own if s.new]
        for old, new in pair_kernels(gone, come, must_be_alike=True):
            if old and new and _join(lone[old], lone[new]):
                joined.add(id(lone[old]))
    return [subject for subject in found if id(subject) not in joined]


def _join(earlier: Subject, later: Subject) -> bool:
    launches = later.launches or earlier.launches
    if later.launches and earlier.launches:
        launches = spec.across_revisions(earlier.launches, later.launches)
    if earlier.kernel.variants or later.kernel.variants:
        # Triton's code is for the launches that it was compiled for.
        before, after = [p.old for p in earlier.launches], [p.new for p in later.launches]
        if [each.shapes for each in before] != [each.shapes for each in after]:
            return False
        path = later.launches[0].path
        launches = [LaunchPair(path, *sides) for sides in zip(before, after, strict=True)]
    later.old, later.launches = earlier.old, launches
    return True


def _launches(comparison: Comparison, options: Options) -> list[LaunchPair]:
    """Against a revision, today's launch file holds, so that a pull request can bring its own."""
    first = comparison.sides[0]
    own = spec.find(first.path, options.launch)
    today = spec.find(first.working_path, options.launch) if first.tree else None
    if today and own and today != own:
        before, now = spec.load(own), spec.load(today)
        return spec.across_revisions(before, now) + _inherited(before, now, comparison.sides[-1])
    return spec.load(path) if (path := today or own) else []


def _inherited(before: list[LaunchPair], now: list[LaunchPair], new: Input) -> list[LaunchPair]:
    """Dropping a kernel's launch in the change that breaks it must not hide the break."""
    covered = {pair.old.kernel for pair in now}
    left = [pair for pair in before if pair.new.kernel not in covered]
    if new.kind == "triton":
        left = [
            pair
            for pair in left
            if None not in covered and pair.new.kernel in triton.functions(new.path)
        ]
    return [LaunchPair(now[0].path, pair.new, pair.new, is_inherited=True) for pair in left]


def _names(subjects: Sequence[Subject]) -> list[str]:
    return list(dict.fromkeys(subject.kernel.name for subject in subjects))


def chosen(
    subjects: list[Subject], patterns: Sequence[str], paths: Sequence[Path]
) -> list[Subject]:
    place = " and ".join(dict.fromkeys(map(str, paths))) or "the input"
    if not subjects:
        raise PtxscopeError(
            f"{place}: no kernels; a file needs a __global__ function, "
            "and a template kernel needs an instantiation"
        )
    for pattern in patterns:
        if not any(subject.matches(pattern) for subject in subjects):
            hint = suggestion(pattern, _names(subjects))
            raise PtxscopeError(f"{place}: no kernel matches --kernel {pattern!r}; {hint}")
    return [s for s in subjects if not patterns or any(map(s.matches, patterns))]


def _attach(
    launch: LaunchPair, subjects: list[Subject], patterns: Sequence[str], comparison: Comparison
) -> None:
    pattern, first = launch.old.kernel, comparison.sides[0]
    if first.kind == "triton":  # each kernel was compiled from its launch
        meant = [s for s in subjects if (s.old or s.kernel).launch_name == pattern]
    elif launch.is_inherited:
        meant = [s for s in subjects if s.old and s.new and s.matches(pattern or "*")]
    elif pattern is None:
        wanted = [s for s in subjects if not patterns or any(map(s.matches, patterns))]
        meant = [s for s in wanted if s.old and s.new] or wanted
        if len(_names(meant)) > 1:
            raise PtxscopeError(
                f'{launch.path}: {first.working_path} has several kernels; add `kernel = "NAME"` '
                f"with one of {', '.join(_names(meant)[:10])}"
            )
    else:
        meant = [subject for subject in subjects if subject.matches(pattern)]
    is_idle = not (meant or first.kernel or launch.is_inherited)
    if pattern and is_idle and not _is_for_a_neighbour(launch.path, pattern, comparison):
        hint = suggestion(pattern, _names(subjects))
        raise PtxscopeError(
            f"{launch.path}: kernel: {first.working_path} has no `{pattern}`; {hint}"
        )
    for subject in meant:
        subject.launches = subject.launches or [launch]


def _is_for_a_neighbour(launch_path: Path, kernel: str, comparison: Comparison) -> bool:
    """A folder's launch.toml may also describe the kernels of its other files."""
    own = {side.path.name for side in comparison.sides}
    others = [*launch_path.parent.glob("*.cu"), *launch_path.parent.glob("*.py")]
    texts = (decode(read_bytes(path)) for path in others if path.name not in own)
    return launch_path.name == "launch.toml" and any(kernel.partition("<")[0] in t for t in texts)


def geometry(subject: Subject, is_new: bool, options: Options) -> Geometry:
    """One side's, at the first shape."""
    kernel, partner = (subject.new, subject.old) if is_new else (subject.old, subject.new)
    assert kernel is not None
    if calls := subject.calls:
        return with_block((calls[0].new if is_new else calls[0].old).geometry, options)
    if variant := kernel.build.triton:
        return with_block(Geometry(variant.threads, "launch file", variant.shared_bytes), options)
    return with_block(metrics.own_geometry(kernel, partner), options)


def with_block(found: Geometry, options: Options) -> Geometry:
    return found._replace(threads=options.block, source="--block") if options.block else found
