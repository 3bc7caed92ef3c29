"""Which of a program's kernels are under review, and what in their files it never launched."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.gpu.messages import Gpu
from ptxscope.inputs import cuda, names
from ptxscope.inputs.arguments import Comparison, Named, Opener, kernel_files, python_files
from ptxscope.inputs.build import Build, Kernel
from ptxscope.inputs.load import Input
from ptxscope.options import Options
from ptxscope.recording import commands
from ptxscope.recording.commands import Recording
from ptxscope.recording.recorder import Recorder
from ptxscope.results import Side
from ptxscope.review import launches, subjects, triton_edits
from ptxscope.review.subjects import Gathered, Subject
from ptxscope.support.files import read_bytes
from ptxscope.support.words import first_few

_DEVICE_CODE = re.compile(rb"__global__|__device__|@(triton\.|(numba\.)?cuda\.)?jit\b")


def _has_device_code(path: Path) -> bool:
    is_source = path.suffix.lower() in (".py", *cuda.SOURCE_SUFFIXES) and path.is_file()
    return is_source and bool(_DEVICE_CODE.search(read_bytes(path)))


@dataclass(frozen=True)
class SideScope:
    """One side's input."""

    named: Named
    flags: tuple[str, ...]
    folder: Path  # the command's
    # Real paths. None for an input with no kernels of its own, such as a script or a program.
    files: frozenset[str] | None
    has_todays_tests: bool = False
    recorder: commands.MakeRecorder = Recorder

    @classmethod
    def of(cls, opener: Opener, named: Named, side: Side) -> "SideScope":
        path = named.on_disk
        paths: Iterable[Path] | None = [path]
        if named.is_folder:
            paths = [path / name for name in (*kernel_files(path), *python_files(path))]
            paths += filter(_has_device_code, [*path.rglob("*.cuh"), *path.rglob("*.h")])
        elif path.exists() and not _has_device_code(path):
            paths = None
        return cls.of_files(named, opener.input(named, side).settings.flags, Path.cwd(), paths)

    @classmethod
    def of_files(
        cls, named: Named, flags: tuple[str, ...], folder: Path, paths: Iterable[Path] | None
    ) -> "SideScope":
        files = (
            None if paths is None else frozenset(os.path.realpath(p) for p in paths if p.exists())
        )
        return cls(named, flags, folder, files)

    @property
    def side(self) -> commands.CommandSide:
        named = self.named
        return commands.CommandSide(
            named.on_disk,
            named.tree,
            self.flags,
            self.folder,
            self.holds,
            self.has_todays_tests,
            self.files or frozenset(),
            self.recorder,
        )

    def holds(self, kernel: Kernel) -> bool:
        if self.named.kernel and not kernel.matches(self.named.kernel):
            return False
        return self.files is None or not self.files.isdisjoint(kernel.build.sources.read)

    def may_define(self, kernel: Kernel) -> bool:
        """Whether this side's files name a kernel that was compiled from the other side's."""
        word = re.compile(rb"\b%b\b" % re.escape(names.identifier(kernel.symbol).encode()))
        return self.files is None or any(word.search(read_bytes(Path(f))) for f in self.files)

    def adopt(self, build: Build) -> None:
        """Names a build of the revision's by the file that the user has."""
        tree = self.named.tree
        if tree and build.path.is_relative_to(tree.root):
            build.path = tree.repository / build.path.relative_to(tree.root)
        build.path = Path(build.sources.shown_path(str(build.path)))

    def refuse_if_unused(self, recording: Recording, label: str) -> None:
        """Raises if the command ran none of this side's code, which would make both sides agree."""
        named, run = self.named, recording.run
        place = f"{named.path} ({label})" if label else str(named.path)
        is_script = self.files is None and named.path.suffix == ".py" and named.tree
        is_skipped = is_script and os.path.realpath(named.on_disk) not in recording.imported
        if (recording.recorder.families and not is_skipped) or self.files == frozenset():
            return
        if run.kernels:
            elsewhere = list(dict.fromkeys(each.path or each.name for each in run.kernels))
            raise PtxscopeError(
                f"{place}: the command launched no kernel from here, but only from "
                f"{first_few(elsewhere, 3)}; if that is an installed copy, install the project "
                "with `pip install -e`, or put its folder on PYTHONPATH"
            )
        why = "".join(f"\n{each}" for each in (*(e.message for e in run.not_run), *run.notes))
        printed = "".join(f"\n  {line}" for line in recording.tail.splitlines())
        raise PtxscopeError(
            f"{place}: the command {run.ending}, and launched no kernel; "
            f"try it with `ptxscope run`{why}{printed}"
        )


def comparisons(opener: Opener, old: Named | None, new: Named) -> list[Comparison]:
    """The inputs' files that may have kernels, and so every Triton file among them."""
    sides = [each for each in (old, new) if each]
    if not any(each.is_folder for each in sides):
        pair = opener.comparison(old, new)
        return [pair] if any(_has_device_code(each.path) for each in pair.sides) else []
    found = opener.comparisons(old, new)
    tritons = {name for each in sides for name in python_files(each.on_disk)}
    return found + [
        opener.comparison(
            old and old._replace(path=old.path / name), new._replace(path=new.path / name), name
        )
        for name in sorted(tritons - {each.name for each in found})
    ]


def _real(source: Input | None) -> str | None:
    return os.path.realpath(source.path) if source else None


def _reads(subject: Subject, comparison: Comparison) -> bool:
    sides = zip((subject.old, subject.new), (comparison.old, comparison.new), strict=True)
    return any(kernel and _real(source) in kernel.build.sources.read for kernel, source in sides)


def name_of(subject: Subject, comparisons: Sequence[Comparison]) -> str | None:
    """The name of the compared file that was compiled, or else of one that went into it."""
    main = subject.kernel.build.sources.main
    own = (each for each in comparisons if main in map(_real, each.sides))
    others = (each for each in comparisons if _reads(subject, each))
    return next((each.name for each in (*own, *others)), None)


def remainder(
    found: list[Subject], comparisons: Sequence[Comparison], options: Options, gpus: Sequence[Gpu]
) -> Gathered:
    """Reviews what the command does not launch, as it would be with no command."""
    ordinary, notes, unseen = [], [], []
    for each in comparisons:
        own = [subject for subject in found if _reads(subject, each)]
        is_triton = each.sides[0].path.suffix.lower() == ".py"
        if files := launches.of_comparison(each, options.launch):
            ordinary.append(each)
            notes += [f"{files[0].path} is used only for what the command does not launch"] * any(
                subject.recorded is not subject.benched for subject in own
            )
        elif is_triton and own:
            triton_edits.mark_unlaunched(own, each)
        elif is_triton and len({read_bytes(s.path) if s else b"" for s in each[:2]}) > 1:
            unseen += [each.name] if each.name else []
        elif not (own or is_triton) and each.name and _may_have_kernels(each):
            ordinary.append(each)
    archs = list(dict.fromkeys(each.kernel.build.arch for each in found))
    others: list[Subject] = []
    errors: tuple[str, ...] = ()
    if ordinary:
        try:
            everything = options.replace(kernel=(), arch=archs or options.arch)
            others, errors, *_ = subjects.gather_some(ordinary, everything, gpus)
        except PtxscopeError as error:
            errors = (str(error),)
    # A kernel that only one side launches is compared by its launch file, if that has both.
    recorded = {_key(each): _sides(each) for each in found if each.recorded}
    # A launch file runs a kernel whole, which a benchmark does not.
    benched = {_key(each): each for each in found if each.benched}
    others = [
        each
        for each in others
        if _sides(each) > recorded.get(_key(each), 0)
        or (each.launches and (twin := benched.get(_key(each))) and twin.recorded is twin.benched)
    ]
    for other in others:
        other.benched = benched[_key(other)].benched if _key(other) in benched else None
    taken = set(map(_key, others))
    kept = [each for each in found if _key(each) not in taken]
    return Gathered(kept + others, errors, tuple(notes), tuple(unseen))


def _key(subject: Subject) -> tuple[str | None, str, str]:
    return subject.input, subject.kernel.name, subject.kernel.build.arch


def _sides(subject: Subject) -> int:
    return bool(subject.old) + bool(subject.new)


def _may_have_kernels(comparison: Comparison) -> bool:
    return any(each.kind != "source" or _has_device_code(each.path) for each in comparison.sides)
