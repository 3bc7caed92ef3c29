"""`diff` with its outcome."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ptxscope.gate import fail_on as gate
from ptxscope.gpu.discovery import Survey
from ptxscope.inputs.arguments import Source
from ptxscope.options import Options
from ptxscope.results import Diff
from ptxscope.review import diff as review


def diff(old: Source, new: Source | None = None, **options: Any) -> Diff:
    """The three signals for every kernel in two inputs. See docs/reference/api.md."""
    fail_on = options.pop("fail_on", None)
    gates = gate.parse([fail_on] if isinstance(fail_on, str) else fail_on or ())
    chosen = Options.of(options)
    return diff_on(review.survey_for(chosen), old, new, chosen, gates)


def diff_on(
    survey: Survey, old: Source, new: Source | None, options: Options, gates: Sequence[str] = ()
) -> Diff:
    return judged(review.diff_on(survey, old, new, options), gates)


def judged(result: Diff, gates: Sequence[str] = ()) -> Diff:
    rulings = gate.judge(result.kernels, gates or gate.DEFAULT_GATES, result.outputs)
    outcome = gate.outcome(rulings, result.errors)
    reasons = [str(each) for each in rulings if gate.outcome([each]) == outcome != "passed"]
    reasons += [each.partition("\n")[0].removesuffix(":") for each in result.errors]
    return replace(result, outcome=outcome, reason=next(iter(reasons), None))
