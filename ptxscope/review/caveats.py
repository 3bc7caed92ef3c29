"""What a diff leaves out, so that `identical` is not read as more than it says."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ptxscope.inputs import binaries
from ptxscope.inputs.arguments import Comparison, Named, triton_files
from ptxscope.inputs.git import Tree
from ptxscope.inputs.sources import Sources
from ptxscope.launch import spec
from ptxscope.options import Options
from ptxscope.review.subjects import Subject
from ptxscope.support.files import read_bytes

_MOST_NAMES = 10  # of the files in one folder; beyond it they are counted


def of_diff(
    old: Named, comparisons: Sequence[Comparison], found: Sequence[Subject], options: Options
) -> tuple[str, ...]:
    notes = list(of_working_tree(found))
    if options.compiling.against:
        notes += of_revision(old.tree)
    if not options.arch:
        compared = list(dict.fromkeys(subject.kernel.build.arch for subject in found))
        notes += _skipped_architectures(comparisons, compared)
    return tuple(dict.fromkeys(notes))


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


def _skipped_architectures(comparisons: Sequence[Comparison], compared: list[str]) -> Iterator[str]:
    for side in (side for each in comparisons for side in each.sides):
        if side.kind == "binary":
            held = binaries.all_architectures(side.path)
            if skipped := ", ".join(arch for arch in held if arch not in compared):
                yield f"not compared: the code for {skipped} in {side.working_path}; see --arch"
