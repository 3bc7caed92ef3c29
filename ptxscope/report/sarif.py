"""The result of `check` as SARIF 2.1.0, with what GitHub's code scanning requires of it."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from ptxscope.gate import advice
from ptxscope.report import checks
from ptxscope.report.data import to_json
from ptxscope.report.document import printable
from ptxscope.results import Check, Located, Violation
from ptxscope.version import __version__

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_MOST_RESULTS = 5000  # GitHub shows no more
_LEFT_OUT = "left-out"
_OWN_RULES = {
    _LEFT_OUT: advice.Rule("Something could not be built, and was not reviewed", "mend its build")
}


def of_check(result: Check) -> str:
    """A waived violation is left out, since GitHub does not heed SARIF's suppressions."""
    found = [(Violation(rule=_LEFT_OUT, state="not_judged", message=e), e) for e in result.errors]
    found += (each for each in checks.merged(result) if checks.STATES[each[0].state].level)
    found = found[:_MOST_RESULTS]
    rules = list(dict.fromkeys(violation.rule for violation, _ in found))
    results = [
        {
            "ruleId": violation.rule,
            "ruleIndex": rules.index(violation.rule),
            "level": checks.STATES[violation.state].level,
            "message": _message(text),
            "locations": [_location(violation if violation.path else Located(path=result.config))],
        }
        for violation, text in found
    ]
    driver = {"name": "ptxscope", "version": __version__, "rules": [*map(_rule, rules)]}
    run = {
        "tool": {"driver": driver},
        "results": results,
        "properties": {"outcome": result.outcome},
    }
    return to_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(name: str) -> dict[str, Any]:
    summary, remedy = _OWN_RULES.get(name) or advice.of_rule(name)
    return {
        "id": name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": f"{summary}."},
        "help": {"text": f"{summary}: {remedy}."},
    }


def _message(text: str) -> dict[str, str]:
    """Escapes a message.

    SARIF reads `{0}` as a placeholder and `[text](target)` as a link, even in plain text.
    """
    text = "\n".join(map(printable, text.split("\n"))).replace("{", "{{").replace("}", "}}")
    if "](" in text:
        text = "".join(f"\\{each}" if each in "\\[]" else each for each in text)
    return {"text": text}


def _location(item: Located) -> dict[str, Any]:
    """A line that is gone has no place on the new side, so it goes to the top of its file."""
    uri = quote(Path(checks.in_checkout(item.path or "")).as_posix(), errors="surrogateescape")
    line = item.line if item.line and item.side != "old" else 1
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}
