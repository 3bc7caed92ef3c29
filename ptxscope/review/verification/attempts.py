"""Runs the reference and the candidate on one input, and says what was seen."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ptxscope.compare.blame import located
from ptxscope.emulator.device import Array
from ptxscope.errors import PtxscopeError
from ptxscope.host.session import Session, budget
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, SideFault, missing
from ptxscope.results import Ending, FaultKind, ProgramFault
from ptxscope.review.verification import gradients
from ptxscope.review.verification.accuracy import Comparison, typical_size
from ptxscope.review.verification.launches import Call, Sampled, Watcher
from ptxscope.review.verification.sizes import ModuleSizes, Sizes
from ptxscope.review.verification.workers import Raised, Reply, Worker
from ptxscope.support.files import read_text
from ptxscope.support.words import first_few, plural, show_shape

_NOISY_RUNS = 4
_MOST_TRACED = 1000  # launches of a backward, which may be waiting for a kernel's result
_STEPS_FOR_AN_ELEMENT = 64  # what the reference and the comparison are taken to cost
_SMALLER = "give smaller sizes with -D"
_CONVENTION = (
    "the reference comes first, with Model, get_inputs and get_init_inputs, "
    "and then the candidate, with ModelNew"
)


@dataclass(frozen=True)
class Input:
    sizes: Sizes
    seed: int
    is_searched: bool = True
    words: str = ""
    contents: Mapping[str, Array] = field(default_factory=dict)  # in place of those drawn
    upstream: str = "random"  # the gradient of its results; or "sum"

    @functools.cached_property
    def label(self) -> Label:
        return Label(dict(self.sizes), str(self), is_searched=self.is_searched, words=self.words)

    def __str__(self) -> str:
        return ", ".join(filter(None, [show_shape(self.sizes), f"seed={self.seed}", self.words]))


class Attempt(NamedTuple):
    input: Input
    seen: list[Observation]  # none if the reference does not take this input
    call: Call | None = None
    cost: int = 0  # in steps
    tensors: Mapping[str, Array] = {}  # as drawn
    ranges: Mapping[str, tuple[int, int]] = {}  # of those that `randint` drew
    refusal: Raised | None = None  # by the candidate
    needs_kernels: bool | None = None  # for its result; None if this input cannot tell

    @property
    def agrees(self) -> bool:
        is_whole = not (self.call and (self.call.sampled or self.call.sampled_trial))
        compared = [each for each in self.seen if not gradients.is_unchecked(each)]
        return is_whole and bool(compared) and all(each.agrees for each in compared)

    @property
    def fails(self) -> bool:
        return any(each.shows_failure for each in self.seen)


def fault(kind: FaultKind, message: str, **place: Any) -> Observation:
    return Observation(fault=SideFault("new", kind, message, place))


def place_in(path: Path, line: int | None) -> dict[str, Any]:
    if not line:
        return {}
    source = "".join(read_text(path).split("\n")[line - 1 : line]).strip()
    return {"file": path.name, "path": str(path), "line": line, "source": source}


def _unusable(path: Path, error: Raised) -> PtxscopeError:
    if error.kind == "missing":
        return PtxscopeError(f"{path}: defines no `{error.text}`; {_CONVENTION}")
    place = f"{path}:{error.line}" if error.line else path
    remedy = "install what it needs" if error.kind == "environment" else "mend it, or the -D values"
    return PtxscopeError(f"{place}: {error}; {remedy}")


@dataclass
class Pair:
    """The two modules, each in its process."""

    session: Session
    watcher: Watcher
    reference: Worker
    candidate: Worker
    sizes: ModuleSizes
    rtol: float | None
    forward_only: bool
    operations: tuple[str, ...] | None = None  # PyTorch's, in the candidate
    has_backward: bool | None = None  # of its own; known once an input has agreed
    compared_gradients: dict[str, None] = field(default_factory=dict)  # that were compared
    _unpaired: tuple[str, ...] = ()  # the reference's parameters that the candidate lacks
    under_way: Input | None = None
    _drawn: tuple[object, Reply] | None = None  # the latest, by its sizes and seed
    _parameters: int = 0
    _is_stateful: bool = False  # then each call gets a new module
    _needs_kernels: bool = False
    _typical: dict[str, float] = field(default_factory=dict)  # of each result, on the first input
    _counted: Counter[object] = field(default_factory=Counter)  # the session's problems so far

    def build(self) -> list[Observation]:
        """What keeps the candidate from being built. Both take one seed, and so equal weights."""
        seed, constants = self.session.options.running.seed, self.sizes.constants(self.sizes.given)
        built = self.reference.ask("build", constants=constants, seed=seed)
        if built.error:
            raise _unusable(self.reference.path, built.error)
        self._parameters = built.header.parameters
        defined = {name: constants[name] for name in self.sizes.defined}
        error = self.candidate.ask(
            "build", *built.tensors.values(), constants=defined, seed=seed
        ).error
        if error and error.kind == "missing":
            raise _unusable(self.candidate.path, error)
        return list(self.problems()) or ([self._raised(error)] if error else [])

    def attempt(self, given: Input) -> Attempt:
        self.under_way = given
        found = self._attempt(given)
        # The search made an input that is too large, or has no one answer: that is one fewer tried.
        kept = (
            each
            for each in found.seen
            if not (given.is_searched and each.gap and each.gap.kind in ("sampled", "no-result"))
        )
        seen = [dataclasses.replace(each, label=given.label, device=CPU) for each in kept]
        return found._replace(seen=seen)

    def move_weights(self, seed: int) -> tuple[list[str], list[str]]:
        """Gives both sides other values for each weight that starts as a constant, for good.

        It gives their names, and those of them that the candidate has no weight for by name.
        """
        moved = self.reference.ask("move_weights", seed=seed)
        if moved.error or not moved.header.weights:
            return [], []
        unnamed = self.candidate.ask("move_weights", *moved.tensors.values())
        names = list(moved.header.weights)
        return names, names if unnamed.error else list(unnamed.header.weights)

    def special_values(self, given: Input) -> dict[str, list[int]]:
        """The values that the reference sets apart in each input, such as an `ignore_index`."""
        drawn = self._draw(given, budget(self.session.options).megabytes << 20)
        self.reference.ask("take", drawn.tensors["pickle"], replaced=[])
        return self.reference.ask("special_values").header.specials

    def _attempt(self, given: Input) -> Attempt:
        most_bytes = budget(self.session.options).megabytes << 20
        drawn = self._draw(given, most_bytes)
        if not (drawn.error or drawn.tensors):
            message = f"its inputs would take more than {most_bytes >> 20:,} MB to check"
            lack = missing("not-run", message, f"{_SMALLER}, or raise --max-memory")
            return Attempt(given, [] if given.is_searched else [lack])
        parts = [drawn.tensors.pop("pickle", None), *given.contents.values()]
        plain = (
            drawn if drawn.error else self.reference.ask("take", *parts, replaced=[*given.contents])
        )
        plain = plain if plain.error else self._expected(given.seed)
        if plain.error and not given.is_searched:
            raise _unusable(self.reference.path, plain.error)
        if plain.error:
            return Attempt(given, [])
        if not given.is_searched:
            self._is_stateful = not _are_equal(plain.tensors, self._expected(given.seed).tensors)
            self._typical = {name: typical_size(each) for name, each in plain.tensors.items()}
        self.candidate.ask("take", *parts, replaced=[*given.contents])
        device = self.session.device if self.session.options.speed.estimate else None
        call = Call(
            int(self.session.options.running.max_steps), None if given.is_searched else device
        )
        actual = self._call("run", call, given.seed, upstream="")
        arrays = (*drawn.tensors.values(), *plain.tensors.values())
        elements = self._parameters + sum(each.size for each in arrays)
        cost = call.steps + _STEPS_FOR_AN_ELEMENT * elements
        found = Attempt(given, [], call, cost, drawn.tensors, drawn.header.ranges)
        found.seen.extend(self.problems(is_partial=bool(call.sampled)))
        if call.sampled or call.sampled_trial:
            found.seen.append(_sampled(call))
        if actual.error and not found.seen:
            return found._replace(seen=[self._raised(actual.error)], refusal=actual.error)
        if not (
            actual.error or any(each.gap and each.gap.kind != "sampled" for each in found.seen)
        ):
            found.seen.extend(self._results(given, call, plain.tensors, actual.tensors))
        if found.agrees and not self._needs_kernels:
            found = found._replace(needs_kernels=self._ask_without_kernels(found, actual.tensors))
        if found.agrees and self.has_backward is None and not self.forward_only:
            self.has_backward = self._find_backward(given.seed, 2 * call.launches + _MOST_TRACED)
        if found.agrees and self.has_backward:
            found = self._with_gradients(found, drawn.header.marked)
        return found

    def _find_backward(self, seed: int, most: int) -> bool:
        """Goes forward and back with gradients on, and the candidate's kernels left out."""
        calls = {request: Call(0, most_skipped=most) for request in ("trace", "trace_back")}
        replies = [self._call(request, call, seed) for request, call in calls.items()]
        if not (calls["trace_back"].launches or any(e.header.has_backward for e in replies)):
            return False
        weights = self.reference.ask("trained").tensors.values()
        self._unpaired = self.candidate.ask("train", *weights).header.weights
        return True

    def _with_gradients(self, found: Attempt, marked: tuple[str, ...]) -> Attempt:
        given = found.input
        plain = self._expected(given.seed, given.upstream)
        if plain.error:
            message = f"with gradients on, the reference raises {plain.error}"
            found.seen.append(missing("no-result", message, "mend it, or give --forward-only"))
            return found
        if given.words and not all(np.isfinite(each).all() for each in plain.tensors.values()):
            return found
        if not given.is_searched:
            self._typical |= {name: typical_size(each) for name, each in plain.tensors.items()}
        call = Call(int(self.session.options.running.max_steps))
        actual = self._call("run", call, given.seed, upstream=given.upstream)
        seen = list(self.problems(is_partial=bool(call.sampled)))
        if call.sampled or call.sampled_trial:
            seen.append(_sampled(call))
        if actual.error and not seen:
            return found._replace(seen=[self._raised(actual.error)], refusal=actual.error)
        if not seen:
            seen += gradients.lacking(plain.tensors, actual.tensors, self._unpaired, marked)
            theirs, mine = gradients.paired(plain.tensors, actual.tensors)
            self.compared_gradients |= dict.fromkeys(gradients.names_in(theirs))
            seen += self._compared(given, theirs, mine, given.upstream)
        # The reference's forward and backward cost about twice its forward.
        assert found.call
        cost = found.cost + call.steps + 2 * (found.cost - found.call.steps)
        return found._replace(seen=found.seen + seen, cost=cost)

    def _draw(self, given: Input, most_bytes: int) -> Reply:
        """The search puts many kinds of data in one draw."""
        key = dict(given.sizes), given.seed
        if not self._drawn or self._drawn[0] != key:
            asked = {"constants": self.sizes.constants(given.sizes), "seed": given.seed}
            self._drawn = key, self.reference.ask("draw", most_bytes=most_bytes, **asked)
        return self._drawn[1]._replace(tensors=dict(self._drawn[1].tensors))

    def _expected(self, seed: int, upstream: str = "", **how: int) -> Reply:
        return self.reference.ask(
            "run", seed=seed, is_fresh=self._is_stateful, upstream=upstream, **how
        )

    def _call(self, request: str, call: Call, seed: int, **more: str) -> Reply:
        list(self.problems())  # any so far are the reference's
        self.watcher.call = call
        try:
            return self.candidate.ask(request, seed=seed, is_fresh=self._is_stateful, **more)
        finally:
            self.watcher.call = None

    def _ask_without_kernels(self, attempt: Attempt, results: Mapping[str, Array]) -> bool | None:
        """Reruns the candidate with its kernels skipped, and says whether its result is then gone.

        Gives None if the result is a constant or an input.
        """
        assert attempt.call
        call = Call(0, most_skipped=2 * attempt.call.launches)
        header = self._call("rerun", call, attempt.input.seed).header
        if self.operations is None:
            self.operations = tuple(dict.fromkeys(header.operations))
        self._needs_kernels = not header.has_results
        inputs = [each.tobytes() for each in {**attempt.tensors, **attempt.input.contents}.values()]
        is_trivial = all(
            ((each == each.reshape(-1)[:1]).all() and (each.size > 1 or not each.any()))
            or each.tobytes() in inputs
            for each in results.values()
        )
        return self._needs_kernels or (None if is_trivial else False)

    def _raised(self, error: Raised) -> Observation:
        place = place_in(self.candidate.path, error.line)
        if error.kind == "environment":
            return missing("not-run", str(error), "give its Python what it lacks", **place)
        return fault("command", f"it raises {error}", **place)

    def problems(self, is_partial: bool = False) -> Iterator[Observation]:
        """Yields the faults and gaps that the session has met since it was last asked."""
        run = self.session.result((), Ending(how="exited", status=0))
        # What a sample leaves unwritten is no fault where the host or an autotuner meets it.
        unsure = [each for each in run.faults if each.kind == "unwritten"] if is_partial else []
        for each in (*run.all_faults, *run.all_not_run):
            key = replace(each, count=0)
            is_new, self._counted[key] = each.count > self._counted[key], each.count
            if is_new and each not in unsure:
                yield _observed(each)
        for doubt in [each for each in self.session.doubts if each.kind == "unwritten-read"]:
            del self.session.doubts[doubt]
            yield fault("unwritten", doubt.message)

    def _results(
        self, given: Input, call: Call, plain: Mapping[str, Array], actual: Mapping[str, Array]
    ) -> Iterator[Observation]:
        if not (call.launches or given.is_searched):
            yield fault("no-kernel", "it launches no kernel of its own")
        if altered := [name for name in actual if name.startswith("input") and name not in plain]:
            message = f"it alters {_listed(altered)}, which the reference leaves alone"
            yield fault("altered-input", message)
        if not any(np.isfinite(each).any() for each in plain.values()):
            message = "the reference returns no finite value"
            yield missing("no-result", message, "give it inputs on which it does")
            if given.is_searched:
                return
        if call.left_out:
            return
        if _outputs(actual) != _outputs(plain):
            mine, theirs = (_listed(_outputs(each)) for each in (actual, plain))
            yield Observation(
                values="differ", reason=f"it returns {mine}, and the reference {theirs}"
            )
            return
        for name in plain.keys() - actual.keys():
            yield Observation(
                values="differ", reason=f"the reference alters `{name}`, and it does not"
            )
        both = {name: each for name, each in plain.items() if name in actual}
        yield from self._compared(given, both, actual, sampled=call.sampled)

    def _compared(
        self,
        given: Input,
        plain: Mapping[str, Array],
        actual: Mapping[str, Array],
        upstream: str = "",
        sampled: Sampled | None = None,
    ) -> Iterator[Observation]:
        exact = self._expected(given.seed, upstream, is_wide=True)
        if exact.error:
            self.session.note(
                f"the reference is taken in its own precision; in double: {exact.error}"
            )

        @functools.cache
        def nudged() -> list[Mapping[str, Array]]:
            signs = (1, -1) if upstream else ()
            return [
                self._expected(given.seed, upstream, is_wide=True, nudge=n).tensors for n in signs
            ]

        @functools.cache
        def noisy() -> list[Mapping[str, Array]]:
            runs = range(1, 1 + _NOISY_RUNS)
            return [self._expected(given.seed, upstream, jitter=n).tensors for n in runs] + nudged()

        for name, own in plain.items():
            known = sampled.written(actual[name]) if sampled else None
            if sampled and (known is None or not known.any()):
                continue
            wide = exact.tensors.get(name, own)
            seen = Comparison(
                name,
                exact=wide if wide.shape == own.shape else own,
                plain=own,
                actual=actual[name],
                more=lambda name=name: [each[name] for each in noisy() if name in each],  # type: ignore[misc]
                known=known,
                least_size=self._typical.get(name, 0),
                rtol=self.rtol,
                is_searched=bool(given.words),
            ).observe(shape=dict(given.sizes), seed=given.seed, probe=given.words or None)
            if seen.agrees or not (given.contents and gradients.jumps(exact.tensors, nudged())):
                yield seen


def _outputs(tensors: Mapping[str, Array]) -> list[str]:
    return sorted(name for name in tensors if name.startswith("output"))


def _listed(names: list[str]) -> str:
    return first_few([f"`{name}`" for name in names], 4) or "no tensor"


def _are_equal(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)


def _observed(problem: ProgramFault) -> Observation:
    place = {name: getattr(problem, name) for name in ("file", "path", "line", "source")}
    if problem.kind:
        return fault(problem.kind, problem.message, calls=problem.calls, **place)
    return missing("not-run", problem.message, "check this candidate on a GPU", **place)


def _sampled(call: Call) -> Observation:
    sampled = call.sampled or call.sampled_trial
    assert sampled
    kernel, blocks, total, _ = sampled
    message = f"only {blocks:,} of the {total:,} blocks of `{kernel.name}` were run"
    if not call.sampled:
        message = f"an autotuner's trial of `{kernel.name}` was too large to run"
    if call.left_out:
        message += f", and not the {plural(call.left_out, 'launch')} after it"
    remedy = f"{_SMALLER}, or raise --max-steps"
    return missing("sampled", message, remedy, **located(kernel.build.sources, kernel.place))
