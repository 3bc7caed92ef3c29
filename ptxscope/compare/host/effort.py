"""Bounds the work of a comparison. It counts steps, so a verdict is the same on any machine."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

TOO_LARGE, TOO_DEEP = "it is too large", "it is nested too deeply"


class NotComparable(Exception):
    """Its text says why."""


@dataclass
class Budget:
    steps: int  # that are left; a million take a second or two


_current = ContextVar[Budget | None]("budget", default=None)


@contextlib.contextmanager
def limited(steps: int) -> Iterator[Budget]:
    token = _current.set(budget := Budget(steps))
    try:
        yield budget
    finally:
        _current.reset(token)


def spend(steps: int = 1) -> None:
    if budget := _current.get():
        budget.steps -= steps
        if budget.steps < 0:
            raise NotComparable(TOO_LARGE)
