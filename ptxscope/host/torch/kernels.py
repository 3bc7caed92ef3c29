"""A kernel that Triton compiled in the user's process, tied to the files it was imported from."""

import os
import re
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import MAX_BLOCK_THREADS, WARP_SIZE
from ptxscope.hardware.occupancy import occupancy
from ptxscope.host.session import Session
from ptxscope.host.torch.messages import Compiled, Define, Keep, Measure, Recall, Resources
from ptxscope.inputs.build import Build, Kernel
from ptxscope.inputs.sources import Sources
from ptxscope.inputs.triton import module_of
from ptxscope.ptx.model import Module
from ptxscope.sass.cubin import Cubin
from ptxscope.support.files import decode, read_bytes
from ptxscope.toolchain import cache
from ptxscope.toolchain.nvcc import unescape_path

_TRITONS_OWN = re.compile(r"/triton/(language|experimental)/")
_MOST_HIDDEN = 2  # parameters, for its own scratch memory and its profiler's


def recall(request: Recall, use_cache: bool) -> Compiled:
    kept = cache.load(cache.digest("triton", request.key), Compiled) if use_cache else None
    return kept or Compiled()


def keep(request: Keep, use_cache: bool) -> None:
    if use_cache:
        cache.store(cache.digest("triton", request.key), request.compiled)


def measure(request: Measure, arch: str) -> Resources:
    machine = Cubin(request.cubin, request.name).kernels[request.name]
    sizes = range(MAX_BLOCK_THREADS, 0, -WARP_SIZE)
    held = ((size, occupancy(arch, size, machine.registers, 0)) for size in sizes)
    most_threads = next(size for size, resident in held if not resident or resident.blocks)
    return Resources(machine.registers, machine.stack_bytes or 0, most_threads)


def kernel_of(request: Define, session: Session) -> Kernel:
    arch, use_cache = session.arch, session.options.compiling.cache
    variant, main = request.variant, request.files[0]
    module = module_of(variant, Path(main), arch, use_cache)
    aliases = _aliases(module, request.files)
    files = list(dict.fromkeys([*request.files, *aliases.values()]))
    own = [main, *(name for name in files[1:] if not _TRITONS_OWN.search(name))]
    # A notebook's cell is no file.
    texts = {name: decode(read_bytes(Path(name))) if os.path.isfile(name) else "" for name in own}
    sources = Sources(texts, aliases, read=files)
    session.originals.replace_copies(sources)
    main = sources.main
    cubin, compiler = Cubin(variant.cubin, main), f"Triton {request.version}"
    (kernel,) = Build(
        Path(main), arch, compiler, cubin, module, sources, use_cache, variant
    ).kernels
    hidden = len(kernel.machine.parameters) - len(variant.parameters)
    if not 0 <= hidden <= _MOST_HIDDEN:
        raise PtxscopeError(
            f"{main}: {compiler} passes the arguments of `{kernel.name}` in a way that ptxscope "
            "does not know; use a release from 3.0 to 3.9"
        )
    return kernel


def _aliases(module: Module, files: list[str]) -> dict[str, str]:
    """Maps the PTX's files to the real ones.

    Triton's cache ignores paths, so the PTX may name other copies.
    """

    def nearest(named: str) -> str:
        """The file whose path ends most like this one."""
        path = Path(os.path.realpath(unescape_path(named)))
        endings = (os.sep + os.path.join(*path.parts[n:]) for n in range(1, len(path.parts)))
        return next((each for end in endings for each in files if each.endswith(end)), str(path))

    aliases = {named: nearest(named) for named in module.files.values()}
    (entry,) = module.kernels
    if entry.location:  # its own may have had another name too
        aliases[module.files[entry.location.file]] = files[0]
    return aliases
