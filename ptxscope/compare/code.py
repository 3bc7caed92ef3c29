"""The `code` signal for one kernel: its verdict, changes, findings and numbers."""

from collections.abc import Sequence

from ptxscope.compare import change_list, edits, features, findings, metrics
from ptxscope.compare import verdict as verdicts
from ptxscope.compare.blame import Blame
from ptxscope.compare.changes import Difference
from ptxscope.compare.flames import flame
from ptxscope.compare.listings import LANGUAGES, side_by_side
from ptxscope.compare.metrics import Geometry
from ptxscope.compare.program import Translation
from ptxscope.compare.tracer import Tracer
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.results import Change, CodeVerdict, Finding, KernelDiff, KernelInfo, Metrics
from ptxscope.support.words import contrasted, plural

_NOUNS = {
    "swapped": "swap",
    "order": "reordering",
    "memory": "memory size",
    "indexing": "indexing change",
}
_COUNTED = {
    "ptx_instructions": "PTX instruction",
    "ptx_registers": "PTX register",
    "ptx_local_accesses": "PTX local access",
    "ptx_local_bytes": "PTX local byte",
    "sass_instructions": "instruction",
    "registers": "register",
    "stack_bytes": "stack byte",
}


def describe(kernel: Kernel, geometry: Geometry, show: Sequence[str] = ()) -> KernelInfo:
    own = facts(kernel, metrics.measure(kernel, geometry))
    return KernelInfo(
        name=kernel.name,
        symbol=kernel.symbol,
        arch=kernel.build.arch,
        metrics=own.metrics,
        findings=tuple(findings.of_kernel(own)),
        listings={language: side_by_side(None, kernel, language) for language in show},
    )


def unpaired(kernel: Kernel, geometry: Geometry, is_new: bool) -> KernelDiff:
    """Describes an added or removed kernel. An added one gets the findings of `inspect`."""
    numbers = metrics.measure(kernel, geometry)
    return KernelDiff(
        name=kernel.name,
        old_name=None if is_new else kernel.name,
        symbol=kernel.symbol,
        arch=kernel.build.arch,
        code="added" if is_new else "removed",
        basis="ptx" if kernel.function else "sass",
        summary=f"only on the {'new' if is_new else 'old'} side",
        old=None if is_new else numbers,
        new=numbers if is_new else None,
        findings=describe(kernel, geometry).findings if is_new else (),
    )


def compare(
    old: Kernel,
    new: Kernel,
    geometries: Sequence[Geometry],
    blame: Blame,
    show: Sequence[str] = (),
    detail: bool = False,
) -> KernelDiff:
    use_ptx = verdicts.uses_ptx(old, new)
    before, after = metrics.measure(old, geometries[0]), metrics.measure(new, geometries[1])
    delta = metrics.delta(before, after)
    same_form, same_machine_code, programs = verdicts.compare(old, new)
    differences = list(map(Difference, change_list.attribute_changes(old, new, blame, use_ptx)))
    marked: set[int] = set()
    verdict: CodeVerdict
    if programs and not same_form:
        verdict = verdicts.kind_of_change(delta, use_ptx)
        context = change_list.explain(*programs, blame)
        marked = context.marked
        differences += context.differences or [Difference(_unnamed_change(new, blame))]
    elif not same_machine_code or delta.get("dynamic_shared_bytes"):
        verdict = "codegen"
        differences += map(Difference, change_list.machine_changes(old, new))
    else:
        verdict = "codegen" if differences else "identical"
    found: tuple[Finding, ...] = ()
    if verdict != "identical" or before.occupancy != after.occupancy:
        sides = facts(old, before, use_ptx), facts(new, after, use_ptx)
        found = tuple(findings.of_change(*sides, blame))
    detail = detail and verdict != "identical"
    reading = edits.Reading()
    if differences:
        tracer = Tracer(old, new, blame)
        differences = [edits.at_definition(each, tracer) for each in differences]
        reading = edits.read(old, new, differences, found, tracer, use_ptx)
    return KernelDiff(
        name=new.name,
        old_name=old.name,
        symbol=new.symbol,
        arch=new.build.arch,
        code=verdict,
        basis="ptx" if use_ptx else "sass",
        summary=_summary(verdict, reading, delta, use_ptx),
        old=before,
        new=after,
        delta=delta,
        changes=change_list.listed(differences),
        edits=reading.edits,
        untraced=reading.untraced,
        rewrite=reading.rewrite,
        findings=found,
        notes=tuple(_notes(*programs)) if programs else (),
        listings={
            language: side_by_side(old, new, language, marked)
            for language in (LANGUAGES if detail else show)
        },
        flame=flame(old, new, blame) if detail else None,
    )


def facts(kernel: Kernel, numbers: Metrics, use_ptx: bool = True) -> findings.Facts:
    read = features.of_ptx if use_ptx and kernel.function else features.of_sass
    return findings.Facts(kernel, numbers, read(kernel))


def _unnamed_change(kernel: Kernel, blame: Blame) -> Change:
    detail = "the same instructions, connected or branched to differently; see --show"
    return Change(kind="flow", old=None, new=None, detail=detail, **blame.fields(kernel.place))


def _notes(old: Translation, new: Translation) -> list[str]:
    notes = []
    before, after = (names.parameter_types(each.kernel.symbol) for each in (old, new))
    if before != after and before and after and old.kernel.name == new.kernel.name:
        was, now = contrasted(f"({', '.join(before)})", f"({', '.join(after)})", ", ")
        notes.append(f"parameter types were {was}, now {now}")
    runtime = ("vprintf", "__assertfail", "malloc", "free")
    outside = [s for s, data in new.data.items() if data.space == "function" and s not in runtime]
    if outside:
        notes.append(
            f"not compared, being defined elsewhere: {', '.join(map(names.name, outside))}"
        )
    return notes


def _signed(change: int, noun: str) -> str:
    return ("+" if change > 0 else "-") + plural(abs(change), noun)


def _summary(
    verdict: str, reading: edits.Reading, delta: dict[str, int | float], use_ptx: bool
) -> str:
    changes = reading.effects
    if verdict == "identical":
        return "same device code"
    if verdict == "codegen":
        only_attributes = changes and all(change.kind == "attribute" for change in changes)
        same = "PTX" if use_ptx else "data flow"
        return f"same {same}, other {'launch attributes' if only_attributes else 'machine code'}"
    counts = [
        _signed(int(delta[name]), _COUNTED[name])
        for name in (verdicts.PTX_COUNTS if use_ptx else verdicts.SASS_COUNTS)
        if delta.get(name)
    ]
    what = plural(len(changes), "change")
    kinds = {change.kind for change in changes}
    if reading.rewrite:
        what = "a partial rewrite" if reading.rewrite.partial else "a rewrite"
    elif len(kinds) == 1 and not kinds & {"added", "removed", "work"}:
        (kind,) = kinds
        what = plural(len(changes), _NOUNS.get(kind, kind))
        what = what if kind in _NOUNS else f"{what} changed"
    return ", ".join([*(counts[:2] or ["same counts"]), what])
