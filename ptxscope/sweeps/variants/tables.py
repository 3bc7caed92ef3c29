"""Variants as CSV: a column for each parameter, and perhaps one of times."""

import csv
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.launch.spec import naming
from ptxscope.support.tables import SEPARATORS, decimal_mark, numbers_in, separator
from ptxscope.support.words import cut, first_few
from ptxscope.sweeps.variants.listing import (
    DEFAULT_UNIT,
    FAILURE,
    NAME,
    NO_TIME,
    Parameters,
    Variant,
    VariantList,
    microseconds_in,
    timed,
)
from ptxscope.sweeps.variants.vocabulary import Vocabulary

_TIME_WORDS = {"time", "runtime", "duration", "latency", "elapsed"}
_OF_A_TIME = re.compile("kernel|gpu|run|exec(ution)?|measured|mean|median|avg|average|min|best|in")
_GPU_COLUMNS = ("gpu", "gpu_name", "device", "device_name")
# What Kernel Tuner's results hold beside the parameters and the time.
_BOOKKEEPING = re.compile(
    r"times|timestamp|(compile|verification|benchmark|strategy|framework)_time", re.IGNORECASE
)
_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A)")
_COMMENT = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR.pattern})(#|```)")  # or a code fence
_TRUTHS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'’ ]*([eE][-+]?\d+)?")
_UNIT_AT_THE_END = re.compile(r" ?([^\W\d_]{0,12})$")
_MOST_LINES_ABOVE = 100  # the header

Cells = Mapping[str, str]  # of one row, by their column's title


class _Columns(NamedTuple):
    parameters: dict[str, str]  # a title -> the name as the kernel spells it
    time: str | None
    unit: str  # of a time that names none
    marks: dict[str, str | None]  # each column's decimal mark, where that can be told
    integers: list[str]  # the columns in which 8.0 means 8


def read(text: str, path: Path, vocabulary: Vocabulary) -> VariantList:
    # Excel on Windows saves `µs` in a code page, which is not UTF-8.
    lines = unicodedata.normalize("NFKC", text).replace("\ufffds", "us").split("\n")
    header, rows, delimiter = _table(lines, path, vocabulary)
    time = _time_column(header, path)
    gpu = next((title for title in header if title.lower() in _GPU_COLUMNS), None)
    others = [t for t in header if t and t not in (time, gpu) and not _BOOKKEEPING.fullmatch(t)]
    parameters = _parameter_columns(others, path, vocabulary)
    unit = _unit(time or "")
    if rows and _holds_units(rows[min(rows)], time):
        unit = _unit(rows.pop(min(rows)).get(time or "", "")) or unit
    titles = [*parameters, *filter(None, [time])]
    texts = {title: [cells.get(title, "") for cells in rows.values()] for title in titles}
    marks = _decimal_marks(texts, delimiter)
    integers = _integer_columns(parameters, texts, marks, vocabulary)
    columns = _Columns(parameters, time, unit or DEFAULT_UNIT, marks, integers)
    variants = []
    for line, cells in rows.items():
        with naming(f"{path}:{line}"):
            variants.append(_variant(cells, columns))
    gpus = sorted({cells[gpu] for cells in rows.values() if gpu and cells.get(gpu)})
    if len(gpus) > 1:
        raise PtxscopeError(f"{path}: has times from {' and '.join(gpus[:2])}; give each a file")
    remarks = {
        "The kernel does not name these columns, so they are ignored": [
            title for title in others if title not in parameters
        ],
        "These columns have values such as 8.0, which are taken as integers": integers,
        "These times are no numbers, so their variants have none": [
            cut(each, 20) for each in dict.fromkeys(texts.get(time or "", ())) if _is_remark(each)
        ],
    }
    notes = (f"{what}: {first_few(own, 10)}." for what, own in remarks.items() if own)
    return VariantList(variants, gpu=next(iter(gpus), None), notes=tuple(notes))


def _table(
    lines: list[str], path: Path, vocabulary: Vocabulary
) -> tuple[list[str], dict[int, Cells], str]:
    """The header, the rows by line number, and their separator."""
    lines = ["" if _COMMENT.match(line) else line for line in lines]
    above = range(min(len(lines), _MOST_LINES_ABOVE))
    start = max(above, key=lambda at: _header_score(lines[at], vocabulary))
    if not any(_header_score(lines[start], vocabulary)):
        raise PtxscopeError(
            f"{path}: has no header that names a parameter of the kernel; "
            "start it with a row such as `TILE,time_ms`"
        )
    delimiter = separator(lines[start])
    body = (f"{line}\n" for line in lines[start:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for cells in reader:
            rows[start + reader.line_num] = [cell.strip() for cell in cells]
    except csv.Error as error:
        line = start + reader.line_num
        raise PtxscopeError(f"{path}:{line}: {error}; check its quotes") from None
    header = rows[min(rows)]
    if twice := [title for title in header if title and header.count(title) > 1]:
        raise PtxscopeError(f"{path}:{start + 1}: two columns are `{twice[0]}`; remove one")
    for line in (line for line, cells in rows.items() if any(cells[len(header) :])):
        raise PtxscopeError(
            f"{path}:{line}: has more cells than the header; quote any that holds a comma"
        )
    # The header comes again where files were joined end to end.
    filled = {line: cells for line, cells in rows.items() if any(cells) and cells != header}
    by_title = {line: dict(zip(header, cells, strict=False)) for line, cells in filled.items()}
    return header, dict(by_title), delimiter


def _header_score(line: str, vocabulary: Vocabulary) -> tuple[int, int]:
    """How many titles a line holds, and how many exactly. A heading above the table has fewer."""
    cells = [cell.strip(' "') for cell in re.split(f"[{SEPARATORS}]", line)]
    if any(map(_NUMBER.fullmatch, cells)):
        return 0, 0
    exact = [
        cell in vocabulary.names or _looks_like_macro(cell) or _is_time(cell) for cell in cells
    ]
    loose = [bool(vocabulary.spellings(cell)) for cell in cells]
    return sum(map(max, exact, loose)), sum(exact)


def _looks_like_macro(title: str) -> bool:
    return title.isupper() and bool(NAME.fullmatch(title))


def _parameter_columns(titles: list[str], path: Path, vocabulary: Vocabulary) -> dict[str, str]:
    """A title in capitals counts even if the kernel lacks it: a system header may read NDEBUG."""
    respelt = vocabulary.respelt(list(filter(NAME.fullmatch, titles)))
    found = {t: respelt.get(t, t) for t in titles if t in respelt or _looks_like_macro(t)}
    if not found:
        raise PtxscopeError(f"{path}: no column names a macro; add a header such as `TILE,time_ms`")
    if len(set(found.values())) < len(found):
        raise PtxscopeError(f"{path}: two columns differ only in letter case; remove one")
    return found


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


def _unit(text: str) -> str | None:
    return next(filter(microseconds_in, _words(text)), None)


def _holds_units(cells: Cells, time: str | None) -> bool:
    """A row of units, under the header, has a dash for what has no unit."""
    if any(re.search(r"\d", text) for text in cells.values()):
        return False
    return "-" in cells.values() or bool(time and _unit(cells.get(time, "")))


def _is_time(title: str) -> bool:
    words = _words(title)
    if not all(w in _TIME_WORDS or _OF_A_TIME.fullmatch(w) or _unit(w) for w in words):
        return False
    # A lone `s` or `NS` is more likely to be a parameter.
    has_unit = _unit(title) and (len(words) > 1 or title in ("ms", "us", "seconds"))
    return bool(has_unit or _TIME_WORDS.intersection(words))


def _time_column(header: Sequence[str], path: Path) -> str | None:
    found = list(filter(_is_time, header))
    if len(found) > 1:
        raise PtxscopeError(f"{path}: `{found[0]}` and `{found[1]}` both hold times; keep one")
    return next(iter(found), None)


def _decimal_marks(texts: Mapping[str, list[str]], delimiter: str) -> dict[str, str | None]:
    """A column's own numbers decide; then the other columns'; then the separator."""
    own = {
        title: decimal_mark(_UNIT_AT_THE_END.sub("", text) for text in column)
        for title, column in texts.items()
    }
    has_commas = any("," in text for column in texts.values() for text in column)
    # Spreadsheets write semicolons where the comma is taken.
    usual = next(filter(None, own.values()), "," if delimiter == ";" and has_commas else None)
    return {title: mark or usual for title, mark in own.items()}


def _integer_columns(
    parameters: Mapping[str, str],
    texts: Mapping[str, list[str]],
    marks: Mapping[str, str | None],
    vocabulary: Vocabulary,
) -> list[str]:
    """The columns of whole numbers that were saved as floats, as NumPy and pandas save them.

    C tells 8.0 from 8, so a column stays as it is if its points look meant: every cell has one,
    the launch file does not use it, and the file does not give every number a point.
    """
    values = {
        title: [numbers_in(text).get(marks[title] or ".") for text in texts[title]]
        for title in parameters
    }
    has_points_throughout = len(values) > 1 and not any(
        isinstance(value, int) for column in values.values() for value in column
    )
    found = []
    for title, column in values.items():
        floats = [value for value in column if isinstance(value, float)]
        is_size = parameters[title] in vocabulary.in_launch
        looks_meant = len(floats) == len(column) and not is_size and not has_points_throughout
        if floats and all(map(float.is_integer, floats)) and not looks_meant:
            found.append(title)
    return found


def _number(text: str, mark: str | None) -> int | float:
    """With no known mark, a point is a decimal point."""
    values = numbers_in(text)
    if mark is None and "," in text and len(values) > 1:
        raise ValueError(f"`{text}` could be a fraction or thousands; write 1.234 or 1234")
    if (number := values.get(mark or ".")) is None:
        raise ValueError(f"`{cut(text, 40)}` is no number here; write each like 1{mark or '.'}25")
    return number


def _value(text: str, title: str, columns: _Columns) -> int | float | str:
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise ValueError(f"{title} is `{text}`, a spreadsheet's error; give a value, or none")
    if not _NUMBER.fullmatch(text):
        return _TRUTHS.get(text.lower(), text)
    number = _number(text, columns.marks[title])
    return int(number) if title in columns.integers else number


def _is_remark(time: str) -> bool:
    """Whether a time is a word, such as `pending`, that tells of no failure."""
    return not (time.lower() in NO_TIME or FAILURE.search(time) or re.search(r"[\d#]", time))


def _variant(cells: Cells, columns: _Columns) -> Variant:
    """Raises ValueError with a message for the user. An empty cell defines nothing."""
    parameters: Parameters = {
        name: _value(cells[title], title, columns)
        for title, name in columns.parameters.items()
        if cells.get(title)
    }
    time = cells.get(columns.time, "") if columns.time else ""
    if not columns.time or time.lower() in NO_TIME or _is_remark(time):
        return Variant(parameters)
    if FAILURE.search(time):
        return Variant(parameters, has_failed=True)
    number, unit, *_ = _UNIT_AT_THE_END.split(time)
    if not (_NUMBER.fullmatch(number) and (unit_us := microseconds_in(unit or columns.unit))):
        raise ValueError(f"`{cut(time, 40)}` is no time; write 1.25, 1.25 ms, `failed` or nothing")
    return timed(parameters, _number(number, columns.marks[columns.time]), unit_us)
