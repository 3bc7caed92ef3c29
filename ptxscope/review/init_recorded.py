"""`init --run`: a launch file from the launches that a command makes."""

import contextlib
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.inputs.arguments import Opener
from ptxscope.launch import draft
from ptxscope.launch.spec import LaunchSpec
from ptxscope.options import Options
from ptxscope.recording.capture import Recorded
from ptxscope.recording.recorder import Family
from ptxscope.recording.transcriber import Transcriber, Unwritable
from ptxscope.review import commands, subjects
from ptxscope.review.subjects import Subject
from ptxscope.support import scratch
from ptxscope.support.words import first_few, plural

_MOST_LAUNCHES = 4  # of one kernel


def draft_launch(text: str, options: Options, output: Path | None) -> str:
    """Drafts a launch file. With an `output`, the data is saved in a folder beside it."""
    data = output and output.with_suffix(".data")
    with (
        contextlib.closing(Opener(options.compiling)) as opener,
        scratch.folder() as folder,
    ):
        named = opener.named(text)
        if named.is_folder:
            raise PtxscopeError(f"{text}: is a folder, and a launch file is for one file; name it")
        own = options.replace(arch=commands.architectures(options, [])[:1])
        _, scope = commands.scopes_of(opener, None, named, options.program)
        recording = commands.record(scope, own, folder)
        scope.refuse_if_unused(recording, "")
        if recording.stale:
            raise PtxscopeError(
                f"{first_few(recording.stale, 3)}: is newer than the code that the command ran; "
                "build that afresh, as with `make -B`"
            )
        families = {each.kernel: each for each in recording.recorder.families}
        wanted = subjects.chosen([Subject(None, k) for k in families], options.kernel, [named.path])
        comments = [f"Recorded from {recording.run.command[0]!r}, which {recording.run.ending}."]
        launches: list[LaunchSpec] = []
        for subject in wanted:
            launches += _transcribed(families[subject.kernel], data, comments)
    if not launches:
        raise PtxscopeError(
            "\n  ".join([f"{text}: a launch file cannot hold these", *comments[1:]])
        )
    return draft.to_toml(launches, list(dict.fromkeys(comments)))


def _transcribed(family: Family, data: Path | None, comments: list[str]) -> list[LaunchSpec]:
    """The first of each kind, as far as there is room: a new specialisation before a new size."""
    kinds = list({each.kind: each for each in reversed(family.launches)}.values())
    kinds.sort(key=lambda each: each.number)
    firsts: set[Recorded] = set({each.kernel: each for each in reversed(kinds)}.values())
    name, found = family.kernel.name, list[LaunchSpec]()
    for each in sorted(kinds, key=lambda each: each not in firsts):
        if len(found) == _MOST_LAUNCHES:
            comments.append(f"{name}: these are {len(found)} of {plural(len(kinds), 'kind')}.")
            break
        transcriber = Transcriber(each, data)
        try:
            found.append(transcriber.launch())
        except Unwritable as why:
            comments.append(f"{name}: a launch is left out, as {why}.")
        if not transcriber.is_exact:
            comments.append("Where a `fill` is random, it has the range of the recorded data.")
    return found
