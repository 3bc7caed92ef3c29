"""Python's garbage collector."""

import contextlib
import gc
from collections.abc import Iterator

YOUNG_OBJECTS = 100_000  # between collections, since a review makes many and few are garbage


@contextlib.contextmanager
def relaxed() -> Iterator[None]:
    """For a call of the API, whose process is not ours."""
    before = gc.get_threshold()
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        yield
    finally:
        if before[0] != YOUNG_OBJECTS:  # or a thread that began meanwhile would restore ours
            gc.set_threshold(*before)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Pauses the collector, for work that makes very many objects and keeps them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
