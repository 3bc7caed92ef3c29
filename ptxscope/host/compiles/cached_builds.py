"""Makes one object file of a command's build, from the cache where it can.

Under a review, the audit library runs this in place of nvcc. Its arguments are then the session's
folder and nvcc's command.
"""

import json
import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.host.compiles import objects, twins
from ptxscope.host.compiles.objects import Compile, CompileFailed, Outputs

TWINS_LOG = "twins"  # in the session's folder
OUTPUTS_VARIABLE = "PTXSCOPE_OUTPUTS"  # a log of what a revision's build writes
_VARIABLE = "PTXSCOPE_COMPILER"  # as in cudart/client/audit.cpp


def environment(session: Path) -> dict[str, str]:
    """Returns the variable that sends a command's nvcc through the cache, whatever its path."""
    words = sys.executable, "-P", "-m", __name__, str(session)
    script = session / "nvcc-cached"
    script.write_text(f'#!/bin/sh\nunset {_VARIABLE}\nexec {shlex.join(words)} "$@"\n')
    script.chmod(0o700)
    return {_VARIABLE: str(script)}


def build(job: Compile, outputs: Outputs, use_cache: bool) -> None:
    """Exits as the compiler does, if that fails."""
    os.environ.pop(_VARIABLE, None)
    try:
        made = _cached(job) if use_cache and job.is_cacheable else job.run()
    except PtxscopeError as error:
        sys.exit(f"ptxscope: {error}")
    except CompileFailed as failure:
        sys.stderr.buffer.write(failure.said)
        sys.exit(failure.status)
    if made.twins:
        with Path(job.session, TWINS_LOG).open("ab", buffering=0) as log:
            log.write(json.dumps(made.twins).encode() + b"\n")
    if path := os.environ.get(OUTPUTS_VARIABLE):
        with open(path, "ab", buffering=0) as log:
            log.write(os.fsencode(f"{os.getcwd()}\0{outputs.object_file}\0"))
    try:
        outputs.write(made)
    except OSError as error:
        sys.exit(f"{job.compiler}: cannot write {error.filename} ({error.strerror})")


def _cached(job: Compile) -> objects.ObjectFile:
    identity, started = job.identity(), time.time_ns()
    if made := job.recall(identity):
        return made
    if copy := os.environ.get("PTXSCOPE_COPY"):
        made = twins.shared(job, twins.Trees(copy, os.environ["PTXSCOPE_REPOSITORY"]))
    job.keep(identity, made := made or job.run(), started)
    return made


def main(arguments: Sequence[str]) -> None:
    session, *command = arguments
    parsed = objects.parse(command, session)
    # A file of host code may use a precompiled header, which the compiler does not list.
    if not (parsed and parsed[0].is_cacheable and parsed[0].source.endswith(".cu")):
        os.execv(command[0], command)
    build(*parsed, use_cache=True)


if __name__ == "__main__":
    main(sys.argv[1:])
