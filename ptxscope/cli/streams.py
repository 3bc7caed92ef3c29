"""Standard output and error that may be closed, full or piped to a reader that has left."""

import io
import os
import select
import sys
from typing import Any, TextIO

from ptxscope.errors import PtxscopeError

_STDOUT, _STDERR = 1, 2


class ReaderGone(Exception):
    """The reader of standard output left. click would turn a BrokenPipeError into status 1."""


class _Stream(io.FileIO):
    """Fails once, and then discards, so that Python's last flush cannot change the status."""

    has_failed = False

    def write(self, data: Any) -> int:
        if self.has_failed:
            return len(data)
        try:
            while (count := super().write(data)) is None:  # a full pipe that does not block
                select.select([], [self], [])
        except OSError as error:
            self.has_failed = True
            if self.fileno() == _STDERR:  # there is nowhere left to say so
                return len(data)
            if isinstance(error, BrokenPipeError):
                raise ReaderGone from None
            raise PtxscopeError(
                f"standard output: cannot write to it ({error.strerror}); name a file with -o"
            ) from None
        return count


def _guarded(descriptor: int, original: TextIO | None) -> TextIO:
    if original is None:
        # Closed. Its number must not go to the next file opened, and writing must still fail.
        os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
    return io.TextIOWrapper(
        io.BufferedWriter(_Stream(descriptor, "w", closefd=False)),
        encoding=original.encoding if original else "utf-8",
        errors="backslashreplace",
        line_buffering=True,
    )


def guard() -> None:
    sys.stdout, sys.stderr = _guarded(_STDOUT, sys.stdout), _guarded(_STDERR, sys.stderr)
