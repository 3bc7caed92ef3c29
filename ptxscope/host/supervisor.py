"""Runs a command as its parent, and sees that none of the command's processes outlives it.

It is a script of its own, so that it can clean up even when ptxscope is killed. Its first argument
is a socket: when that closes it stops the command, and on it it reports how the command ended.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2  # between SIGTERM and SIGKILL
_POLL_SECONDS = 0.02


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            state, parent = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":  # a zombie has ended already
                children.setdefault(int(parent), []).append(int(name))
    found = [os.getpid()]
    for each in found:
        found += children.get(each, ())
    return found[1:]


def _stop_descendants() -> int:
    """Stops every descendant, and returns how many.

    An orphan becomes a child of this process, so none is missed.
    """
    deadline, told = time.monotonic() + _GRACE_SECONDS, set[int]()
    while True:
        is_late = time.monotonic() > deadline
        for each in _descendants():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if is_late or each not in told:
                    os.kill(each, signal.SIGKILL if is_late else signal.SIGTERM)
                    told.add(each)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return len(told)
        if time.monotonic() > deadline + _GRACE_SECONDS:  # one that is not ours to signal
            return len(told)
        time.sleep(_POLL_SECONDS)


def _wait(command: int, control: int) -> int | None:
    """Returns the command's status, negative for a signal; or None if it is to be stopped."""
    while not select.select([control], [], [], _POLL_SECONDS)[0]:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def main() -> None:
    control = int(sys.argv[1])
    with open(control, "rb", closefd=False) as stream:
        request = json.loads(stream.readline())
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:  # a handler is not inherited; this is
            signal.signal(number, lambda *_: None)
    reply: dict[str, object]
    try:
        command = subprocess.Popen(request["words"], env=request["environment"], close_fds=True)
    except OSError as error:
        reply = {"error": error.strerror}
    else:
        reply = {"status": _wait(command.pid, control), "stopped": _stop_descendants()}
    with contextlib.suppress(OSError):
        os.write(control, json.dumps(reply).encode())


if __name__ == "__main__":
    main()
