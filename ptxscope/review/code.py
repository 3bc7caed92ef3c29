"""The `code` signal, over all the code that a kernel's launches compile to."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.compare import code, verdict
from ptxscope.compare.metrics import Geometry
from ptxscope.errors import PtxscopeError
from ptxscope.inputs.build import Build, Kernel
from ptxscope.launch.expressions import Shape
from ptxscope.options import Options
from ptxscope.results import CODE_WORST_FIRST, KernelDiff, Specialisation
from ptxscope.review import subjects
from ptxscope.review.subjects import Subject, blame_of
from ptxscope.support import collector
from ptxscope.support.words import show_shape
from ptxscope.toolchain import tools

KernelPair = tuple[Kernel, Kernel]


class Code(NamedTuple):
    headline: KernelDiff
    compared: dict[KernelPair, KernelDiff]  # each distinct pair that is compiled
    errors: Sequence[str] = ()  # of the shapes whose block could not be worked out


def compare_all(found: Sequence[Subject], options: Options) -> dict[Subject, Code]:
    listed = (each for each in found if _needs_listing(each, options))
    with disassembling((kernel for each in listed for kernel in (each.old, each.new)), options):
        return {subject: _compare(subject, options) for subject in found}


@contextlib.contextmanager
def disassembling(kernels: Iterable[Kernel | None], options: Options) -> Iterator[None]:
    """Disassembles in the background, so that each cubin takes one run of nvdisasm."""
    builds: dict[Build, None] = {}
    for kernel in filter(None, kernels):
        kernel.build.expected.update(kernel.machine.functions)
        builds[kernel.build] = None
    with tools.threads(options.workers) as pool:
        for build in builds:
            pool.submit(build.listings, ())  # a failure comes again where the listing is used
        yield


def _needs_listing(subject: Subject, options: Options) -> bool:
    old, new = subject.old, subject.new
    if not (old and new):
        return bool(new and not new.function)
    is_wanted = options.detail or not verdict.uses_ptx(old, new)
    return "sass" in options.show or (is_wanted and not verdict.same_bytes(old, new))


@collector.paused()
def _compare(subject: Subject, options: Options) -> Code:
    old, new = subject.old, subject.new
    if not (old and new):
        geometry = subjects.geometry(subject, new is not None, options)
        return Code(code.unpaired(subject.kernel, geometry, is_new=new is not None), {})
    errors = []
    geometries: dict[KernelPair, list[Geometry]] = {}
    shapes: dict[KernelPair, list[Shape]] = defaultdict(list)
    for call in subject.calls:
        try:
            sides = [subjects.with_block(side.geometry, options) for side in (call.old, call.new)]
        except PtxscopeError as error:
            errors.append(str(error))
            continue
        geometries.setdefault(pair := (call.old.kernel, call.new.kernel), sides)
        shapes[pair].append(call.shape)
    for match in subject.recorded.matches if subject.recorded else ():
        sides = [subjects.with_block(side.geometry, options) for side in match.sides]
        geometries.setdefault(pair := (match.old.kernel, match.new.kernel), sides)
        shapes[pair] += [] if match.old.plan.shape in shapes[pair] else [match.old.plan.shape]
    # Triton compiles a stride of 1 away, and with it an edit to how the stride is used.
    for (a, b), sides in list(geometries.items()):
        if verdict.same_bytes(a, b) and not verdict.same_bytes(a.general, b.general):
            geometries[a.general, b.general] = sides
            shapes[a.general, b.general] = [shapes[a, b][0] | dict.fromkeys(b.ones, 2)]
    if not geometries:
        geometries[old, new] = [subjects.geometry(subject, side, options) for side in (False, True)]
    compared = {
        (a, b): code.compare(a, b, sides, blame_of(a.build, b.build), options.show, options.detail)
        for (a, b), sides in geometries.items()
    }
    if len(compared) == 1 and not (shapes and (old.build.triton or new.build.triton)):
        return Code(next(iter(compared.values())), compared, errors)
    return Code(_headline(compared, shapes), compared, errors)


def _headline(
    compared: dict[KernelPair, KernelDiff], shapes: dict[KernelPair, list[Shape]]
) -> KernelDiff:
    """The first shape's numbers, with the worst verdict of any specialisation."""
    first = next(iter(compared.values()))
    pair, worst = min(compared.items(), key=lambda item: CODE_WORST_FIRST.index(item[1].code))
    where = "" if worst is first else f", at {show_shape(shapes[pair][0])}"
    findings = {
        found.rule: found for each in reversed(compared.values()) for found in each.findings
    }
    return replace(
        worst,
        summary=worst.summary + where,
        old=first.old,
        new=first.new,
        delta=first.delta,
        listings=worst.listings if worst.flame else first.listings,
        findings=tuple(findings.values()),
        specialisations=tuple(
            Specialisation(shapes=tuple(shapes[pair]), code=each.code, delta=each.delta)
            for pair, each in compared.items()
        ),
    )
