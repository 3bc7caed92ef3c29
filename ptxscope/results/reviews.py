"""The signals joined: what `inspect`, `diff` and `check` give."""

from typing import Literal

from msgspec import Struct

from ptxscope.results.benchmarks import Benchmark
from ptxscope.results.code import (
    CODE_WORST_FIRST,
    Change,
    CodeVerdict,
    Edit,
    Effect,
    Finding,
    Flame,
    Metrics,
    Rewrite,
    Row,
    Specialisation,
)
from ptxscope.results.common import SCHEMA, Located, Outcome
from ptxscope.results.estimates import Estimate, Traffic, TrafficDiff
from ptxscope.results.outputs import Executed, GapKind, Outputs
from ptxscope.results.speed import Profiles, Roofline, Speed

_REGISTER_WEIGHT = 100  # in instructions, for ranking changes by size


class KernelInfo(Struct, frozen=True, kw_only=True):
    name: str
    symbol: str
    input: str | None = None
    arch: str
    metrics: Metrics
    findings: tuple[Finding, ...] = ()
    listings: dict[str, tuple[Row, ...]] = {}
    outputs: Outputs | None = None  # against the launch's `reference`
    notes: tuple[str, ...] = ()
    traffic: Traffic | None = None


class KernelDiff(Struct, frozen=True, kw_only=True):
    name: str
    old_name: str | None
    symbol: str
    input: str | None = None  # its file, where there are several
    arch: str
    code: CodeVerdict
    basis: Literal["ptx", "sass"]
    summary: str
    old: Metrics | None
    new: Metrics | None
    delta: dict[str, int | float] = {}  # new minus old, for the numbers that both sides know
    changes: tuple[Change, ...] = ()
    # The changes again, folded for reading: under the edits that led to them, and the rest.
    edits: tuple[Edit, ...] = ()
    untraced: tuple[Effect, ...] = ()
    rewrite: Rewrite | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    unseen_edits: tuple[str, ...] = ()  # source that changed but was not compiled
    specialisations: tuple[Specialisation, ...] = ()
    outputs: Outputs = Outputs(verdict="not_run")
    executed: Executed | None = None
    speed: tuple[Speed, ...] = ()
    traffic: TrafficDiff | None = None
    estimates: tuple[Estimate, ...] = ()
    profiles: Profiles | None = None
    rooflines: tuple[Roofline, ...] = ()
    flame: Flame | None = None
    listings: dict[str, tuple[Row, ...]] = {}

    @property
    def has_other_ptx(self) -> bool:
        return self.basis == "ptx" and self.code in ("semantic", "structural")

    @property
    def is_slower(self) -> bool:
        return any(each.verdict == "slower" for each in self.speed)

    @property
    def seems_slower(self) -> bool:
        return any(each.verdict == "likely_slower" for each in self.estimates)

    @property
    def severity(self) -> tuple[int, ...]:
        """Sorts the worst first."""
        outputs = self.outputs
        alarms = (
            outputs.outcome == "failed" and not outputs.is_inherited,
            outputs.outcome == "failed",
            outputs.is_wrong,
            self.is_slower,
            self.findings,
            self.seems_slower,
            outputs.gaps,
            outputs.is_fix,
        )
        code = max(CODE_WORST_FIRST.index(self.code), 1)  # a changed constant is no lesser a change
        size = abs(self.delta.get("sass_instructions", 0))
        size += abs(self.delta.get("registers", 0)) * _REGISTER_WEIGHT
        return (*(not each for each in alarms), code, -int(size))


class Inspection(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    input: str
    compiler: str
    errors: tuple[str, ...] = ()  # what could not be built, and so is left out
    kernels: tuple[KernelInfo, ...]


class Diff(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    outcome: Outcome = "unknown"  # under the gates that were named, or else `check`'s default rules
    reason: str | None = None
    advice: str | None = None  # whether to merge, and what to do first
    deciding_kernel: str | None = None  # the name of the one that the reason speaks of
    old_input: str
    new_input: str
    old_compiler: str
    new_compiler: str
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()  # what could not be built, and so is left out
    unlaunched: tuple[str, ...] = ()  # edited files from which the command launches nothing
    outputs: Outputs | None = None  # of the command, and the gaps that belong to no kernel
    bench: tuple[Benchmark, ...] = ()
    kernels: tuple[KernelDiff, ...]


class Violation(Located, frozen=True, kw_only=True):
    rule: str
    gap: GapKind | None = None  # that left the rule unjudged
    state: Literal["fail", "not_judged", "warn", "waived"]
    message: str
    remedy: str | None = None
    kernel: str | None = None
    arch: str | None = None
    waiver: str | None = None  # its reason


class Check(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    outcome: Outcome
    reason: str | None = None  # this and the next two are as in a diff
    advice: str | None = None
    deciding_kernel: str | None = None
    against: str  # a revision, or the baseline's file
    config: str = "ptxscope.toml"  # its path
    updated: int | None = None  # how many kernels --update wrote
    violations: tuple[Violation, ...]
    unused_waivers: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    unjudged: tuple[str, ...] = ()  # the changed kernels whose outputs no rule could judge
    errors: tuple[str, ...] = ()  # what could not be built, and so is left out
    outputs: Outputs | None = None  # as in a diff
    bench: tuple[Benchmark, ...] = ()
    kernels: tuple[KernelDiff, ...]
