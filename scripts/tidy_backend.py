"""Runs clang-tidy on PyTorch's backend. Its arguments are clang-tidy and PyTorch's folder."""

import subprocess
import sys
from pathlib import Path

from ptxscope.host.torch import backend_build
from ptxscope.support import scratch

_LEFT_OUT = (
    "-bugprone-suspicious-include",  # its files are compiled as one
    "-bugprone-throwing-static-initialization",  # only if memory runs out as it loads
    "-modernize-use-override",  # which hooks are virtual depends on PyTorch's release
    "-performance-no-int-to-ptr",  # a stream's number is its handle
)

tidy, package = sys.argv[1:]
with scratch.folder() as place:
    *flags, source = backend_build.prepare(Path(package), place)
    options = "--quiet", "--config-file=.clang-tidy", f"--checks={','.join(_LEFT_OUT)}"
    sys.exit(subprocess.call([tidy, *options, source, "--", *flags]))
