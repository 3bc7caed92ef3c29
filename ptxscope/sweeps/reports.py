"""`report`: sweeps and kernel-suite files, merged into one result."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.hardware import descriptions
from ptxscope.results import Bound, Report
from ptxscope.sweeps import analysis, frames, records, suites
from ptxscope.sweeps.frames import Merged
from ptxscope.sweeps.variants import analysis as of_variants
from ptxscope.sweeps.variants import records as variant_records


class RooflinePlot(NamedTuple):
    title: str
    source: str  # of its numbers
    points: list[tuple[str, Bound]]


class Analysed(NamedTuple):
    """A report, and the data behind its figures and its CSV."""

    report: Report
    merged: Merged
    rooflines: list[RooflinePlot]
    tunings: list[of_variants.Tuning]


def compile_report(paths: Sequence[Path], device_name: str | None) -> Analysed:
    tuned = [path for path in paths if variant_records.stored_in(path)]
    tunings = of_variants.merge(tuned)
    # A folder may hold both kinds of sweep.
    folders = [p for p in paths if not p.is_file() and (p not in tuned or records.stored_in(p))]
    merged = frames.merge(folders)
    device = descriptions.find(device_name) if device_name else None
    report = analysis.analyse(merged)
    sections = list(report.sections if folders else ())
    rooflines = []
    for path in filter(Path.is_file, paths):
        section, points = suites.analyse(suites.read(path), path.name, device)
        sections.append(section)
        if device:
            source = f"Times from {path.name}."
            rooflines.append(RooflinePlot(f"Roofline on {device.name}", source, points))
    notes = (*report.notes, *(device.warnings() if device else ()))
    report = replace(report, sections=tuple(sections), notes=notes)
    for tuning in tunings:
        report = _with_variants(report, tuning)
    return Analysed(report, merged, [*rooflines, *_swept_rooflines(merged)], tunings)


def _swept_rooflines(merged: Merged) -> list[RooflinePlot]:
    points: dict[str, list[tuple[str, Bound]]] = {}
    for record in merged.records:
        for kernel in record.result.kernels if record.result else ():
            for each in kernel.rooflines:
                sides = (("correct", each.old), ("buggy", each.new))
                title = f"Roofline on {each.device}" + (", timed" if each.gpu else "")
                points.setdefault(title, []).extend((word, bound) for word, bound in sides if bound)
    return [RooflinePlot(title, "From ptxscope sweep.", own) for title, own in points.items()]


def _with_variants(report: Report, tuning: of_variants.Tuning) -> Report:
    return replace(
        report,
        variants=report.variants + len(tuning.records),
        architectures=tuple(sorted({*report.architectures, tuning.records[0].arch})),
        sections=(*report.sections, *of_variants.sections(tuning)),
        notes=(*report.notes, *of_variants.notes(tuning)),
        errors=(*report.errors, *of_variants.errors(tuning)),
    )
