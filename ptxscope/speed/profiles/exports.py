"""The launches in an export, whichever of Nsight Compute's layouts it has.

The details page and summaries have a row for each metric. The raw page has a column for each, with
the units in a second row or in brackets. The graphical tool can save that table on its side.
"""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import read_text
from ptxscope.support.tables import separator

HOW_TO_EXPORT = "export it with `ncu --import REPORT.ncu-rep --csv --page raw`"
_NAME_TITLES = ("mangled name", "demangled name", "kernel name", "function name")  # the best first
_VALUE_TITLES = ("metric value", "average")
_LAUNCH_TITLES = ("id", "process id", "grid size", "block size", "device name", "cc", "invocations")
_HEADER = re.compile(r'(?i)(?:kernel|function|mangled) name *"? *[,;\t]')
_HEADER_ON_SIDE = re.compile(r' *"?ID"? *[,;\t] *"?\d')
_UNENDED_OUTPUT = re.compile(r'^[^"]*[^,;\t"](?="(Process )?ID")')
_WHOLE = re.compile(r"\d+(\.0)?")  # pandas saves a column with a gap in it as floats
_TITLE_WITH_UNIT = re.compile(r"(.*?)\s*\[([^\[\]]*)\]")
_LABEL_WITH_NAME = re.compile(r".* \((\w+_\w+[\w.]*)\)")


class MetricValue(NamedTuple):
    text: str
    unit: str
    line: int


@dataclass
class ProfiledLaunch:
    kernel: str
    facts: dict[str, str]  # under _LAUNCH_TITLES
    metrics: dict[str, MetricValue] = field(default_factory=dict)  # by name or label, in lower case

    @property
    def invocations(self) -> int:
        """A summary's rows stand for many launches."""
        return int(re.sub(r"\D", "", self.facts.get("invocations", ""))[:18] or 1)


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Table(NamedTuple):
    titles: list[str]  # in lower case
    rows: list[_Row]


def read(path: Path) -> list[ProfiledLaunch]:
    if path.suffix in (".ncu-rep", ".ncu-repz", ".nsight-cuprof-report"):
        raise PtxscopeError(f"{path}: is a binary report; {HOW_TO_EXPORT}")
    text = read_text(path)
    launches = [each for table in _tables(text, path) for each in _launches(table, path)]
    if any(each.metrics for each in launches):
        return launches
    if complaint := re.search(r"^==(?:ERROR|WARNING)== *(.{1,200})", text, re.MULTILINE):
        raise PtxscopeError(f"{path}: holds no launch; profile again. ncu said: {complaint[1]}")
    raise PtxscopeError(f"{path}: has no table of kernels and metrics; {HOW_TO_EXPORT}")


def _tables(text: str, path: Path) -> Iterator[_Table]:
    """Starts a table at each header, since runs get appended to one file.

    Lines are split one by one: the program's own output lies between them, with any quotes.
    """
    tables: list[list[_Row]] = []
    delimiter = ","
    for number, line in enumerate(lines := text.split("\n"), 1):
        is_on_side = tables and _is_on_side(tables[-1])  # each title then starts a row
        if _HEADER_ON_SIDE.match(line) or (not is_on_side and _HEADER.search(line)):
            line = _UNENDED_OUTPUT.sub("", line)
            delimiter = separator(line)
            tables.append([])
        if tables:
            tables[-1].append(_Row(number, _cells(line, delimiter, f"{path}:{number}")))
    if tables and lines[-1].startswith('"') and lines[-1].count('"') % 2:
        raise PtxscopeError(f"{path}:{len(lines)}: the row is cut short; {HOW_TO_EXPORT}")
    for rows in tables:
        if _is_on_side(rows):
            yield _upright(rows)
        else:
            yield _Table([title.lower() for title in rows[0].cells], rows[1:])


def _cells(line: str, delimiter: str, place: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise PtxscopeError(f"{place}: {error}; {HOW_TO_EXPORT}") from None
    return [cell.strip() for cell in cells]


def _is_on_side(rows: list[_Row]) -> bool:
    return len(rows[0].cells) > 1 and rows[0].cells[1].isdigit()


def _upright(rows: list[_Row]) -> _Table:
    filled = (row.cells for row in rows if row.cells)
    titles, *columns = itertools.zip_longest(*filled, fillvalue="")
    launches = [_Row(rows[0].line, list(column)) for column in columns]
    return _Table([title.lower() for title in titles], launches)


def _launches(table: _Table, path: Path) -> Iterator[ProfiledLaunch]:
    split = [_TITLE_WITH_UNIT.fullmatch(title) for title in table.titles]
    titles = [
        found[1] if found else whole for found, whole in zip(split, table.titles, strict=True)
    ]
    units = {found[1]: found[2] for found in split if found}
    name_title = next((title for title in _NAME_TITLES if title in titles), None)
    value_title = next((title for title in _VALUE_TITLES if title in titles), None)
    if not name_title:
        return
    launches: dict[object, ProfiledLaunch] = {}
    for line, cells in table.rows:
        row = dict(zip(titles, cells, strict=False))
        if not _is_launch(row, name_title):
            if not launches and len(cells) > 1 and not row.get(name_title, "?"):
                units |= {title: unit for title, unit in row.items() if unit}
            continue
        if (value_title or titles[-1]) not in row:
            raise PtxscopeError(f"{path}:{line}: the row is cut short; {HOW_TO_EXPORT}")
        facts = {title: row[title] for title in _LAUNCH_TITLES if row.get(title)}
        key = (row[name_title], *facts.values()) if value_title else len(launches)
        launch = launches.setdefault(key, ProfiledLaunch(row[name_title], facts))
        if value_title:
            reading = MetricValue(row[value_title], row.get("metric unit", ""), line)
            launch.metrics.setdefault(_metric_name(row.get("metric name", "")), reading)
        else:
            metrics = (title for title in row if "_" in title)
            launch.metrics = {
                name: MetricValue(row[name], units.get(name, ""), line) for name in metrics
            }
    yield from launches.values()


def _is_launch(row: dict[str, str], name_title: str) -> bool:
    """False for the row of units, a section's own small table and the program's output."""
    numbers = (row[title] for title in ("id", "process id") if title in row)
    return len(row) > 1 and bool(row.get(name_title)) and all(map(_WHOLE.fullmatch, numbers))


def _metric_name(text: str) -> str:
    both = _LABEL_WITH_NAME.fullmatch(text)
    return (both[1] if both else text).lower()
