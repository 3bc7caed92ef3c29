"""A program's run as blocks: the conclusion, what is wrong, and a table of its kernels."""

import itertools
import shlex
from collections.abc import Iterator, Sequence

from ptxscope.report import benchmarks, traffic
from ptxscope.report.document import (
    LONGEST_SOURCE,
    Block,
    Cell,
    Conclusion,
    Folded,
    Heading,
    Listing,
    Note,
    Paragraph,
    Site,
    Span,
    Table,
)
from ptxscope.report.families import short, some
from ptxscope.report.kernels import place_text, verdict
from ptxscope.report.text import SCREEN_ROWS, height
from ptxscope.results import KernelRun, ProgramFault, ProgramRun
from ptxscope.support.words import cut, plural

_COLUMNS = ("kernel", "launches", "repeats", "faults", "lines run")
_RATIOS = {
    "sectors_per_request": "sectors/request",
    "wavefronts_per_ideal": "wavefronts/ideal",
}
_MOST_ROWS = 10
_MOST_PROBLEMS = 4  # of one kernel
_MOST_LINES = 5
_LONGEST_NAME = 40
_TIMES = "Any time or throughput that the program printed means nothing: it ran on an emulator."


def of_program(result: ProgramRun, everything: bool = False) -> Iterator[Block]:
    kernels = sorted(result.kernels, key=lambda each: (not each.faults, not each.not_run))
    command = cut(shlex.join(result.command), 200)
    start: list[Block] = [
        _conclusion(result, kernels),
        Heading(f"run: {command}", f"on an emulated {result.device} ({result.arch})"),
        *[Note(facts(result))] * bool(result.all_faults or result.all_not_run),
    ]
    end = list(_table(kernels, everything))
    if result.bench and result.bench.kernels:
        end += benchmarks.of_benchmark(result.bench, everything)
    end += (*map(Paragraph, result.notes), Paragraph(Span(_TIMES, "quiet")))
    sections = [(each.name, list(_of_kernel(each, everything))) for each in kernels]
    if problems := [*result.faults, *result.not_run]:
        worse = sum(bool(each.faults or (each.not_run and not result.faults)) for each in kernels)
        own = [Heading("host code"), *_problems(problems, "call", everything)]
        sections.insert(worse, ("host code", own))
    yield from start
    rows = SCREEN_ROWS - 1 - height(start) - height(end)
    yield from _fitting([each for each in sections if each[1]], None if everything else rows)
    yield from end


def _fitting(sections: list[tuple[str, list[Block]]], rows: int | None) -> Iterator[Block]:
    """Yields the first section, and those that fit after it."""
    for number, (_, blocks) in enumerate(sections):
        if rows is not None and (rows := rows - height(blocks)) < 0 and number:
            names = some([name for name, _ in sections[number:]])
            yield Paragraph(Span(f"--all has more on {names}", "quiet"))
            yield Folded("The other kernels", [b for _, own in sections[number:] for b in own])
            return
        yield from blocks


def _table(kernels: Sequence[KernelRun], everything: bool) -> Iterator[Block]:
    if shown := kernels if everything else kernels[:_MOST_ROWS]:
        totals = [each.counters.totals if each.counters else {} for each in shown]
        ratios = [name for name in _RATIOS if any(name in each for each in totals)]
        rows = [
            [*_row(kernel), *(traffic.amount(own.get(name)) for name in ratios)]
            for kernel, own in zip(shown, totals, strict=True)
        ]
        yield Table(rows, [*_COLUMNS, *(_RATIOS[name] for name in ratios)])
    if rest := kernels[len(shown) :]:
        faulty = sum(bool(each.faults) for each in rest)
        which = f", {faulty:,} with faults" if faulty else ""
        yield Note(f"... and {len(rest):,} more{which}; --all lists them")


def _row(kernel: KernelRun) -> list[Cell]:
    faults = len(kernel.faults)
    return [
        cut(short(kernel.name), _LONGEST_NAME),
        f"{kernel.launches:,}",
        f"{kernel.repeats:,}",
        Span(str(faults), "bad") if faults else Span("not run", "bad") if kernel.not_run else "0",
        f"{kernel.lines - len(kernel.never_ran)} of {kernel.lines}" if kernel.lines else "unknown",
    ]


def _of_kernel(kernel: KernelRun, everything: bool) -> Iterator[Block]:
    wasteful = [] if kernel.faults else traffic.wasteful(kernel.counted_lines)
    counted = kernel.counted_lines if everything else wasteful
    if not (kernel.faults or kernel.not_run or kernel.notes or kernel.never_ran or counted):
        return
    yield Heading(short(kernel.name), place_text(kernel.path, kernel))
    yield from _problems([*kernel.faults, *kernel.not_run], "launch", everything)
    for note in kernel.notes:
        yield Site("", None, [(Span("note", "quiet"), note)])
    if idle := kernel.never_ran:
        shown = idle if everything else idle[:_MOST_LINES]
        more = f" (the first {len(shown)}; --all lists them)" if len(shown) < len(idle) else ""
        yield Paragraph(Span(f"  {plural(len(idle), 'line')} never ran{more}:", "warn"))
        rows: list[list[Cell]] = [
            [place_text(each.file, each), Span(cut(each.source or "", 100), is_code=True)]
            for each in shown
        ]
        yield Table(rows, left=2)
    yield from traffic.of_lines(counted, everything)


def _problems(problems: Sequence[ProgramFault], noun: str, everything: bool) -> Iterator[Block]:
    for each in itertools.islice(problems, None if everything else _MOST_PROBLEMS):
        first, *rest = each.message.split("\n")
        remarks: list[tuple[Span, Cell]] = [
            (Span("fault" if each.kind else "not run", "bad"), first)
        ]
        for call in each.calls:
            source = cut(call.source or "", LONGEST_SOURCE)
            remarks.append(
                (Span("called from", "quiet"), f"{place_text(call.path, call)}   {source}")
            )
        others = f"and {plural(each.count - 1, f'later {noun}')}" if each.count > 1 else None
        if origin := ", ".join(filter(None, [each.caller or (others and f"one {noun}"), others])):
            remarks.append((Span("launched from" if noun == "launch" else "from", "quiet"), origin))
        yield Site(place_text(each.path, each), each.source, remarks)
        if rest:
            yield Listing([Span(line) for line in rest])
    if len(problems) > _MOST_PROBLEMS and not everything:
        yield Paragraph(f"  ... and {len(problems) - _MOST_PROBLEMS} more; --all lists them")


def _conclusion(result: ProgramRun, kernels: Sequence[KernelRun]) -> Conclusion:
    outcome = verdict(result.outcome)
    faults = [*((k.name, e) for k in kernels for e in k.faults), *(("", e) for e in result.faults)]
    unrun = [*((k.name, e) for k in kernels for e in k.not_run), *(("", e) for e in result.not_run)]
    if deciding := {"failed": faults, "unknown": unrun}.get(result.outcome):
        name, first = deciding[0]
        reason = ": ".join(filter(None, (short(name), first.message.partition("\n")[0])))
        place = f"{first.path}:{first.line}" if first.line else first.caller
        at = f" at {place}" if place else ""
        todo = f"mend the fault{at}" if first.kind else "check on a GPU what could not be run here"
        return Conclusion(outcome, reason, todo)
    if not result.ending.is_success:
        return Conclusion(outcome, facts(result), "read what the command printed, to see why")
    return Conclusion(outcome, facts(result))


def facts(result: ProgramRun) -> str:
    launches = sum(each.launches for each in result.kernels)
    found = [f"the command {result.ending}"]
    if launches:
        found.append(f"{plural(launches, 'launch')} of {plural(len(result.kernels), 'kernel')}")
    else:
        found.append("no kernel was launched, so see whether its tests skipped themselves")
    if launches or result.all_faults:
        found.append(plural(len(result.all_faults), "fault"))
    if result.unchecked:
        found.append(f"{result.unchecked:,} not checked whole")
    if result.all_not_run:
        found.append(f"{sum(each.count for each in result.all_not_run):,} not run")
    return "; ".join(found)
