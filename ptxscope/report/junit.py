"""The result of `run` as JUnit XML: a test for each kernel, for the host and for the command.

A fault is a `failure`. What leaves the outcome unknown is an `error`, as a skip would pass.
"""

import re
import shlex
from collections.abc import Sequence
from xml.etree import ElementTree

from ptxscope.report import programs
from ptxscope.report.document import printable
from ptxscope.results import ProgramFault, ProgramRun

_NOT_XML = re.compile("[\ufffe\uffff]")  # all that `printable` leaves of what XML forbids


def of_program(result: ProgramRun) -> str:
    suite = ElementTree.Element("testsuite", name=_text(f"ptxscope: {shlex.join(result.command)}"))
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("outcome", "device", "arch"):
        ElementTree.SubElement(
            properties, "property", name=name, value=_text(getattr(result, name))
        )
    for kernel in result.kernels:
        case = _case(suite, kernel.file or "kernels", kernel.name, kernel.faults, kernel.not_run)
        if kernel.path and kernel.line:
            case.attrib |= {"file": _text(kernel.path), "line": str(kernel.line)}
    _case(suite, "program", "host code", result.faults, result.not_run)
    command = _case(suite, "program", "command", (), ())
    # Whatever else decides the outcome belongs to the command, so that the file agrees with it.
    tag = {"failed": "failure", "unknown": "error"}.get(result.outcome)
    is_own = not result.ending.is_success or suite.find(f"testcase/{tag}") is None
    if tag and is_own:
        ElementTree.SubElement(command, tag, type="command", message=_text(programs.facts(result)))
    for name, path in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
        suite.set(name, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _case(
    suite: ElementTree.Element,
    owner: str,
    name: str,
    faults: Sequence[ProgramFault],
    not_run: Sequence[ProgramFault],
) -> ElementTree.Element:
    case = ElementTree.SubElement(suite, "testcase", classname=_text(owner), name=_text(name))
    if problems := [*faults, *not_run]:
        first = problems[0]
        entry = ElementTree.SubElement(
            case,
            "failure" if faults else "error",
            type=first.kind or "not-run",
            message=_text(first.message.partition("\n")[0]),
        )
        entry.text = _text("\n\n".join(map(_described, problems)))
    return case


def _described(problem: ProgramFault) -> str:
    lines = [problem.message]
    for label, each in [("at", problem), *(("called from", each) for each in problem.calls)]:
        if each.line:
            lines.append(f"  {label} {each.path}:{each.line}   {each.source or ''}".rstrip())
    if problem.caller:
        lines.append(f"  from {problem.caller}")
    return "\n".join(lines)


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", "\n".join(map(printable, text.split("\n"))))
