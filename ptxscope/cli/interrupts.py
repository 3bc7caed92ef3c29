"""Ctrl-C, SIGTERM and SIGHUP: wherever one lands, the command unwinds once and cleans up."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ptxscope.toolchain import tools

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RETRY_SECONDS = 0.1


class _Interrupt(KeyboardInterrupt):
    """Once a plain KeyboardInterrupt has passed through an `exec`, as in making a dataclass,
    CPython kills itself with SIGINT on exit, even if it was caught. A subclass is spared."""


def _is_unwinding() -> bool:
    error = sys.exception()
    while error and not isinstance(error, _Interrupt):
        error = error.__context__
    return error is not None


@contextmanager
def as_keyboard_interrupt() -> Iterator[None]:
    """After a signal the block ends in KeyboardInterrupt, whatever a library made of the first."""
    is_signalled = is_over = False

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        nonlocal is_signalled
        if is_over:
            return
        is_signalled = True
        tools.stop_for_good()
        # Python drops an exception raised in a finaliser, so it is raised until it takes hold.
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        if not _is_unwinding():
            raise _Interrupt

    report = sys.unraisablehook
    sys.unraisablehook = lambda dropped: None if is_signalled else report(dropped)
    try:
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, interrupt)
        yield
    finally:
        is_over = True
        for number in (*_SIGNALS, signal.SIGALRM):  # only the exit is left
            signal.signal(number, signal.SIG_IGN)
        if is_signalled:
            raise _Interrupt
