"""Edits to the host code that launches a kernel. Only a command can show what they do."""

import re
from collections.abc import Iterator

from ptxscope.compare.blame import Blame
from ptxscope.compare.outline import Statement
from ptxscope.compare.tracer import Tracer
from ptxscope.inputs.build import Kernel
from ptxscope.outputs.observations import Observation, missing
from ptxscope.review.subjects import Subject, blame_of

_REMEDY = "give --run a program or test that makes it, or change the launch file to match"
_SEPARATOR = re.compile(r"<<<|>>>\s*\(?|\]\s*\(|[,=]")
_LITERAL = re.compile(r"-?\.?\d[\w.]*(?:(?<=e)[-+]\d+f?)?|[Tt]rue|[Ff]alse")
# A name that is neither a function's nor spelt as a constant's.
_VARIABLE = re.compile(r"(?<![\w.])(?!k[A-Z]|true\b|false\b)[a-z_]\w*\b(?!\s*\(|::)")


def of_kernel(subject: Subject) -> Iterator[Observation]:
    """A launch file whose sides differ is taken to say what the edit did."""
    old, new = subject.old, subject.new
    if not (old and new) or any(each.old != each.new for each in subject.launches):
        return
    blame = blame_of(old.build, new.build)
    for statement, arguments in _launches(new, blame):
        if edit := Tracer(old, new, blame).edit_behind(statement, arguments):
            at = blame.fields(edit, "new")
            message = f"the edit at {at['file']}:{edit.line} bears on a launch that never ran"
            yield missing("never-ran", message, _REMEDY, **at)


def hard_coded(subject: Subject) -> Iterator[Observation]:
    """Yields a gap for each argument that became a number, which the command always gave it."""
    old, new = subject.old, subject.new
    if not (old and new and subject.recorded and subject.has_same_launches):
        return
    blame = blame_of(old.build, new.build)
    places = (place for statement, _ in _launches(new, blame) for place in statement.places)
    for place in filter(blame.is_edited, places):
        lines = blame.text_before(place) or "", blame.new.code_lines[place.path][place.line - 1]
        before, after = ([e.strip() for e in _SEPARATOR.split(line)] for line in lines)
        for was, now in zip(before, after, strict=True) if len(before) == len(after) else ():
            number = now.rstrip(");")
            if _LITERAL.fullmatch(number) and _VARIABLE.search(was):
                argument = was.removesuffix(now.removeprefix(number))
                at = blame.fields(place, "new")
                message = (
                    f"the launch at {at['file']}:{place.line} has {number} in place of "
                    f"`{argument}`, and the command never gave it another value"
                )
                yield missing("doubtful-demand", message, "add a test that does", **at)


def _launches(kernel: Kernel, blame: Blame) -> Iterator[tuple[Statement, str]]:
    """Yields each statement of the new side that launches a kernel, with its arguments."""
    name = re.split(r"[<(]", kernel.name)[0].rpartition("::")[2]
    # What follows `<<<` in CUDA, or `[` in Triton: the grid, and then the arguments.
    opening = r"\[(?=.*\]\s*\()" if kernel.build.triton else r"(?:<.*>\s*)?<<<"
    launch = re.compile(rf"\b{re.escape(name)}\s*{opening}(.*)", re.DOTALL)
    for statement in blame.outlines["new"].statements_with(name) if blame.edited else ():
        if match := launch.search(statement.text):
            yield statement, match[1]
