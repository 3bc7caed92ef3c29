"""The committed record that `check` compares with when it has no revision: a line a kernel."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import structs

from ptxscope.compare import code, findings, metrics
from ptxscope.compare import verdict as verdicts
from ptxscope.compare.blame import Blame, located
from ptxscope.compare.features import Features
from ptxscope.errors import PtxscopeError
from ptxscope.gate import baseline_format_1, fingerprints
from ptxscope.gate import counters as counted
from ptxscope.gate.config import METRICS
from ptxscope.gate.fingerprints import Fingerprints
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Sources
from ptxscope.options import Options
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.verdict import verdict as outputs_of
from ptxscope.results import CodeVerdict, KernelDiff, Metrics, Origin, Speed, Traffic
from ptxscope.review import subjects
from ptxscope.review.subjects import Subject
from ptxscope.support.files import check_storable, read_text, write_atomically

FORMAT = 2
_NEEDS_REVISION = "a baseline holds no code to run", "use --against REV, or accept it with --update"
_ONE_SIDE = outputs_of([Observation(reason="the kernel is on one side only")])


class BaselineEntry(msgspec.Struct, frozen=True, kw_only=True):
    input: str
    kernel: str
    arch: str
    compiler: Annotated[str, msgspec.Meta(pattern=r"\S")]
    code: str  # this and the next are Fingerprints
    machine: str
    counts: dict[str, int | float]  # those that are 0 are left out
    unknown: list[str] = []
    features: dict[str, Annotated[int, msgspec.Meta(ge=0, le=1 << 24)]] = {}
    traffic: Traffic | None = None

    @property
    def metrics(self) -> Metrics:
        known = {name: self.counts.get(name, 0) for name in METRICS if name not in self.unknown}
        return msgspec.convert(known, Metrics, strict=False)


class _File(msgspec.Struct):
    format: int
    kernels: list[BaselineEntry] = []


Fingerprinter = Callable[[Sequence[Kernel]], Fingerprints]


class Baseline(NamedTuple):
    entries: list[BaselineEntry]
    fingerprints_of: Fingerprinter = fingerprints.of


_PAIRING_KEYS: tuple[Callable[[BaselineEntry], object], ...] = (
    lambda entry: (entry.input, entry.kernel),
    lambda entry: entry.code,
    lambda entry: entry.kernel.partition("(")[0],
)


def entry_of(
    subject: Subject, options: Options, fingerprints_of: Fingerprinter = fingerprints.of
) -> BaselineEntry:
    kernel = subject.kernel
    facts = code.facts(kernel, metrics.measure(kernel, subjects.geometry(subject, True, options)))
    values = {name: getattr(facts.metrics, name) for name in METRICS}
    return BaselineEntry(
        input=subject.input or "",
        kernel=names.signature(kernel.symbol).removeprefix("void "),
        arch=kernel.build.arch,
        compiler=kernel.build.compiler,
        **fingerprints_of(subject.specialisations)._asdict(),
        counts={name: round(value, 4) for name, value in values.items() if value},
        unknown=[n for n, value in values.items() if value is None and n != "dynamic_shared_bytes"],
        features={name: len(sites) for name, sites in sorted(facts.features.items()) if sites},
    )


def _is_counted(subject: Subject, options: Options) -> bool:
    return bool(options.speed.estimate and subject.origin)


def write(path: Path, found: Sequence[Subject], options: Options) -> None:
    entries = [
        structs.replace(
            entry_of(each, options),
            traffic=counted.to_store(each, options) if _is_counted(each, options) else None,
        )
        for each in found
    ]
    ordered = sorted(entries, key=lambda each: (each.input, each.kernel, each.arch))
    for each in ordered:
        check_storable(each.input)
    rows = (
        {k: v for k, v in msgspec.to_builtins(each).items() if v not in ([], {}, None)}
        for each in ordered
    )
    lines = ",\n".join(f"  {json.dumps(row, ensure_ascii=False)}" for row in rows)
    write_atomically(path, f'{{"format": {FORMAT}, "kernels": [\n{lines}\n]}}\n'.encode())


def read(path: Path) -> Baseline:
    if not path.exists():
        raise PtxscopeError(f"{path}: no baseline; write one with --update, or use --against REV")
    try:
        document = msgspec.json.decode(read_text(path))
        version = document.get("format", FORMAT) if isinstance(document, dict) else FORMAT
        if version not in (1, FORMAT):
            raise PtxscopeError(f"{path}: is in a format from a newer ptxscope; upgrade")
        fingerprints_of = baseline_format_1.upgrade(document) if version == 1 else fingerprints.of
        entries = msgspec.convert(document, _File).kernels
        for each in entries:
            _ = each.metrics  # raises for a count of the wrong type
    except (msgspec.MsgspecError, RecursionError) as error:
        raise PtxscopeError(f"{path}: {error}; write it again with --update") from None
    return Baseline(entries, fingerprints_of)


def compare(
    baseline: Baseline, found: list[Subject], options: Options, path: Path
) -> list[tuple[Subject | None, KernelDiff]]:
    stored = baseline.entries
    now = [entry_of(subject, options, baseline.fingerprints_of) for subject in found]
    _check_comparable(stored, now, path)
    archs = {entry.arch for entry in now}
    left = [each for each in stored if each.arch in archs]
    partners: dict[int, BaselineEntry] = {}
    for key in _PAIRING_KEYS:
        for index, entry in enumerate(now):
            alike = (each for each in left if each.arch == entry.arch and key(each) == key(entry))
            if index not in partners and (partner := next(alike, None)):
                partners[index] = partner
                left.remove(partner)
    results: list[tuple[Subject | None, KernelDiff]] = []
    for index, subject in enumerate(found):
        old = partners.get(index)
        result = _against(old, now[index], subject, options)
        if result.code != "identical" and _is_counted(subject, options):
            result = counted.with_counts(result, old.traffic if old else None, subject, options)
        results.append((subject, result))
    return results + [(None, _removed(each)) for each in left if not options.kernel]


def _check_comparable(stored: list[BaselineEntry], now: list[BaselineEntry], path: Path) -> None:
    """Raises for another compiler release or architecture. A new kind of compiler is fine."""
    compilers, archs = {each.compiler for each in stored}, {each.arch for each in stored}
    kinds = {compiler.split()[0] for compiler in compilers}
    for each in now:
        if each.compiler not in compilers and each.compiler.split()[0] in kinds:
            before, after = compilers, each.compiler
        elif each.arch not in archs:
            before, after = archs, each.arch
        else:
            continue
        raise PtxscopeError(
            f"{path}: was written for {', '.join(sorted(before))}, not {after}; "
            "use the same, or write it again with --update"
        )


def _against(
    old: BaselineEntry | None, new: BaselineEntry, subject: Subject, options: Options
) -> KernelDiff:
    added = code.unpaired(subject.kernel, subjects.geometry(subject, True, options), is_new=True)
    if old is None or added.new is None:
        return structs.replace(added, input=subject.input, outputs=_ONE_SIDE)
    delta = metrics.delta(old.metrics, new.metrics)
    verdict: CodeVerdict = "identical" if old.machine == new.machine else "codegen"
    if old.code != new.code:
        verdict = verdicts.kind_of_change(delta, added.basis == "ptx")
    features: Features = defaultdict(list, {name: [()] * n for name, n in old.features.items()})
    before = findings.Facts(None, old.metrics, features)
    # The stored occupancy is rounded, so today's must be too.
    after = code.facts(subject.kernel, structs.replace(added.new, occupancy=new.metrics.occupancy))
    blame = Blame(Sources(), subject.kernel.build.sources)
    summary = "as in the baseline"
    launch: Origin | None = None
    seen = Observation(reason=summary)  # the same code cannot give other outputs or speed
    if verdict != "identical":
        summary = "not as in the baseline; --against REV names the change"
        launch, seen = subject.origin, missing("not-run", *_NEEDS_REVISION)
    return structs.replace(
        added,
        input=subject.input,
        old_name=added.name,
        code=verdict,
        summary=summary,
        old=old.metrics,
        delta=delta,
        findings=tuple(findings.of_change(before, after, blame)),
        outputs=outputs_of([seen], launch, located(blame.new, subject.kernel.place)),
        speed=(Speed(verdict="not_measured", reason="; ".join(_NEEDS_REVISION)),),
    )


def _removed(entry: BaselineEntry) -> KernelDiff:
    name = entry.kernel.partition("(")[0]
    return KernelDiff(
        name=name,
        old_name=name,
        symbol=entry.kernel,
        input=entry.input,
        arch=entry.arch,
        code="removed",
        basis="sass" if "ptx_instructions" in entry.unknown else "ptx",
        summary="only in the baseline",
        old=entry.metrics,
        new=None,
        outputs=_ONE_SIDE,
    )
