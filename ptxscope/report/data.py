"""Results as JSON and CSV."""

import csv
import io
import json
from collections.abc import Mapping, Sequence

import msgspec

from ptxscope.report.document import CONTROL, printable


def to_json(result: object) -> str:
    text = json.dumps(msgspec.to_builtins(result), indent=1, ensure_ascii=False)
    # JSON must escape only the ASCII controls, and a terminal obeys others too.
    return CONTROL.sub(lambda m: m[0] if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text) + "\n"


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    buffer = io.StringIO()
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)
    return buffer.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    text = "\n".join(map(printable, value.split("\n")))
    # A spreadsheet would run this as a formula.
    return f"'{text}" if value.lstrip().startswith(("=", "+", "-", "@")) else text
