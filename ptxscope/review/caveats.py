"""What a diff leaves out, so that `identical` is not read as more than it says."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ptxscope.inputs import binaries, git
from ptxscope.inputs.arguments import Comparison, Named, triton_files
from ptxscope.inputs.git import Tree
from ptxscope.inputs.sources import Sources
from ptxscope.launch import spec
from ptxscope.options import Options
from ptxscope.outputs.observations import Observation, missing
from ptxscope.review.subjects import Subject
from ptxscope.support.files import read_bytes

_BUILD_FILES = (
    "*CMakeLists.txt",
    "*.cmake",
    "*Makefile",
    "*.mk",
    "*meson.build",
    "*.h.in",
    "*.cuh.in",
)
_COMMENT = re.compile(r"(?m)(?:^|\s)#\s.*")
_SOURCE = re.compile(r"\.(?:c|cc|cpp|cu|cuh|h|hpp|o)\W*$")
_MOST_NAMES = 10  # of the files in one folder; beyond it they are counted


def of_diff(old: Named, found: Sequence[Subject], options: Options) -> tuple[str, ...]:
    notes = list(of_working_tree(found))
    if options.compiling.against:
        notes += of_revision(old.tree)
    return tuple(dict.fromkeys(notes))


def gaps(
    old: Named, comparisons: Sequence[Comparison], found: Sequence[Subject], options: Options
) -> Iterator[Observation]:
    """Changes that no build under review can show."""
    if not options.arch:
        compared = {subject.kernel.build.arch for subject in found}
        yield from _skipped_architectures(comparisons, compared)
    # The build system's flags and generated headers are today's on both sides.
    if old.tree and (options.compiling.compile_commands or any(of_working_tree(found))):
        for name in _edited_build_files(old.tree):
            message = f"{name} is edited, but both sides take today's flags and generated headers"
            yield missing("never-compiled", message, "let --run build each side", path=name)


def _edited_build_files(tree: Tree) -> Iterator[str]:
    """Less those in which only comments and lists of sources changed."""

    def words(path: Path) -> list[str]:
        text = _COMMENT.sub("", path.read_text(errors="replace")) if path.is_file() else ""
        return [each for each in re.findall(r"[^\s(),\\]+", text) if not _SOURCE.search(each)]

    for name in (name for each in _BUILD_FILES for name in git.listed(tree.repository, each)):
        if (tree.root / name).is_file() and words(tree.root / name) != words(
            tree.repository / name
        ):
            yield name


def of_revision(tree: Tree | None) -> Iterator[str]:
    if tree and tree.has_moved_on:
        yield (
            f"`{tree.revision}` has commits that HEAD lacks, which show here as changes; "
            f"`--against {tree.revision}...` starts where the two parted"
        )


def of_working_tree(found: Sequence[Subject]) -> Iterator[str]:
    """Notes the files that both sides took from the working tree, such as generated headers."""
    builds = {(each.old.build, each.new.build) for each in found if each.old and each.new}
    shared = {name for old, new in builds for name in _not_in_revision(old.sources, new.sources)}
    folders = defaultdict(list)
    for name in sorted(shared):
        folders[os.path.dirname(name) or "."].append(name)
    listed = []
    for folder, names in folders.items():
        listed += names if len(names) <= _MOST_NAMES else [f"{len(names)} files in {folder}"]
    if listed:
        yield (
            "both sides took these from the working tree or beside it, as the revision does not "
            f"hold them, so a change to them does not show: {', '.join(listed)}"
        )


def _not_in_revision(old: Sources, new: Sources) -> Iterator[str]:
    """The user's files that both read, of which one at least was built from a revision."""
    revision = old if old.root else new
    if not revision.root:
        return
    for name in set(old.read) & set(new.read):
        path, repository = Path(name), Path(revision.shown_root)
        if {"site-packages", "dist-packages"} & set(path.parts):
            continue
        if path.is_relative_to(repository):
            is_unseen = not (revision.root / path.relative_to(repository)).exists()
        else:
            is_unseen = name in old.texts and name in new.texts
        if is_unseen:
            yield revision.shown_path(name)


def of_launch(subject: Subject) -> Iterator[str]:
    """Signs that the launch is not the one that the user means."""
    if not (subject.launch and subject.old and subject.new):
        return
    given = [each.name for each in subject.launch.old.args]
    declared = subject.old.parameter_names or []
    if given != declared and sorted(given) == sorted(declared):
        yield f"`args` goes by position, and the kernel's order is {', '.join(declared)}"
    path = subject.new.build.path
    own = spec.own_file(path)
    used = subject.launch.path
    is_shared = subject.launch.old == subject.launch.new and path != subject.old.build.path
    if is_shared and own.is_file() and read_bytes(own) != read_bytes(used):
        yield f"{own} is not used; put what differs in a [new] table in {used}"


def skipped_files(old: Named, new: Named, comparisons: Sequence[Comparison]) -> tuple[str, ...]:
    """The edited Triton files of two folders that have no launch file."""
    if not (old.is_folder and new.is_folder):
        return ()
    before, after = triton_files(old.on_disk), triton_files(new.on_disk)
    edited = {name for name in before | after if before.get(name) != after.get(name)}
    return tuple(sorted(edited - {each.name for each in comparisons}))


def _skipped_architectures(
    comparisons: Sequence[Comparison], compared: Collection[str]
) -> Iterator[Observation]:
    for each in comparisons:
        if each.old and each.new and each.old.kind == each.new.kind == "binary":
            held = (arch for side in each.sides for arch in binaries.all_architectures(side.path))
            skipped = ", ".join(dict.fromkeys(arch for arch in held if arch not in compared))
            paths = each.old.path, each.new.path
            if skipped and not filecmp.cmp(*paths, shallow=False):
                message = f"not compared: the code for {skipped} in {each.new.working_path}"
                yield missing("never-compiled", message, "name those that matter with --arch")
