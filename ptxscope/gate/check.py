"""`check`: a repository's kernels against a revision or a baseline, under its own rules."""

import contextlib
import dataclasses
import fnmatch
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ptxscope.errors import PtxscopeError
from ptxscope.gate import baseline, fail_on, rules
from ptxscope.gate import config as configuration
from ptxscope.gate.config import Config, Rules, Waiver
from ptxscope.hardware.architectures import normalise
from ptxscope.inputs.git import Tree
from ptxscope.inputs.names import template_name
from ptxscope.inputs.opening import Comparison, Named, Opener
from ptxscope.options import Options
from ptxscope.pipeline import caveats, review, subjects
from ptxscope.pipeline.subjects import Subject
from ptxscope.results import FINDING_RULES, Check, KernelDiff, Violation
from ptxscope.support.words import suggestion

Judged = tuple[Subject | None, KernelDiff]
_DEFAULT = Rules(rules={"regression": "fail", "outputs": "fail"})


def check(path: Path | None, given: Options, update: bool = False) -> Check:
    path = configuration.find(path)
    config, root = configuration.load(path), path.absolute().parent
    own = Rules().overridden(config)
    base = own if own != Rules() else _DEFAULT
    options = _options(config, base, root, given)
    if update and (options.against or options.kernel):
        raise PtxscopeError(
            "--update records every kernel as it is now; drop --against and --kernel"
        )
    stored_path = root / config.baseline
    stored = [] if update or options.against else baseline.read(stored_path)
    survey = review.survey_for(options)
    with contextlib.closing(Opener(options)) as opener:
        tree = opener.tree(options.against, root) if options.against else None
        # With a baseline the architectures must not depend on the machine's GPUs.
        found = subjects.gather(
            _comparisons(config, path, opener, tree),
            options,
            survey.gpus if options.against else [],
        )
        if update:
            baseline.write(stored_path, [baseline.entry_of(subject, options) for subject in found])
            return Check(against=config.baseline, updated=len(found), kernels=(), violations=())
        judged: list[Judged]
        if options.against:
            judged = list(zip(found, review.review(found, survey, options), strict=True))
        else:
            judged = baseline.compare(stored, found, options, stored_path)
        if not options.kernel:
            _check_patterns(config, judged, path)
        violations, used = _violations(config, base, judged)
    if not any(subject.launch for subject in found):
        reason = fail_on.NO_LAUNCH
        wanted = (gate for gate in fail_on.RUN_GATES if config.rules.get(gate) == "fail")
        violations += (Violation(rule=gate, state="not_judged", message=reason) for gate in wanted)
    return Check(
        against=options.against or config.baseline,
        kernels=tuple(result for _, result in judged),
        violations=tuple(violations),
        notes=tuple(caveats.of_revision(tree)),
        unused_waivers=tuple(
            f"{waiver.rule} for {waiver.kernel} ({waiver.reason})"
            for waiver in config.waivers
            if waiver not in used and not options.kernel
        ),
    )


def exit_status(result: Check) -> int:
    states = {violation.state for violation in result.violations}
    return 1 if "fail" in states else 2 if "not_judged" in states else 0


def _options(config: Config, base: Rules, root: Path, given: Options) -> Options:
    levels = (item for each in (base, *config.kernels) for item in each.rules.items())
    runs = {gate for gate, level in levels if gate in fail_on.RUN_GATES and level != "off"}
    database = config.compile_commands and root / config.compile_commands
    listed = config.arch.split(",") if isinstance(config.arch, str) else config.arch
    return dataclasses.replace(
        given,
        arch=given.arch or listed,
        include=[*(str(root / folder) for folder in config.include), *given.include],
        define=[*config.define, *given.define],
        flags=[*config.flags, *given.flags],
        compile_commands=given.compile_commands or database or None,
        static=given.static or not (runs and given.against),
        guess=False,
        timing="slower" in runs,
        joint=True,
    )


def _comparisons(config: Config, path: Path, opener: Opener, tree: Tree | None) -> list[Comparison]:
    root = path.absolute().parent
    names: set[str] = set()
    for pattern in config.sources:
        if not (matched := configuration.source_files(config, root, pattern)):
            raise PtxscopeError(f'{path}: `{pattern}` leaves no file; name files, as in "src/*.cu"')
        names |= matched
        if tree:
            names |= configuration.source_files(config, tree.moved(root), pattern)
    if tree and (earlier := _earlier_config(path, tree)):
        for pattern in earlier.sources:  # files that have since moved out from under it
            old_names = configuration.source_files(earlier, tree.moved(root), pattern)
            names |= {name for name in old_names if not (root / name).exists()}
        gone = [str(root / folder) for folder in earlier.include if not (root / folder).exists()]
        opener.options = dataclasses.replace(
            opener.options, include=[*gone, *opener.options.include]
        )
    shown = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
    return [
        opener.comparison(Named(shown / name, tree) if tree else None, Named(shown / name), name)
        for name in sorted(names)
    ]


def _earlier_config(path: Path, tree: Tree) -> Config | None:
    try:
        return configuration.load(tree.moved(path))
    except PtxscopeError:  # there was none, or it is the thing being mended
        return None


def _matches(pattern: str, judged: Judged) -> bool:
    subject, result = judged
    names = (result.name, template_name(result.name))
    return (
        subject.matches(pattern) if subject else any(fnmatch.fnmatchcase(n, pattern) for n in names)
    )


def _check_patterns(config: Config, judged: list[Judged], path: Path) -> None:
    patterns = [each.match for each in config.kernels] + [each.kernel for each in config.waivers]
    for pattern in patterns:
        if not any(_matches(pattern, each) for each in judged):
            hint = suggestion(pattern, dict.fromkeys(result.name for _, result in judged))
            raise PtxscopeError(f"{path}: `{pattern}` matches no kernel; remove it, or {hint}")


def _moot_gates(one: Judged, judged: list[Judged]) -> Sequence[str]:
    """Those that have no change to judge, and so must not hold up a pull request."""
    subject, result = one
    if result.outputs.verdict != "not_run" or not (subject and subject.launch):
        return ()
    if result.code == "identical" and subject.launch.old == subject.launch.new:
        return ("outputs",)
    if result.code not in ("added", "removed"):
        return ()
    # One kernel gone and another come may be a rewrite under a new name.
    beside = {
        other.code
        for _, other in judged
        if other.input == result.input or other.outputs.launch == "file"
    }
    return () if {"added", "removed"} <= beside else fail_on.RUN_GATES


def _violations(
    config: Config, base: Rules, judged: list[Judged]
) -> tuple[list[Violation], list[Waiver]]:
    violations, used = [], []
    for each in judged:
        (subject, result), own = each, base
        for override in config.kernels:
            own = own.overridden(override) if _matches(override.match, each) else own
        waivers = [
            waiver
            for waiver in config.waivers
            if _matches(waiver.kernel, each)
            and normalise(waiver.arch or result.arch) == result.arch
        ]
        moot = _moot_gates(each, judged)
        for violation in dict.fromkeys(rules.apply(own, result, subject.new if subject else None)):
            if violation.rule in moot:
                continue
            names = (violation.rule, "regression" if violation.rule in FINDING_RULES else None)
            if waiver := next((w for w in waivers if w.rule in names), None):
                used.append(waiver)
                violation = replace(violation, state="waived", waiver=waiver.reason)
            violations.append(violation)
    return violations, used
