"""Runs one command to its end, with the emulator as its GPU."""

import contextlib
import json
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.hardware import descriptions
from ptxscope.hardware.architectures import DEFAULT_ARCH, normalise
from ptxscope.host.server import serving
from ptxscope.host.session import Observer, Session
from ptxscope.options import Options
from ptxscope.results import Ending, ProgramRun
from ptxscope.support import scratch
from ptxscope.support.redaction import redacted_words
from ptxscope.support.words import plural
from ptxscope.toolchain import tools

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_LONGEST_WAIT = 1e8  # seconds that `select` takes


class Streams(NamedTuple):
    """A command's standard streams. None makes it share ptxscope's."""

    stdin: int | None = None
    stdout: IO[bytes] | int | None = None
    stderr: IO[bytes] | None = None


class Interrupted(KeyboardInterrupt):
    def __init__(self, result: ProgramRun) -> None:
        self.result = result  # up to that moment


def run(
    command: Sequence[str], options: Options, streams: Streams, observer: Observer | None = None
) -> ProgramRun:
    """Raises Interrupted on Ctrl-C."""
    with session_for(options, observer) as session:
        words = [built(command[0], session), *command[1:]]
        try:
            with serving(session) as environment:
                ending = supervised(words, session, environment, streams)
        except KeyboardInterrupt as interrupt:
            result = session.result(redacted_words(command), Ending(how="interrupted"))
            raise Interrupted(result) from interrupt
        return session.result(redacted_words(command), ending)


def device_for(options: Options) -> tuple[descriptions.DeviceDescription, str]:
    """The GPU that a program sees, and its architecture."""
    if len(options.arch) > 1:
        raise PtxscopeError(f"--arch {','.join(options.arch)}: a program has one GPU; name one")
    device = descriptions.find(options.device) if options.device else None
    arch = normalise(options.arch[0]) if options.arch else (device and device.arch) or DEFAULT_ARCH
    return device or descriptions.nearest(arch), arch


@contextlib.contextmanager
def session_for(options: Options, observer: Observer | None = None) -> Iterator[Session]:
    device, arch = device_for(options)
    with scratch.folder() as folder:
        yield Session(options, device, arch, folder, observer)


def built(program: str, session: Session, folder: Path = Path()) -> str:
    """The executable of a `.cu` file; any other program as it is."""
    if not program.lower().endswith(".cu"):
        return program
    from ptxscope.host.cudart.source_programs import build_program

    return str(build_program(folder / program, session))


def supervised(
    words: Sequence[str],
    session: Session,
    environment: Mapping[str, str | None],
    streams: Streams,
    folder: Path | None = None,
) -> Ending:
    """Runs a command. However that ends, none of its processes is left."""
    ours, theirs = socket.socketpair()
    with theirs:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", _SUPERVISOR, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            cwd=folder,
            **streams._asdict(),
        )
    with ours, ours.makefile("rb") as replies:
        try:
            request = {"words": words, "environment": tools.environment(environment)}
            ours.sendall(json.dumps(request).encode() + b"\n")
            seconds = min(session.options.program.run_timeout or _LONGEST_WAIT, _LONGEST_WAIT)
            select.select([ours], [], [], seconds)
        finally:
            ours.shutdown(socket.SHUT_WR)
            supervisor.wait()
        reply = json.loads(replies.read() or "null") or {"status": supervisor.returncode}
    if "error" in reply:
        raise PtxscopeError(
            f"{redacted_words(words)[0]}: cannot run it ({reply['error']}); check the command"
        )
    if (status := reply["status"]) is None:
        return Ending(how="timed_out")
    if count := reply.get("stopped"):
        session.note(f"stopped {plural(count, 'process')} that the command left running")
    if status >= 0:
        return Ending(how="exited", status=status)
    names = {each.value: each.name for each in signal.Signals}
    return Ending(how="killed", signal=names.get(-status, f"signal {-status}"))
