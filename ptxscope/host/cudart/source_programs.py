"""Builds a `.cu` file that is given as the command."""

import re
import tempfile
from pathlib import Path

from ptxscope.host.cudart import service
from ptxscope.host.session import Session
from ptxscope.toolchain import nvcc, tools

_TARGET_FLAG = re.compile(r"-arch|-gencode|--gpu-architecture|--generate-code")
_LIBRARIES = ("-lcublas", "-lcublasLt", "-lcuda")  # ours, so they are always there


def build_program(source: Path, session: Session) -> Path:
    """Builds a program, and returns its executable, which lasts as long as the session."""
    options = session.options.compiling
    flags = [*(f"-I{each}" for each in options.include), *map(nvcc.define_flag, options.define)]
    flags += options.flags
    if not any(map(_TARGET_FLAG.match, flags)):
        # Given `-arch=sm_90a`, nvcc would build for plain sm_90 too, which has no `wgmma`.
        virtual = session.arch.replace("sm_", "compute_")
        flags += [f"-arch={virtual}", f"-code={session.arch},{virtual}"]
    scratch = Path(tempfile.mkdtemp(dir=session.folder))
    environment = service.environment(session)
    built = nvcc.link_program(
        source, [*flags, *_LIBRARIES], tools.find_nvcc(), scratch, environment
    )
    return built.rename(scratch / source.stem)
