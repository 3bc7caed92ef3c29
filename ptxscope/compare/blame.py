"""Chooses the source line to show for a change, helped by the edits between the two sources."""

import functools
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from rapidfuzz import fuzz

from ptxscope.compare.align import aligned
from ptxscope.compare.outline import Outlines, Statement
from ptxscope.inputs.sources import Place, Sources, Where
from ptxscope.results import Located, Side

_NUMBER = re.compile(r"(?<![\w.])(0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_ALIKE_PERCENT = 50  # a line less like an old one than this is new, not edited
_LARGEST_REWRITE = 2500  # old lines times new lines; past it, lines pair by position


def located(sources: Sources, place: Place | None, side: Side | None = None) -> dict[str, Any]:
    """The fields of results.Located."""
    if place is None:
        return {}
    return {
        "file": sources.short_name(place.path),
        "line": place.line,
        "path": sources.shown_path(place.path),
        "source": sources.text(place),
        "side": side,
    }


class Blame:
    def __init__(self, old: Sources, new: Sources) -> None:
        self.old, self.new = old, new
        self._line_keys: dict[tuple[Where, bool], Place | None] = {}
        self._fields: dict[tuple[Place | None, Side], dict[str, Any]] = {}
        self.outlines = {"old": Outlines(old), "new": Outlines(new)}

    @functools.cached_property
    def _edits(self) -> tuple[dict[Place, Place], dict[Place, Place | None]]:
        """Each surviving old line's new place, and each edited new line's old one."""
        moved: dict[Place, Place] = {}
        edited: dict[Place, Place | None] = {}
        for old_path, new_path in self.file_pairs():
            before, after = self.old.code_lines[old_path], self.new.code_lines[new_path]
            old_places = [Place(old_path, n) for n, text in enumerate(before, 1) if text]
            new_places = [Place(new_path, n) for n, text in enumerate(after, 1) if text]
            gone: list[Place] = []
            come: list[Place] = []
            keys = _keys(self.old, old_places), _keys(self.new, new_places)
            for tag, left, right in [*aligned(old_places, new_places, *keys), ("equal", [], [])]:
                if tag != "equal":
                    gone += left
                    come += right
                    continue
                edited |= dict.fromkeys(come)
                for old, new in self._rewritten(gone, come):
                    moved[old], edited[new] = new, old
                moved |= zip(left, right, strict=True)
                gone, come = [], []
        return moved, edited

    def _rewritten(self, gone: list[Place], come: list[Place]) -> Iterable[tuple[Place, Place]]:
        if len(gone) == len(come) or len(gone) * len(come) > _LARGEST_REWRITE:
            return zip(gone, come, strict=False)
        scores = [
            (fuzz.ratio(self.old.text(a) or "", self.new.text(b) or ""), a, b)
            for a in gone
            for b in come
        ]
        pairs: dict[Place, Place] = {}
        for score, old, new in sorted(scores, reverse=True):
            if score >= _ALIKE_PERCENT and old not in pairs and new not in pairs.values():
                pairs[old] = new
        return pairs.items()

    def file_pairs(self) -> list[tuple[str, str]]:
        old, new = list(self.old.texts), list(self.new.texts)
        pairs = list(zip(old[:1], new[:1], strict=False))
        old, new = old[1:], new[1:]
        for old_key, new_key in (
            (self.old.short_name, self.new.short_name),
            (os.path.basename, os.path.basename),
        ):
            partners = {new_key(path): path for path in new}
            for path in list(old):
                if (partner := partners.pop(old_key(path), None)) is not None:
                    pairs.append((path, partner))
                    old.remove(path)
                    new.remove(partner)
        return [*pairs, (old[0], new[0])] if len(old) == len(new) == 1 else pairs

    def forward(self, old: Place) -> Place | None:
        """Maps an old line to its new place, or to None if it was deleted."""
        if old.path not in self.old.texts:
            return old
        lines, line = self.old.code_lines[old.path], old.line
        while 1 < line <= len(lines) and not lines[line - 1]:  # compilers do name blank lines
            line -= 1
        now = self._edits[0].get(Place(old.path, line))
        return now and Place(now.path, now.line + old.line - line)

    def line_key(self, where: Where, is_old: bool) -> Place | None:
        if (where, is_old) not in self._line_keys:
            places = (self.old if is_old else self.new).places(where)
            key = None if not places else self.forward(places[0]) if is_old else places[0]
            self._line_keys[where, is_old] = key
        return self._line_keys[where, is_old]

    def choose(self, new: Iterable[Where], old: Iterable[Where] = ()) -> tuple[Place | None, Side]:
        """The first candidate that was edited, else the first."""
        options: list[tuple[Place, Side]] = [(p, "new") for w in new for p in self.new.places(w)]
        for place in (place for where in old for place in self.old.places(where)):
            now = self.forward(place)
            options.append((now, "new") if now else (place, "old"))
        touched = (each for each in options if each[1] == "old" or each[0] in self._edits[1])
        return next(touched, options[0] if options else (None, "new"))

    def is_edited(self, place: Place | None) -> bool:
        return place in self._edits[1]

    @property
    def edited(self) -> Collection[Place]:
        return self._edits[1].keys()

    def edited_on(self, side: Side) -> Iterable[Place]:
        """One side's edited lines. A rewritten line counts on the new side only."""
        if side == "new":
            return self.edited
        texts = set(self.new.texts.values())
        changed = (path for path, text in self.old.texts.items() if text not in texts)
        lines = ((p, n, line) for p in changed for n, line in enumerate(self.old.code_lines[p], 1))
        return (Place(p, n) for p, n, line in lines if line and not self.forward(Place(p, n)))

    def text_before(self, place: Place) -> str | None:
        """What an edited line was; None if it is new."""
        before = self._edits[1].get(place)
        return before and self.old.text(before)

    def statement(self, place: Place, side: Side) -> Statement | None:
        return self.outlines[side].of(place.path).at.get(place.line)

    def literal(self, old: str, new: str) -> Place | None:
        """The one edited line on which the number `old` became `new`, as in a `#define`."""
        found = [
            now
            for now, before in self._edits[1].items()
            if before
            and _has_number(self.new.code_lines[now.path][now.line - 1], new)
            and _has_number(self.old.code_lines[before.path][before.line - 1], old)
        ]
        return found[0] if len(found) == 1 else None

    def mention(self, pattern: str, near: Place | None) -> Place | None:
        """The edited line closest to `near` that matches, or that matched before its edit."""
        found = [
            now
            for now, before in self._edits[1].items()
            if re.search(pattern, f"{self.new.text(now)} {self.old.text(before) if before else ''}")
        ]
        path, line = near or ("", 0)
        return min(found, key=lambda each: (each.path != path, abs(each.line - line)), default=None)

    def fields(self, place: Place | None, side: Side = "new") -> dict[str, Any]:
        if (place, side) not in self._fields:
            self._fields[place, side] = located(
                self.old if side == "old" else self.new, place, side
            )
        return dict(self._fields[place, side])

    def line_of(self, item: Located) -> tuple[Place, Side] | None:
        """The reverse of `fields`, for the user's own files."""
        side = item.side or "new"
        path = self._real_paths.get((item.path, side))
        return (Place(path, item.line), side) if path and item.line else None

    @functools.cached_property
    def _real_paths(self) -> dict[tuple[str | None, Side], str]:
        sides: dict[Side, Sources] = {"old": self.old, "new": self.new}
        return {(s.shown_path(p), side): p for side, s in sides.items() for p in s.texts}


def _keys(sources: Sources, places: list[Place]) -> Iterator[str]:
    """Each line without the spacing that means nothing. In Python, indentation does."""
    for path, number in places:
        line = sources.lines[path][number - 1]
        indent = line[: len(line) - len(line.lstrip())] if path.endswith(".py") else ""
        yield indent + sources.code_lines[path][number - 1].replace(" ", "")


def _has_number(line: str, shown: str) -> bool:
    def size(text: str) -> float:
        return abs(float.fromhex(text) if "x" in text.lower() else float(text))

    if shown.endswith("inf"):
        return bool(re.search(r"\binf\b|INFINITY|_INF|infinity", line))
    try:
        return any(math.isclose(size(n), size(shown), rel_tol=1e-6) for n in _NUMBER.findall(line))
    except (ValueError, OverflowError):
        return False
