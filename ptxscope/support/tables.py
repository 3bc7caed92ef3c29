"""Separators and numbers in CSV files, which follow the locale of whoever saved them."""

import contextlib
import csv
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from babel.numbers import NumberFormatError, parse_decimal

SEPARATORS = ",;\t|"
# A locale for each way to write 1234567.5: 1,234,567.5, 12,34,567.5 and 1.234.567,5.
_DECIMAL_MARKS = {"en": ".", "en_IN": ".", "de": ","}
# No locale uses a space or an apostrophe as its decimal mark.
_PLAIN_GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")


def separator(header: str) -> str:
    try:
        return csv.Sniffer().sniff(header, SEPARATORS).delimiter
    except csv.Error:  # a single column
        return ","


@functools.lru_cache(1 << 16)
def numbers_in(text: str) -> Mapping[str, int | float]:
    """The value of `text` under each decimal mark that makes it a number.

    `1,5` gives {",": 1.5}, and `1,500` gives {".": 1500, ",": 1.5}.
    """
    text = _PLAIN_GROUPING.sub("", text).replace("−", "-")
    found = {}
    for locale, mark in _DECIMAL_MARKS.items():
        with contextlib.suppress(NumberFormatError, ArithmeticError, ValueError):
            if math.isfinite(value := parse_decimal(text, locale, strict=True)):
                found[mark] = float(value) if re.search(f"[eE{mark}]", text) else int(value)
    return found


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that most of the numbers show, or None if each can be read with either."""
    votes = Counter(mark for each in map(numbers_in, texts) if len(each) == 1 for mark in each)
    return max(votes, key=votes.__getitem__, default=None)
