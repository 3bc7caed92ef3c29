"""`diff` with its outcome."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ptxscope.gate import advice
from ptxscope.gate import fail_on as gate
from ptxscope.gate.conclusion import conclude
from ptxscope.gpu.discovery import Survey
from ptxscope.inputs.arguments import Source
from ptxscope.options import Options
from ptxscope.results import Diff, Violation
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
    violations = [_violation(each) for each in rulings if each.state != "pass"]
    why = conclude(outcome, violations, result.kernels, result.outputs, result.errors)
    return replace(result, outcome=outcome, **why)


def _violation(ruling: gate.Ruling) -> Violation:
    assert ruling.state != "pass"
    own = advice.of_rule(ruling.gate).remedy if ruling.state == "fail" else None
    return Violation(
        rule=ruling.gate,
        state=ruling.state,
        message=ruling.reason,
        remedy=ruling.remedy or own,
        kernel=ruling.kernel.name if ruling.kernel else None,
        arch=ruling.kernel.arch if ruling.kernel else None,
    )
