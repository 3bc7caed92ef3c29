"""Writes TOML as people do, with tomlkit: a line for each key, and small tables inline."""

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Item


def document(
    table: Mapping[str, Any],
    comments: Sequence[str] = (),
    *,
    line_each: Sequence[str] = (),
    sections: str | None = None,
) -> str:
    """`line_each` names the lists and tables whose entries get a line each.

    `sections` names a list of tables that is written as `[[name]]`.
    """
    page = tomlkit.document()
    for comment in comments:
        for line in comment.splitlines():
            page.add(tomlkit.comment("".join(c if c.isprintable() else "?" for c in line)))
    _fill(page, {key: value for key, value in table.items() if key != sections}, line_each)
    if sections and sections in table:
        entries = tomlkit.aot()
        for each in table[sections]:
            _fill(entry := tomlkit.table(), each, line_each)
            entries.append(entry)
        page.add(sections, entries)
    return page.as_string()


def assignment(key: str, value: Any) -> str:
    """One `key = value`, for a message to suggest."""
    return document({key: value}).rstrip()


def _fill(target: Any, table: Mapping[str, Any], line_each: Sequence[str]) -> None:
    for key, value in table.items():
        if key not in line_each:
            target.add(key, _inline(value))
        elif isinstance(value, Mapping):
            for name, each in value.items():
                target.add(tomlkit.key([key, name]), _inline(each))
        else:
            target.add(key, _inline(value).multiline(True))


def _inline(value: Any) -> Any:
    item: Item
    if isinstance(value, Mapping):
        item = tomlkit.inline_table()
        item.update({key: _inline(each) for key, each in value.items()})
    elif isinstance(value, list | tuple):
        item = tomlkit.array()
        item.extend(map(_inline, value))
    else:
        item = tomlkit.item(value)
    return item
