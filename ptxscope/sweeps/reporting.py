"""`report`: sweeps and kernel-suite files, merged into one result."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.hardware import descriptions
from ptxscope.results import Bound, Report
from ptxscope.sweeps import analysis, frames, suites
from ptxscope.sweeps.frames import Merged


class Findings(NamedTuple):
    report: Report
    merged: Merged
    rooflines: list[tuple[str, str, list[tuple[str, Bound]]]]  # a title, a source, and the points


def compile_report(paths: Sequence[Path], device_name: str | None) -> Findings:
    folders = [path for path in paths if not path.is_file()]
    merged = frames.merge(folders)
    device = descriptions.find(device_name) if device_name else None
    report = analysis.analyse(merged)
    sections = list(report.sections if folders else ())
    rooflines = []
    for path in (path for path in paths if path.is_file()):
        section, points = suites.analyse(suites.read(path), path.name, device)
        sections.append(section)
        if device:
            rooflines.append((f"Roofline on {device.name}", f"Times from {path.name}.", points))
    swept: dict[str, list[tuple[str, Bound]]] = {}
    for record in merged.records:
        for kernel in record.result.kernels if record.result else ():
            for each in kernel.rooflines:
                sides = (("correct", each.old), ("buggy", each.new))
                name = each.device + (", timed" if each.gpu else "")
                swept.setdefault(name, []).extend((word, bound) for word, bound in sides if bound)
    rooflines += (
        (f"Roofline on {name}", "From ptxscope sweep.", own) for name, own in swept.items()
    )
    notes = (*report.notes, *(device.warnings() if device else ()))
    return Findings(replace(report, sections=tuple(sections), notes=notes), merged, rooflines)
