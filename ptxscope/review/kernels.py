"""Joins the signals of the kernels under review."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ptxscope.gpu.discovery import Survey
from ptxscope.options import Options
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.verdict import verdict
from ptxscope.results import Benchmark, Estimate, Finding, KernelDiff, Outputs, Roofline
from ptxscope.review import caveats, code, edited_files, static_signals
from ptxscope.review.code import Code
from ptxscope.review.subjects import Gathered, Subject

if TYPE_CHECKING:
    from ptxscope.review.benchmarks import Measured
    from ptxscope.review.signals import Signals


class Reviewed(NamedTuple):
    kernels: tuple[KernelDiff, ...]
    outputs: Outputs | None  # of the command, and the gaps that belong to no kernel
    errors: tuple[str, ...]  # with those in launch files, at the shapes that could not be run
    bench: tuple[Benchmark, ...]


def review(gathered: Gathered, survey: Survey, options: Options) -> Reviewed:
    found = gathered.subjects
    codes = code.compare_all(found, options)
    edits = static_signals.uncompiled_edits(codes, options)
    known = {
        e: [*static_signals.of_edits(edits[e]), *static_signals.of_replacement(e, found)]
        for e in found
    }
    for subject, own in codes.items():
        unseen = tuple(each.what for each in edits[subject])
        codes[subject] = own._replace(headline=replace(own.headline, unseen_edits=unseen))
    whole = [
        *static_signals.of_edits(edits[None]),
        *_of_files(gathered.unlaunched, options),
        *gathered.unseen,
    ]
    files = edited_files.of(gathered)
    if edited_files.has_host_edits(gathered, files):
        from ptxscope.review import host_edits

        for owner, lack in host_edits.find(gathered, files, options):
            (known[owner] if owner else whole).append(lack)
    if recorded := [*gathered.commands, *gathered.benchmarks]:
        from ptxscope.review import template_edits

        whole += template_edits.find(recorded, files)
    wanted = {each: own for each, own in codes.items() if _can_run(each, own, options)}
    ran: dict[Subject, Signals] = {}
    benched: dict[Subject, Measured] = {}
    bench: tuple[Benchmark, ...] = ()
    with contextlib.ExitStack() as stack:
        if wanted or (gathered.commands and not options.static):
            # These bring in NumPy and the emulator, which a static diff does without.
            from ptxscope.review.signals import run_all

            changed = [e for e, own in wanted.items() if own.headline.code != "identical"]
            sides = (k for each in changed for k in (each.old, each.new) if options.speed.estimate)
            stack.enter_context(code.disassembling(sides, options))
            commands = {}
            for runs, launched in gathered.commands.items():
                from ptxscope.recording.comparison import compare

                commands[runs] = compare(runs, launched, options)
            whole += (each for own in commands.values() for each in own.observations)
            ran = run_all(wanted, known, commands, survey, options)
        if gathered.benchmarks and not options.static:
            from ptxscope.recording.bench.comparison import of_command
            from ptxscope.review.benchmarks import measure

            whole += (each for runs in gathered.benchmarks for each in of_command(runs))
            benched, bench = measure(ran, codes, survey, options)
        kernels = tuple(
            _result(e, codes[e], ran.get(e), benched.get(e), known[e], survey, options)
            for e in found
        )
    errors = [*gathered.errors, *(error for own in codes.values() for error in own.errors)]
    errors += (each.reason for own in ran.values() for each in own.job.unbound)
    outputs = verdict(whole, unit="read") if whole else None
    return Reviewed(kernels, outputs, tuple(dict.fromkeys(errors)), bench)


def _of_files(unlaunched: Sequence[str], options: Options) -> Iterable[Observation]:
    has_command = options.program.run or options.program.bench
    why = "the command launches nothing from it" if has_command else "it has no launch file"
    remedy = "add a test or a launch file for it"
    for path in unlaunched:
        yield missing("never-compiled", f"{path} is edited, but {why}", remedy, path=path)


def _can_run(subject: Subject, own: Code, options: Options) -> bool:
    can_guess = options.running.guess and own.headline.has_other_ptx
    has_launch = subject.recorded or subject.benched or (subject.new and subject.launches)
    return not options.static and bool(has_launch or can_guess)


def _result(
    subject: Subject,
    own: Code,
    ran: "Signals | None",
    benched: "Measured | None",
    known: Sequence[Observation],
    survey: Survey,
    options: Options,
) -> KernelDiff:
    headline = own.headline
    notes = (*headline.notes, *subject.kernel.caveats.notes, *caveats.of_launch(subject))
    speed = ran.speed if ran else (static_signals.speed(subject, survey, options),)
    estimates: tuple[Estimate, ...] = ()
    findings: tuple[Finding, ...] = ()
    rooflines: tuple[Roofline, ...] = ()
    traffic = None
    if benched:
        speed, (estimates, traffic, findings) = benched
    elif ran and subject.new and options.speed.estimate:
        from ptxscope.review.estimates import estimated

        estimates, traffic, findings = estimated(ran, headline.code == "identical", options)
    has_device = options.device or any(each.old for each in speed)
    if subject.old and subject.new and has_device and not benched:
        from ptxscope.review.rooflines import placed

        rooflines, speed, more = placed(subject, ran, headline.code == "identical", speed, options)
        notes += more
    delta = dict(headline.delta)
    if executed := ran.executed if ran else None:
        before, after = executed.old.totals, executed.new.totals
        delta |= {name: after[name] - before[name] for name in before}
    if traffic and traffic.old:
        was, now = traffic.old.counters.totals, traffic.new.counters.totals
        delta |= {name: round(now[name] - was[name], 2) for name in was if name in now}
    if {each.verdict for each in estimates} == {"likely_faster"}:
        headline = _without_finding(headline, "occupancy")
    return replace(
        headline,
        findings=(*headline.findings, *(ran.findings if ran else ()), *findings),
        traffic=traffic,
        estimates=estimates,
        input=subject.input,
        delta=delta,
        notes=(*notes, *(ran.notes if ran else ())),
        outputs=ran.outputs
        if ran
        else static_signals.outputs(subject, headline.code, known, options),
        executed=executed,
        speed=speed,
        rooflines=rooflines,
    )


def _without_finding(kernel: KernelDiff, rule: str) -> KernelDiff:
    def others(findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(each for each in findings if each.rule != rule)

    edits = tuple(replace(each, findings=others(each.findings)) for each in kernel.edits)
    return replace(kernel, findings=others(kernel.findings), edits=edits)
