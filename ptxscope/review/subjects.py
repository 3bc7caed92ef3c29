"""Loads the inputs and joins each kernel to its partner and its launch."""

import fnmatch
import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ptxscope.compare import metrics
from ptxscope.compare.blame import Blame
from ptxscope.compare.metrics import Geometry
from ptxscope.compare.pairing import pair_kernels
from ptxscope.errors import PtxscopeError
from ptxscope.gpu.messages import Gpu
from ptxscope.hardware.architectures import DEFAULT_ARCH, capability, closest, normalise
from ptxscope.inputs.arguments import Comparison
from ptxscope.inputs.build import Build, Kernel, Loaded
from ptxscope.inputs.load import Input
from ptxscope.inputs.parse_cache import load_parser_during
from ptxscope.inputs.triton import CompileRequest
from ptxscope.launch import spec
from ptxscope.launch.spec import LaunchPair
from ptxscope.options import Options
from ptxscope.outputs.calls import CallPair, paired
from ptxscope.outputs.observations import Observation
from ptxscope.results import Origin
from ptxscope.review import launches
from ptxscope.support.words import suggestion
from ptxscope.toolchain import tools

if TYPE_CHECKING:
    from ptxscope.recording.runs import Launched, Runs


@functools.lru_cache(maxsize=16)
def blame_of(old: Build, new: Build) -> Blame:
    """The kernels of one file share it."""
    return Blame(old.sources, new.sources)


@dataclass(eq=False)
class Subject:
    """One kernel on one architecture. `inspect` has only the new side."""

    old: Kernel | None
    new: Kernel | None
    launches: list[LaunchPair] = field(default_factory=list)
    input: str | None = None  # its file, where there are several
    is_one_of_several: bool = False
    recorded: "Launched | None" = None  # in place of `launches`
    benched: "Launched | None" = None  # a benchmark's; also `recorded`, if it has no others
    lone_edit: str = ""  # in words, if both sides define it and only one launches it

    @property
    def origin(self) -> Origin | None:
        """Where its launches come from, if it has any."""
        return "recorded" if self.recorded else "file" if self.launches else None

    @property
    def has_same_launches(self) -> bool:
        """Whether both sides are called alike, wherever both are called."""
        if self.recorded:
            return all(
                each.is_alike or (each.has_equal_outputs and each.has_one_geometry)
                for each in self.recorded.matches
            )
        return bool(self.launch and self.launch.old == self.launch.new)

    @property
    def specialisations(self) -> list[Kernel]:
        """The new side's, in an order that does not depend on that of the tests."""
        if self.recorded and self.recorded.new:
            return sorted(self.recorded.new.kernels, key=lambda k: k.build.cubin.code(k.symbol))
        return self.kernel.distinct_variants

    @property
    def launch(self) -> LaunchPair | None:
        """Its first launch, if it has any."""
        return next(iter(self.launches), None)

    @property
    def calls(self) -> list[CallPair]:
        """The calls with a grid that is not empty.

        If there are none, all are kept, to fail later.
        """
        calls = self.all_calls
        return [each for each in calls if not each.is_empty] or calls

    @property
    def failures(self) -> list[str]:
        """Why Triton has no code for some of the launches' shapes."""
        return [each for side in (self.old, self.new) if side for each in side.jit.failures]

    @property
    def all_calls(self) -> list[CallPair]:
        """A kernel that is on one side only stands on both."""
        if self.old and self.new:
            return list(paired(self.old, self.new, self.launches))
        sides = ((each.path, each.new if self.new else each.old) for each in self.launches)
        return list(paired(self.kernel, self.kernel, [LaunchPair(p, a, a) for p, a in sides]))

    @property
    def kernel(self) -> Kernel:
        kernel = self.new or self.old
        assert kernel is not None
        return kernel

    def matches(self, pattern: str) -> bool:
        return any(kernel.matches(pattern) for kernel in (self.old, self.new) if kernel)


class Gathered(NamedTuple):
    subjects: list[Subject]
    errors: tuple[str, ...]  # what could not be built, and so is left out
    notes: tuple[str, ...] = ()
    unlaunched: tuple[str, ...] = ()  # Triton files that were edited, and have no launch
    commands: Mapping["Runs", Sequence["Launched"]] = {}  # with every kernel, chosen or not
    benchmarks: Sequence["Runs"] = ()
    unseen: tuple[Observation, ...] = ()  # gaps that belong to no kernel
    comparisons: Sequence[Comparison] = ()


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
    known = (*held, *(gpu.arch for gpu in gpus)) if gpus else ()
    usable = [arch for arch in known if all(each.can_target(arch) for each in inputs)]
    local = [closest(usable, gpu.arch) or gpu.arch for gpu in gpus]
    for wanted in (local, held):
        if possible := [arch for arch in wanted if all(each.can_target(arch) for each in inputs)]:
            return list(dict.fromkeys(possible))
    return held[-1:] or [DEFAULT_ARCH]  # which says what is wrong when it is loaded


def gather(
    comparisons: Sequence[Comparison], options: Options, gpus: Sequence[Gpu]
) -> list[Subject]:
    """Raises unless everything can be built."""
    found, errors, *_ = gather_some(comparisons, options, gpus)
    if errors:
        raise PtxscopeError(errors[0])
    return found


def gather_some(
    comparisons: Sequence[Comparison], options: Options, gpus: Sequence[Gpu]
) -> Gathered:
    """Raises if nothing that was asked for can be built."""
    with tools.threads(options.workers) as pool:
        files = [_File(each, options) for each in comparisons]
        for file in files:
            file.start(pool, gpus)
        if any(side.kind != "binary" for each in comparisons for side in each.sides):
            load_parser_during(each for file in files for pair in file.loading for each in pair)
        for number, file in enumerate(files, 1):
            file.finish()
            if options.progress and len(files) > 1:
                options.progress(number, len(files), file.comparison.name or "")
    everything = [subject for file in files for subject in file.subjects]
    errors = [error for file in files for error in file.errors]
    patterns = options.kernel or ["*"]
    if errors and not all(any(each.matches(p) for each in everything) for p in patterns):
        raise PtxscopeError(errors[0])
    paths = [side.working_path for each in comparisons[:1] for side in each.sides]
    wanted = chosen(everything, options.kernel, paths)
    for file in files:
        file.attach_launches()
    found = _follow_moves(wanted)
    are_several = len({subject.kernel.symbol for subject in found}) > 1
    for subject in found:
        subject.is_one_of_several = are_several
        errors += subject.failures
    return Gathered(found, tuple(dict.fromkeys(errors)), comparisons=comparisons)


class _File:
    """One comparison, on its way from inputs to subjects."""

    def __init__(self, comparison: Comparison, options: Options) -> None:
        self.comparison, self.options = comparison, options
        self.launches = launches.of_comparison(comparison, options.launch)
        self.loading: list[tuple[Future[Loaded], Future[Loaded]]] = []  # for each architecture
        self.subjects: list[Subject] = []
        self.errors: list[str] = []
        self.is_whole = True

    def start(self, pool: Executor, gpus: Sequence[Gpu]) -> None:
        def load(source: Input | None, arch: str, own: list[CompileRequest]) -> Future[Loaded]:
            return (
                pool.submit(source.load_some, arch, own) if source else pool.submit(Loaded, [], {})
            )

        old, new, _ = self.comparison
        before = [CompileRequest(pair.old, pair.path) for pair in self.launches]
        after = [CompileRequest(pair.new, pair.path) for pair in self.launches]
        try:
            for arch in architectures(self.comparison.sides, self.options, gpus):
                self.loading.append((load(old, arch, before), load(new, arch, after)))
        except PtxscopeError as error:
            self._fail(str(error))

    def finish(self) -> None:
        for before, after in self.loading:
            try:
                old, new = before.result(), after.result()
            except PtxscopeError as error:
                self._fail(str(error))
                continue
            # A kernel that one side could not build was neither added nor removed.
            lost = [
                p for p in self.launches if p.old.kernel in old.failed or p.new.kernel in new.failed
            ]
            names = {launch.kernel for pair in lost for launch in (pair.old, pair.new)}
            for name, error_text in (*old.failed.items(), *new.failed.items()):
                patterns = self.options.kernel if name else ()
                is_wanted = not patterns or any(fnmatch.fnmatchcase(str(name), p) for p in patterns)
                self._fail(error_text if is_wanted else None)
            kept = (
                [k for k in side.kernels if k.jit.launch_name not in names] for side in (old, new)
            )
            pairs = launches.pairs_of(next(kept), next(kept), self.launches)
            self.subjects += (Subject(*pair, input=self.comparison.name) for pair in pairs)

    def _fail(self, error: str | None) -> None:
        self.is_whole = False
        self.errors += [error] if error else []

    def attach_launches(self) -> None:
        """The first `kernel` pattern that means a kernel gives it all its launches."""
        by_pair = {(each.old, each.new): each for each in self.subjects}
        for launch in self.launches:
            meant = launches.meant_by(launch, list(by_pair), self.options.kernel, self.comparison)
            if not meant and self.is_whole:
                launches.refuse_idle(launch, list(by_pair), self.comparison)
            for subject in (by_pair[pair] for pair in meant):
                if (subject.launch or launch).old.kernel == launch.old.kernel:
                    subject.launches.append(launch)
        for subject in self.subjects:
            if (
                subject.old
                and subject.new
                and subject.old.jit.variants
                and subject.new.jit.variants
            ):
                subject.launches = launches.of_triton(subject.old, subject.new, self.launches)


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
    joint = later.launches or earlier.launches
    if later.launches and earlier.launches:
        joint = spec.across_revisions(earlier.launches, later.launches)
    if earlier.kernel.jit.variants or later.kernel.jit.variants:
        # Triton's code is for the launches that it was compiled for.
        joint = launches.side_by_side(earlier.launches, later.launches)
        if not joint:
            return False
    later.old, later.launches = earlier.old, joint
    return True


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


def geometry(subject: Subject, is_new: bool, options: Options) -> Geometry:
    """One side's block size and shared memory, at the first shape."""
    kernel, partner = (subject.new, subject.old) if is_new else (subject.old, subject.new)
    assert kernel is not None
    if found := subject.recorded and subject.recorded.geometry("new" if is_new else "old"):
        return with_block(found, options)
    if calls := subject.calls:
        return with_block((calls[0].new if is_new else calls[0].old).geometry, options)
    if variant := kernel.build.triton:
        return with_block(Geometry(variant.threads, "launch file", variant.shared_bytes), options)
    return with_block(metrics.own_geometry(kernel, partner), options)


def with_block(found: Geometry, options: Options) -> Geometry:
    return found._replace(threads=options.block, source="--block") if options.block else found
