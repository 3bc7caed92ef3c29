"""Edits to the host code that launches a kernel. Only a command can show what they do."""

import re
from collections.abc import Iterator

from ptxscope.compare.tracer import Tracer
from ptxscope.outputs.observations import Observation, missing
from ptxscope.review.subjects import Subject, blame_of

_REMEDY = "give --run a program or test that makes it, or change the launch file to match"


def of_kernel(subject: Subject) -> Iterator[Observation]:
    """A launch file whose sides differ is taken to say what the edit did."""
    old, new = subject.old, subject.new
    if not (old and new) or any(each.old != each.new for each in subject.launches):
        return
    blame = blame_of(old.build, new.build)
    name = re.split(r"[<(]", new.name)[0].rpartition("::")[2]
    # What follows `<<<` in CUDA, or `[` in Triton: the grid, and then the arguments.
    opening = r"\[(?=.*\]\s*\()" if new.build.triton else r"(?:<.*>\s*)?<<<"
    launch = re.compile(rf"\b{re.escape(name)}\s*{opening}(.*)", re.DOTALL)
    statements = blame.outlines["new"].statements_with(name) if blame.edited else ()
    for statement in statements:
        match = launch.search(statement.text)
        if match and (edit := Tracer(old, new, blame).edit_behind(statement, match[1])):
            at = blame.fields(edit, "new")
            message = f"the edit at {at['file']}:{edit.line} bears on a launch that never ran"
            yield missing("never-ran", message, _REMEDY, **at)
