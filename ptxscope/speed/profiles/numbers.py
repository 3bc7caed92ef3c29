"""A metric's text as a number. Nsight Compute writes it in the user's locale, and scales units."""

import re
from collections.abc import Iterable
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.speed.profiles.exports import MetricValue
from ptxscope.support.tables import decimal_mark, numbers_in

_NOT_COLLECTED = ("", "n/a", "(!) n/a", "nan", "(!) nan", "-")
_INSTANCES = re.compile(r" (\{\d+\}|\(.*\))$")  # after the total: their count, or their values
_LONGEST = 60
_LARGEST = 1e100
_NANOSECONDS = {"n": 1, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}
_MULTIPLES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_TIME_UNIT = re.compile(r"([nuµμm]?)s(?:econd)?s?")
_SCALED_UNIT = re.compile(r"([kmgt])(?:byte|sector|request|inst|cycle|warp)s?")


class Figures:
    """Reads the numbers of one file, with the decimal mark that most of them show."""

    def __init__(self, path: Path, readings: Iterable[MetricValue]) -> None:
        self._path = path
        self._mark = decimal_mark(map(_digits, readings))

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
        by_mark = numbers_in(text) if len(text) < _LONGEST else {}
        if self._mark:
            values = {value for mark, value in by_mark.items() if mark == self._mark}
        else:  # in a whole number, a mark can only group thousands
            values = {value for mark, value in by_mark.items() if not (is_whole and mark in text)}
        values = {value for value in values if 0 <= value < _LARGEST}
        if len(values) > 1:
            raise self._error(reading, "may have a decimal mark or a thousands separator")
        if not values:
            raise self._error(reading, "is not a number as the file's others are written")
        return float(values.pop() * scale)

    def _error(self, reading: MetricValue, problem: str) -> PtxscopeError:
        return PtxscopeError(
            f"{self._path}:{reading.line}: `{reading.text[:_LONGEST]}` {problem}; "
            "export it again with `LC_ALL=C ncu --import REPORT.ncu-rep --csv --page raw`"
        )


def _digits(reading: MetricValue) -> str:
    return _INSTANCES.sub("", reading.text)
