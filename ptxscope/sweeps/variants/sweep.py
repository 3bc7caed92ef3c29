"""`sweep SOURCE --variants FILE`: doing only the variants that are missing or out of date."""

import contextlib
import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.hardware import descriptions
from ptxscope.hardware.architectures import normalise
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.inputs import database
from ptxscope.inputs.cuda import SOURCE_SUFFIXES
from ptxscope.launch import spec
from ptxscope.launch.expressions import holds
from ptxscope.options import CompileOptions, Options
from ptxscope.results import VariantSweep
from ptxscope.support.files import check_storable, read_bytes, write_atomically
from ptxscope.sweeps import dependencies, runners, tasks
from ptxscope.sweeps.variants import reader
from ptxscope.sweeps.variants.builds import Tunable
from ptxscope.sweeps.variants.listing import Variant, VariantList, shuffled
from ptxscope.sweeps.variants.records import FOLDER
from ptxscope.sweeps.variants.variant_task import VariantTask
from ptxscope.sweeps.variants.vocabulary import PROBLEM_NAMES, Vocabulary
from ptxscope.toolchain.cache import digest


def sweep_variants(
    source: str | os.PathLike[str],
    variants: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    sample: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> VariantSweep:
    """Compiles and estimates a kernel's variants, and stores them."""
    given, folder = Options.of(options), Path(out)
    if sample is not None and sample < 1:
        raise PtxscopeError(f"--sample is {sample}; give a positive number")
    launch_path = _launch_path(Path(source), given)
    compiling = tasks.for_tasks(given).compiling
    flags = _flags(Path(source).absolute(), compiling)
    files = dependencies.files([Path(source), launch_path], compiling.include, flags)
    vocabulary = Vocabulary.of(files, Path(os.path.abspath(launch_path)))
    listing = reader.read(Path(variants), vocabulary)
    device = _device(listing, Path(variants), given)
    tunable = _tunable(Path(source), launch_path, listing, given)
    chosen = tasks.for_tasks(given).replace(arch=[_arch(device, given)], device=None, jobs=1)
    timed = [each for each in listing.variants if not each.has_failed]
    if not timed:
        raise PtxscopeError(f"{variants}: every variant failed when it was tuned; check its times")
    allowed = _allowed(timed, tunable)
    inputs = _inputs(files, flags, tunable, device, chosen)
    sampled = [
        VariantTask(tunable, variant, listing.gpu, device, chosen, files, inputs)
        for variant in shuffled(allowed, given.running.seed)[:sample]
    ]
    write_atomically(folder / FOLDER / ".keep", b"")  # fail now if nothing can be stored
    runner = runners.runner_for(scheduler, chosen.replace(jobs=given.jobs))
    with contextlib.closing(runner):
        done = runners.resume(sampled, runner, folder, given)
    return VariantSweep(
        out=str(out),
        device=device.name,
        arch=chosen.arch[0],
        listed=len(listing.variants),
        failed_when_tuned=len(listing.variants) - len(timed),
        excluded=len(timed) - len(allowed),
        notes=(*listing.notes, *_mismatches(allowed, tunable, vocabulary), *device.warnings()),
        **done._asdict(),
    )


def _device(listing: VariantList, path: Path, options: Options) -> DeviceDescription:
    if options.device:
        return descriptions.find(options.device)
    if listing.gpu and (known := descriptions.bundled_for([listing.gpu])):
        return known[0]
    problem = f"its GPU, {listing.gpu}, is not bundled" if listing.gpu else "names no GPU"
    raise PtxscopeError(f"{path}: {problem}; give --device (see `ptxscope devices`)")


def _arch(device: DeviceDescription, options: Options) -> str:
    if len(options.arch) > 1:
        raise PtxscopeError("--arch: variants are for one device; give one, or leave it out")
    if not (arch := next(iter(options.arch), device.arch)):
        raise PtxscopeError(f"{device.path}: compute_capability is missing; add it, or give --arch")
    return normalise(arch)


def _launch_path(source: Path, options: Options) -> Path:
    """Checks that the source can be tuned, and finds its launch file."""
    read_bytes(source)  # raises if it cannot be read
    check_storable(source.absolute())
    if source.suffix.lower() not in (*SOURCE_SUFFIXES, ".py"):
        raise PtxscopeError(f"{source}: takes no parameters; give CUDA source or a Triton file")
    if len(options.kernel) > 1:
        raise PtxscopeError("--kernel: variants are of one kernel; give one")
    if not (path := spec.find(source, options.launch)):
        command = spec.init_command(source)
        raise PtxscopeError(f"{source}: variants need a launch file; draft one with `{command}`")
    return path


def _tunable(source: Path, path: Path, listing: VariantList, options: Options) -> Tunable:
    launches = [pair.old for pair in spec.load_template(path)]
    asked = next(iter(options.kernel), None)
    if len({launch.kernel for launch in launches}) > 1:
        wanted = asked or listing.kernel or ""
        if not (meant := [each for each in launches if fnmatch.fnmatch(f"{each.kernel}", wanted)]):
            names = ", ".join(dict.fromkeys(f"{launch.kernel}" for launch in launches))
            raise PtxscopeError(f"{path}: has several kernels; name one of {names} with --kernel")
        launches = meant
    kernel = asked or launches[0].kernel or listing.kernel
    return Tunable(
        source.absolute(),
        kernel,
        launches[0],
        path.absolute(),
        listing.is_kernel_tuners,
        listing.booleans,
        listing.problem_size,
    )


def _allowed(variants: list[Variant], tunable: Tunable) -> list[Variant]:
    launch, place = tunable.launch, f"{tunable.launch_path}: require"
    allowed = [each for each in variants if spec.allows(launch, tunable.shape(each.parameters))]
    if allowed:
        return allowed
    # A condition that cannot be worked out for any variant is a mistake, and says which.
    with spec.naming(place):
        for condition in spec.conditions(launch):
            holds(condition, tunable.shape(variants[0].parameters))
    raise PtxscopeError(f"{place}: no variant meets it; loosen it")


def _flags(source: Path, given: CompileOptions) -> tuple[str, ...]:
    command = database.lookup(source, given.compile_commands)
    return (*(command.flags if command else ()), *given.flags)


def _inputs(
    files: dict[str, bytes],
    flags: tuple[str, ...],
    tunable: Tunable,
    device: DeviceDescription,
    options: Options,
) -> str:
    """A digest of all that the variants share, and that shapes their results."""
    names = (os.path.relpath(name, tunable.source.parent) for name in files)
    running = options.running
    return digest(
        *names,
        *files.values(),
        (tunable.is_kernel_tuners, sorted(tunable.booleans), tunable.problem_size),
        device.numbers | device.time_model,
        (options.arch, options.static, options.compiling.define, flags),
        (running.max_steps, running.max_memory),
    )


def _mismatches(variants: list[Variant], tunable: Tunable, vocabulary: Vocabulary) -> Iterator[str]:
    """Signs that the file of variants was written for another source or another problem."""
    names = dict.fromkeys(name for each in variants for name in each.parameters)
    for name in (each for each in names if each not in vocabulary.names):
        if len({each.parameters.get(name) for each in variants}) > 1:
            yield f"`{name}` varies, but neither the source nor its launch file names it."
    if tunable.booleans and "True" not in vocabulary.names:
        yield (
            f"Kernel Tuner defines {', '.join(sorted(tunable.booleans))} as True or False. "
            "The source defines neither, so `#if` takes both for 0."
        )
    sizes = zip(PROBLEM_NAMES, map(str, tunable.problem_size), strict=False)
    if any(size != "1" and vocabulary.in_launch.isdisjoint((name, size)) for name, size in sizes):
        yield (
            f"The times are for problem_size {list(tunable.problem_size)}, which "
            f"{tunable.launch_path.name} does not name; add a `time` shape of that size."
        )
