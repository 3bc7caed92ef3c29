"""A metric's text as a number. Nsight Compute writes it in the user's locale, and scales units."""

import re
from collections.abc import Iterable
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.speed.profiles.exports import MetricValue

_NOT_COLLECTED = ("", "n/a", "(!) n/a", "nan", "(!) nan", "-")
_INSTANCES = re.compile(r" (\{\d+\}|\(.*\))$")  # after the total: their count, or their values
_PLAIN_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")
# By decimal mark. Groups of two digits are India's.
_FORMS = {
    ".": re.compile(r"(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d+)?(e[+-]?\d\d?)?", re.IGNORECASE),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[+-]?\d\d?)?", re.IGNORECASE),
}
_LONGEST = 60
_NANOSECONDS = {"n": 1, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}
_MULTIPLES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_TIME_UNIT = re.compile(r"([nuµμm]?)s(?:econd)?s?")
_SCALED_UNIT = re.compile(r"([kmgt])(?:byte|sector|request|inst|cycle|warp)s?")


class Figures:
    """Reads the numbers of one file, with the decimal mark that most of them show."""

    def __init__(self, path: Path, readings: Iterable[MetricValue]) -> None:
        self._path = path
        votes = [marks[0] for each in readings if len(marks := _marks(_digits(each))) == 1]
        self._mark = max(_FORMS, key=votes.count) if votes else None

    def count(self, reading: MetricValue) -> float | None:
        scaled = _SCALED_UNIT.fullmatch(reading.unit.lower())
        return self._number(reading, _MULTIPLES[scaled[1]] if scaled else 1, is_whole=not scaled)

    def ratio(self, reading: MetricValue) -> float | None:
        return self._number(reading, 1, is_whole=False)

    def nanoseconds(self, reading: MetricValue) -> float | None:
        if _digits(reading).lower() in _NOT_COLLECTED:
            return None
        if not (unit := _TIME_UNIT.fullmatch(reading.unit.lower())):
            raise self._error(reading, f"has the unit `{reading.unit[:20]}`, which is no time")
        return self._number(reading, _NANOSECONDS[unit[1]], is_whole=unit[1] == "n")

    def _number(self, reading: MetricValue, scale: float, is_whole: bool) -> float | None:
        if (text := _digits(reading)).lower() in _NOT_COLLECTED:
            return None
        marks = _marks(text)
        if self._mark:
            marks = [mark for mark in marks if mark == self._mark]
        elif is_whole:
            marks = [mark for mark in marks if mark not in text]
        values = {float(re.sub(rf"[^\d{m}eE+-]", "", text).replace(m, ".")) for m in marks}
        if len(values) > 1:
            raise self._error(reading, "may have a decimal mark or a thousands separator")
        if not values:
            raise self._error(reading, "is not a number as the file's others are written")
        return values.pop() * scale

    def _error(self, reading: MetricValue, problem: str) -> PtxscopeError:
        return PtxscopeError(
            f"{self._path}:{reading.line}: `{reading.text[:_LONGEST]}` {problem}; "
            "export it again with `LC_ALL=C ncu --import REPORT.ncu-rep --csv --page raw`"
        )


def _digits(reading: MetricValue) -> str:
    return _PLAIN_GROUPING.sub("", _INSTANCES.sub("", reading.text))


def _marks(text: str) -> list[str]:
    """The decimal marks under which it is a number."""
    return [mark for mark, form in _FORMS.items() if len(text) < _LONGEST and form.fullmatch(text)]
