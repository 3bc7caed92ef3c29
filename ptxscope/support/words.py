"""Phrases that messages and reports share."""

from collections.abc import Iterable, Mapping, Sequence

_LONGEST_CONTRAST = 80


def plural(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{ending}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    import difflib  # only for a mistake

    known = list(choices)
    if not known:
        return "there are none to choose from, so add it"
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"did you mean `{close[0]}`?" if close else f"use one of {', '.join(known[:30])}"


def show_shape(shape: Mapping[str, int | float] | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (shape or {}).items())


def cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}..."


def contrasted(old: str, new: str, separator: str) -> tuple[str, str]:
    """Two long lists in brackets, without the items that both begin or end with."""
    if len(old) + len(new) <= _LONGEST_CONTRAST:
        return old, new
    before, after = (each[1:-1].split(separator) for each in (old, new))
    head, tail = list[str](), list[str]()
    for end, mark in ((0, head), (-1, tail)):
        while min(len(before), len(after)) > 1 and before[end] == after[end]:
            del before[end], after[end]
            mark[:] = ["..."]
    first, second = (f"({separator.join([*head, *each, *tail])})" for each in (before, after))
    return first, second


def first_few(items: Sequence[str], most: int | None) -> str:
    """`a, b and 3 more`; with None, all of them."""
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if most and len(items) > most else shown
