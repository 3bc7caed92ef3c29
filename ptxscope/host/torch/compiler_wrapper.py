"""What an extension's build runs as nvcc and as g++. It keeps each object file in the cache.

Its arguments are the emulated architecture, whether to use the cache, the session's folder, and
then the real compiler's command.
"""

import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ptxscope.host.compiles import cached_builds, objects
from ptxscope.host.device import toolkit
from ptxscope.host.torch import headers
from ptxscope.toolchain import cache, pytorch

_TARGET_FLAGS = dict.fromkeys(
    ["-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"], 1
)


def _retargeted(words: list[str], arch: str) -> list[str]:
    """Asks nvcc for one architecture, with PTX. Builds often ask for many, with no PTX."""
    plain = arch.removeprefix("sm_").rstrip("af")
    asked = re.findall(rf"_({plain}[af])\b", " ".join([arch, *objects.take(words, _TARGET_FLAGS)]))
    number = asked[0] if asked else plain
    return [*words, f"-gencode=arch=compute_{number},code=[sm_{number},compute_{number}]"]


def _without_home(words: list[str], session: str) -> list[str]:
    """Drops our CUDA_HOME's headers, which must not come before those of nvcc's own release."""
    flag = rf"\0(-isystem\0|-I\0?){re.escape(session)}/[^/\0]*/include\b"
    return re.sub(flag, "", "\0".join(["", *words])).split("\0")[1:]


def main(arguments: Sequence[str]) -> None:
    arch, caching, session, *command = arguments
    if not (parsed := objects.parse(command, session)):
        os.execv(command[0], command)
    (job, outputs), use_cache = parsed, caching == "1"
    source = Path(job.source).absolute()
    flags = [f"-I{pytorch.HEADERS / 'watching'}", *_without_home([*job.flags], session)]
    last = [f"-idirafter{each}" for each in (toolkit.include_folder(), pytorch.HEADERS)]
    if source.suffix == ".cu":
        flags, last = _retargeted(flags, arch), [f"-Xcompiler={each}" for each in last]
        if use_cache and source.is_relative_to(session):
            flags.append(f"-I{source.parent}")
            source = cache.lasting_copy(source)  # device code names it, and may be cached
    job = dataclasses.replace(
        job,
        flags=[*flags, *last],
        source=str(source),
        shortcuts=headers.choices,
        version=Path(headers.__file__).read_bytes(),
    )
    cached_builds.build(job, outputs, use_cache)


if __name__ == "__main__":
    main(sys.argv[1:])
