"""Checks and times cases on each GPU that can run them."""

import dataclasses
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.gpu import discovery, requirements, runner
from ptxscope.gpu.client import Worker, exclusive
from ptxscope.gpu.discovery import Survey
from ptxscope.gpu.messages import Gpu, Loadable, TimePair
from ptxscope.hardware.architectures import closest, runs_on
from ptxscope.options import Options
from ptxscope.outputs import values
from ptxscope.outputs.cases import Case, RunPair
from ptxscope.outputs.engines import emulator, reference
from ptxscope.outputs.execution import execute, noisy_runs
from ptxscope.outputs.jobs import Job
from ptxscope.outputs.observations import Observation, missing
from ptxscope.results import Speed
from ptxscope.support.words import show_shape

_UNCHANGED = Speed(verdict="unchanged", reason="the same code under the same launch is not timed")


@dataclass(frozen=True, eq=False)
class Request:
    job: Job
    checks: Mapping[Case, Observation]  # each with what the emulator saw of it
    timings: Sequence[Case]
    hazard: str | None = None  # why nothing of it may be launched
    alike: Collection[Case] = ()  # the timings whose sides have one code and one launch


class Measured(NamedTuple):
    observations: list[Observation]
    speeds: list[tuple[Case, Speed]]


def obstacle(job: Job, survey: Survey, gpus: Sequence[Gpu]) -> str | None:
    """Why none of these GPUs can run the job."""
    if survey.problem or not survey.driver:
        return survey.problem
    arch, cubins = job.old.build.arch, (job.old.build.cubin, job.new.build.cubin)
    if not any(runs_on(arch, gpu.arch) for gpu in gpus):
        present = ",".join(dict.fromkeys(gpu.arch for gpu in gpus))
        return f"no GPU here runs {arch} code; use --arch {present}, with a compiler that knows it"
    if not all(cubin.is_linked for cubin in cubins):
        return "code built with -rdc cannot be loaded before it is linked; give the linked binary"
    newest = max(job.old.build, job.new.build, key=lambda build: build.cubin.cuda_major)
    is_nvcc = newest.compiler.startswith("nvcc")
    return discovery.too_old(survey.driver, newest.cubin.cuda_major, is_nvcc)


def observe(requests: Sequence[Request], survey: Survey, options: Options) -> list[Measured]:
    """Runs each request on every GPU that it goes to. The GPUs work side by side."""
    queues = _assign([each for each in requests if each.checks or each.timings], survey)
    session = _Session(queues, survey, options)
    workers = {gpu: Worker(gpu.ordinal, options.running.timeout) for gpu in queues}
    with ThreadPoolExecutor(max(len(workers), 1)) as pool:
        try:
            by_gpu = list(pool.map(session.serve, workers, workers.values()))
        finally:
            for worker in workers.values():
                worker.cancel()
    found = [[done[each] for done in by_gpu if each in done] for each in requests]
    return [
        Measured([o for e in own for o in e.observations], [s for e in own for s in e.speeds])
        for own in found
    ]


def _assign(requests: Sequence[Request], survey: Survey) -> dict[Gpu, list[Request]]:
    """A job goes to the GPUs that have no closer build of its kernel, or else to all that can."""
    builds = defaultdict(set)
    for each in requests:
        builds[each.job.new.symbol].add(each.job.new.build.arch)
    queues = defaultdict(list)
    for each in requests:
        able = [gpu for gpu in survey.gpus if not obstacle(each.job, survey, [gpu])]
        archs, own = builds[each.job.new.symbol], each.job.new.build.arch
        for gpu in [g for g in able if closest(archs, g.arch) == own] or able:
            queues[gpu].append(each)
    return {gpu: queues[gpu] for gpu in survey.gpus if gpu in queues}


class _Session:
    def __init__(self, queues: dict[Gpu, list[Request]], survey: Survey, options: Options) -> None:
        self.queues, self.survey, self.options = queues, survey, options
        everything = [each for queue in queues.values() for each in queue]
        timings = sum(len(each.timings) - len(each.alike) for each in everything)
        self.comparisons = max(timings, 1) if options.speed.joint else 1
        self.done, self.total = 0, timings + len(everything)
        self.lock = threading.Lock()

    def serve(self, gpu: Gpu, worker: Worker) -> dict[Request, Measured]:
        results = {}
        with exclusive(gpu):
            for each in self.queues[gpu]:
                if each.hazard:
                    untimed = Speed(verdict="not_measured", reason=each.hazard)
                    results[each] = Measured([], [(case, untimed) for case in each.timings[:1]])
                    continue
                seen = [o for pair in each.checks.items() for o in self._check(*pair, gpu, worker)]
                self._report(f"{gpu.name}: {each.job.new.name}", finished=True)
                speeds = [
                    (c, _UNCHANGED if c in each.alike else self._time(each.job, c, gpu, worker))
                    for c in each.timings
                ]
                results[each] = Measured(seen, speeds)
            worker.stop()
        return results

    def _report(self, text: str, finished: bool = False) -> None:
        with self.lock:
            self.done += finished
            if self.options.progress:
                self.options.progress(self.done, self.total, text)

    def _check(
        self, case: Case, on_cpu: Observation, gpu: Gpu, worker: Worker
    ) -> Iterator[Observation]:
        running, loadables = self.options.running, _loadables(case)
        if any(each.obstacle for each in loadables):
            return
        seed, budget = running.seed, emulator.budget(running)
        old, new = (runner.run(worker, each, seed) for each in loadables)
        if on_cpu.values:
            old.noisy, new.noisy = (noisy_runs(*side, seed, budget) for side in case.sides)
            for run, side in zip((old, new), case.sides, strict=True):
                ideal = execute(*side, seed, budget).run
                run.variation, run.depends_on_order = ideal.variation, ideal.depends_on_order
        pair = on_cpu.pair or RunPair(case.plans, (old, new), seed, on_cpu.label, case=case)
        pair = dataclasses.replace(pair, runs=(old, new), device=gpu.name)
        seen = reference.ruled(values.observe(pair), running.max_memory)
        if on_cpu.shows_failure:
            verb = "confirms" if seen.shows_failure else "does not show"
            notes = (f"{gpu.name} {verb} this failure",) if seen.values or seen.fault else ()
            seen = dataclasses.replace(seen, notes=notes)
        yield seen.without_runs() if seen.agrees else seen
        if on_cpu.values and seen.values and not on_cpu.fault:
            yield from _against_emulator(pair)

    def _time(self, job: Job, case: Case, gpu: Gpu, worker: Worker) -> Speed:
        options, plan = self.options, case.old.plan
        label = f"{gpu.name}: {job.new.name} at {show_shape(plan.shape)}"
        request = TimePair(
            *_loadables(case),
            seed=options.running.seed,
            cold=options.speed.l2 == "cold",
            margin=options.speed.margin,
            max_time=options.speed.max_time,
            comparisons=self.comparisons,
        )
        speed = runner.time_pair(worker, request, lambda text: self._report(f"{label}, {text}"))
        self._report(label, finished=True)
        return replace(
            speed,
            gpu=gpu.name,
            pci_bus_id=gpu.pci_bus_id,
            driver="CUDA {}.{}".format(*self.survey.driver or ()),
            toolchain=job.new.build.compiler,
            shape=plan.shape,
            dtype=next((buffer.dtype for buffer in plan.buffers), None),
            seed=options.running.seed,
            l2=options.speed.l2,
            margin_pct=options.speed.margin,
        )


def _against_emulator(pair: RunPair) -> Iterator[Observation]:
    """Compares each side's GPU run with its CPU run.

    The CPU runs PTX and the GPU machine code, so this is where a fault of ptxas shows.
    """
    apart = {}
    for side, plan, run in zip(("old", "new"), pair.plans, pair.runs, strict=True):
        ideal = None if run.depends_on_order or run.variation.beyond_rounding else run.noisy(0)
        if ideal and not ideal.read_clock:
            runs = dataclasses.replace(ideal, noisy=run.noisy), run
            own = dataclasses.replace(pair, plans=(plan, plan), runs=runs)
            if found := values.observe(own).witness:
                apart[side] = f"{found.element} is {found.new} there, and {found.old} on the CPU"
    if len(apart) == 1:
        ((side, words),) = apart.items()
        message = f"{pair.device} and the CPU disagree on the {side} side alone: {words}"
        remedy = "suspect ptxas or undefined behaviour; try another toolkit, or `-Xptxas -O1`"
        yield missing("engines-disagree", message, remedy)
    elif apart:
        note = f"{pair.device} and the CPU disagree on both sides, as {apart['new']}"
        yield Observation(notes=(note,))


def _loadables(case: Case) -> tuple[Loadable, Loadable]:
    return requirements.loadable(*case.old), requirements.loadable(*case.new)
