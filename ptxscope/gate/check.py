"""`check`: a repository's kernels against a revision or a baseline, under its own rules."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.gate import baseline, enforcement, fail_on
from ptxscope.gate import config as configuration
from ptxscope.gate.conclusion import conclude
from ptxscope.gate.config import Config, Rules
from ptxscope.gate.enforcement import Judged
from ptxscope.gpu.discovery import Survey
from ptxscope.inputs import git
from ptxscope.inputs.arguments import Comparison, Named, Opener
from ptxscope.inputs.git import Tree
from ptxscope.options import Options
from ptxscope.results import COUNTER_NAMES, Benchmark, Check, Side, Violation
from ptxscope.review import caveats, subjects
from ptxscope.review.diff import survey_for
from ptxscope.review.kernels import review
from ptxscope.review.subjects import Gathered, Subject
from ptxscope.support.words import suggestion

_DEFAULT = Rules(rules=dict.fromkeys(fail_on.DEFAULT_GATES, "fail"))
_NEED_A_LAUNCH = {*fail_on.TIME_GATES, *fail_on.COUNTED_GATES, *COUNTER_NAMES}
# An estimate can excuse a loss of occupancy.
_NEED_A_RUN = {
    *_NEED_A_LAUNCH,
    *fail_on.RUN_GATES,
    *fail_on.COMPARED_GATES,
    "regression",
    "occupancy",
}
_NEED_NO_COUNTS = {"outputs", "stricter", "slower", *fail_on.COMPARED_GATES}


def check(path: Path | None, given: Options, update: bool = False) -> Check:
    path = configuration.find(path)
    config, root = configuration.load(path), path.absolute().parent
    own = Rules().overridden(config)
    base = own if own != Rules() else _DEFAULT
    options = _options(config, base, root, given)
    against = options.compiling.against
    if update and (against or options.kernel):
        raise PtxscopeError(
            "--update records every kernel as it is now; drop --against and --kernel"
        )
    stored_path = root / config.baseline
    stored = baseline.Baseline([]) if update or against else baseline.read(stored_path)
    survey = survey_for(options)
    with ExitStack() as stack:
        tree = stack.enter_context(git.export(against, root)) if against else None
        comparisons = _comparisons(config, path, options, tree)
        # A baseline's architectures do not depend on the machine's GPUs.
        gpus = survey.gpus if tree else []
        if options.program.run or options.program.bench:
            own_survey = survey._replace(gpus=gpus)
            gathered = _recorded(stack, comparisons, root, tree, options, own_survey)
        else:
            gathered = subjects.gather_some(comparisons, options, gpus)
        found, errors, whole = gathered.subjects, gathered.errors, None
        judged: list[Judged]
        bench: tuple[Benchmark, ...] = ()
        if against:
            kernels, whole, errors, bench = review(gathered, survey, options)
            judged = list(zip(found, kernels, strict=True))
        elif errors:  # a baseline is whole
            raise PtxscopeError(errors[0])
        elif update:
            baseline.write(stored_path, found, options)
            return Check(
                outcome="passed",
                against=config.baseline,
                updated=len(found),
                kernels=(),
                violations=(),
            )
        else:
            judged = baseline.compare(stored, found, options, stored_path)
        has_every_kernel = not (options.kernel or errors)
        if has_every_kernel:
            _check_patterns(config, judged, path)
        enforced = enforcement.enforce(config, base, judged, whole)
        notes = (
            *gathered.notes,
            *enforced.notes,
            *caveats.of_working_tree(found),
            *caveats.of_revision(tree),
        )
    violations = (*enforced.violations, *_lacking_a_launch(config, found))
    outcome, results = fail_on.outcome(violations, errors), tuple(each for _, each in judged)
    return Check(
        outcome=outcome,
        **conclude(outcome, violations, results, whole, errors),
        config=os.path.relpath(path),
        outputs=whole,
        bench=bench,
        against=against or config.baseline,
        kernels=results,
        violations=violations,
        notes=notes,
        errors=errors,
        unjudged=enforced.unjudged,
        unused_waivers=tuple(
            f"{waiver.rule} for {waiver.kernel or 'the command'} ({waiver.reason})"
            for waiver in config.waivers
            if has_every_kernel and waiver not in enforced.used_waivers
        ),
    )


def _lacking_a_launch(config: Config, found: Sequence[Subject]) -> list[Violation]:
    """The rules that were set to fail, but that no kernel at all could trip."""
    if any(subject.origin for subject in found):
        return []
    return [
        Violation(rule=rule, state="not_judged", message=fail_on.NO_LAUNCH)
        for rule, name, level in config.levels
        if level == "fail" and name in _NEED_A_LAUNCH
    ]


def _recorded(
    stack: ExitStack,
    comparisons: list[Comparison],
    root: Path,
    tree: Tree | None,
    options: Options,
    survey: Survey,
) -> Gathered:
    """Records the `run` and `bench` commands, in the configuration's folder."""
    from ptxscope.review import commands
    from ptxscope.review.scopes import SideScope

    def scope(named: Named, side: Side) -> SideScope:
        files = [own.path for each in comparisons if (own := getattr(each, side))]
        return SideScope.of_files(
            named, Opener(options.compiling).input(named, side).settings.flags, root, files
        )

    old, new = scope(Named(root, tree), "old") if tree else None, scope(Named(root), "new")
    gathered = stack.enter_context(commands.gather(old, new, comparisons, options, survey))
    # With no old side to set it against, the command must simply have worked.
    for recording in () if tree else (runs.new for runs in gathered.commands):
        if recording.stale or not recording.run.ending.is_success:
            why = f"ran code that is older than {recording.stale[0]}" if recording.stale else None
            raise PtxscopeError(f"`run` {why or recording.run.ending}; try it with `ptxscope run`")
    return gathered


def _options(config: Config, base: Rules, root: Path, given: Options) -> Options:
    levels = (item for each in (base, *config.kernels) for item in each.levels)
    runs = _NEED_A_RUN & {name for _, name, level in levels if level != "off"}
    database = config.compile_commands and root / config.compile_commands
    listed = config.arch.split(",") if isinstance(config.arch, str) else config.arch
    is_static = given.static or not (runs and given.compiling.against)
    return given.replace(
        arch=given.arch or listed,
        include=[*(str(root / folder) for folder in config.include), *given.compiling.include],
        define=[*config.define, *given.compiling.define],
        flags=[*config.flags, *given.compiling.flags],
        compile_commands=given.compiling.compile_commands or database or None,
        static=is_static,
        guess=given.running.guess and "outputs" in runs,
        search=given.running.search if runs & {"outputs", "stricter"} else 0,
        estimate=given.speed.estimate and not given.static and bool(runs - _NEED_NO_COUNTS),
        timing="slower" in runs,
        joint=True,
        run=given.program.run or config.run,
        bench=None if is_static else given.program.bench or config.bench,
    )


def _comparisons(
    config: Config, path: Path, options: Options, tree: Tree | None
) -> list[Comparison]:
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
        options = options.replace(include=[*gone, *options.compiling.include])
    opener = Opener(options.compiling)
    shown = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
    return [
        opener.comparison(Named(shown / name, tree) if tree else None, Named(shown / name), name)
        for name in sorted(names)
    ]


def _earlier_config(path: Path, tree: Tree) -> Config | None:
    tree.require(copy := tree.moved(path))
    try:
        return configuration.load(copy)
    except PtxscopeError:  # there was none, or it is the thing being mended
        return None


def _check_patterns(config: Config, judged: list[Judged], path: Path) -> None:
    patterns = [each.match for each in config.kernels] + [each.kernel for each in config.waivers]
    for pattern in filter(None, patterns):
        if not any(enforcement.matches(pattern, each) for each in judged):
            hint = suggestion(pattern, dict.fromkeys(result.name for _, result in judged))
            raise PtxscopeError(f"{path}: `{pattern}` matches no kernel; remove it, or {hint}")
