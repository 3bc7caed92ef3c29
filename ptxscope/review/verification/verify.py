"""`ptxscope.verify`: from two files to one result."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ptxscope.compare.blame import located
from ptxscope.errors import PtxscopeError
from ptxscope.host import command_runs
from ptxscope.host.session import Session
from ptxscope.options import Options
from ptxscope.outputs.observations import EXACT, Observation, missing
from ptxscope.outputs.verdict import verdict
from ptxscope.results import Ending, TriedInput, Verification, VerifiedKernel
from ptxscope.review.verification import workers
from ptxscope.review.verification.attempts import Attempt, Input, Pair, fault
from ptxscope.review.verification.launches import LaunchTime, Watcher
from ptxscope.review.verification.search import search
from ptxscope.review.verification.sizes import ModuleSizes, sizes_of
from ptxscope.support.files import read_bytes
from ptxscope.support.words import plural

_SPARE_STEPS = 4  # times --max-steps, since a launch's steps are foretold from one block


def verify(
    reference: str | os.PathLike[str],
    candidate: str | os.PathLike[str],
    *,
    define: Mapping[str, Any] | Sequence[str] | str = (),
    rtol: float | None = None,
    keep_sizes: bool = False,
    forward_only: bool = False,
    **options: Any,
) -> Verification:
    """Checks a module's kernels against a plain module. See docs/guides/generated-kernels.md."""
    if isinstance(define, Mapping):
        define = [f"{name}={value!r}" for name, value in define.items()]
    if rtol is not None and not 0 < rtol < math.inf:
        raise PtxscopeError(f"--rtol is {rtol}; give a positive number")
    chosen = Options.of(options | {"run_timeout": options.get("timeout")})
    chosen = chosen.replace(run_steps=_SPARE_STEPS * chosen.running.max_steps)
    paths = Path(reference), Path(candidate)
    sizes = sizes_of(paths[0], [define] if isinstance(define, str) else define)
    read_bytes(paths[1])
    watcher = Watcher()
    with command_runs.session_for(chosen, watcher) as session:
        work = _Work(session, watcher, sizes, rtol, keep_sizes, forward_only)
        if ended := workers.drive(session, *paths, work.run):
            work.end(*ended, is_candidate=ended[0] is paths[1])
        return work.result(*paths)


@dataclasses.dataclass
class _Work:
    session: Session
    watcher: Watcher
    sizes: ModuleSizes
    rtol: float | None
    keep_sizes: bool
    forward_only: bool
    pair: Pair | None = None
    attempts: list[Attempt] = dataclasses.field(default_factory=list)
    others: list[Observation] = dataclasses.field(default_factory=list)  # of no one input

    def run(self, reference: workers.Worker, candidate: workers.Worker) -> None:
        self.pair = Pair(
            self.session,
            self.watcher,
            reference,
            candidate,
            self.sizes,
            self.rtol,
            self.forward_only,
        )
        self.others += self.pair.build()
        if self.others:
            return
        running = self.session.options.running
        first = self.pair.attempt(Input(self.sizes.given, running.seed, is_searched=False))
        more = itertools.islice(search(self.pair, first, not self.keep_sizes), running.search)
        for attempt in itertools.chain([first], more):
            if attempt.seen:
                self.attempts.append(attempt._replace(tensors={}, input=_light(attempt.input)))
            if attempt.fails:
                return
        answers = {each.needs_kernels for each in self.attempts}
        if False in answers and True not in answers:
            message = "no kernel of its own produces its result: it has that with them left out"
            self.others.append(fault("no-kernel", message))

    def end(self, path: Path, ending: Ending, is_candidate: bool) -> None:
        """Records that a process ended before its work did."""
        # ptxscope stops a CUDA program at a launch that it cannot finish.
        seen = list(self.pair.problems()) if self.pair else []
        if ending.how == "timed_out":
            seen.append(missing("out-of-steps", f"{path} {ending}", "raise --timeout, or use -D"))
        elif not is_candidate or ending.signal == "SIGKILL":
            remedy = "if memory ran out, give smaller sizes with -D"
            seen.append(missing("command-fails", f"the process of {path} ended early", remedy))
        elif not any(each.gap for each in seen):
            seen.append(fault("command", f"its process {ending}"))
        if given := self.pair and self.pair.under_way:
            labelled = [dataclasses.replace(each, label=given.label) for each in seen]
            self.attempts.append(Attempt(given, labelled))
        else:
            self.others += seen

    def result(self, reference: Path, candidate: Path) -> Verification:
        seen = [*(each for attempt in self.attempts for each in attempt.seen), *self.others]
        outputs = verdict(seen)
        if outputs.outcome == "passed":
            outputs = replace(outputs, reason=_agreement(self.attempts))
        call = self.attempts[0].call if self.attempts else None
        kernels = tuple(_kernels(call.forecasts if call else ()))
        times = [each.estimated_us for each in kernels if each.estimated_us is not None]
        return Verification(
            outcome=outputs.outcome,
            reference=str(reference),
            candidate=str(candidate),
            device=self.session.device.name,
            arch=self.session.arch,
            outputs=outputs,
            inputs=tuple(map(_tried, self.attempts)),
            kernels=kernels,
            estimated_us=sum(times) if times and len(times) == len(kernels) else None,
            pytorch_operations=self.pair.operations if self.pair else None,
            has_backward=self.pair.has_backward if self.pair else None,
            gradients=tuple(self.pair.compared_gradients) if self.pair else (),
            notes=self.session.result((), Ending(how="exited", status=0)).notes,
        )


def _agreement(attempts: Sequence[Attempt]) -> str:
    agreeing = [each for each in attempts if each.agrees]
    shapes = {tuple(each.input.sizes.items()) for each in agreeing}
    return (
        f"it agrees on {plural(len(agreeing), 'input')} of {plural(len(shapes), 'shape')}; "
        f"on the given one, {_nearness(attempts[0])}"
    )


def _nearness(attempt: Attempt) -> str:
    return max(attempt.seen, key=lambda each: each.error).reason or EXACT


def _light(given: Input) -> Input:
    return dataclasses.replace(given, contents={})


def _tried(attempt: Attempt) -> TriedInput:
    own, given = verdict(attempt.seen), attempt.input
    return TriedInput(
        outcome=own.outcome if own.tried else "unknown",
        shape=dict(given.sizes),
        seed=given.seed,
        probe=given.words or None,
        is_searched=given.is_searched,
        is_sampled=bool(attempt.call and attempt.call.sampled),
        reason=_nearness(attempt) if attempt.agrees and not own.gaps else own.reason,
    )


def _kernels(launches: Sequence[LaunchTime]) -> Iterator[VerifiedKernel]:
    by_name: dict[object, list[LaunchTime]] = {}
    for each in launches:
        by_name.setdefault((each.kernel.name, each.kernel.place), []).append(each)
    for found in by_name.values():
        kernel, forecasts = found[0].kernel, [each.forecast for each in found if each.forecast]
        is_whole = len(forecasts) == len(found)
        yield VerifiedKernel(
            name=kernel.name,
            launches=len(found),
            estimated_us=sum(each.time_us for each in forecasts) if is_whole else None,
            limit=max(forecasts, key=lambda each: each.time_us).limit if is_whole else None,
            reason=next((each.reason for each in found if each.reason), None),
            **located(kernel.build.sources, kernel.place),
        )
