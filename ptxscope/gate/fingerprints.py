"""What a baseline keeps of a kernel's code: two digests, which depend on its format."""

from collections.abc import Sequence
from typing import NamedTuple

from ptxscope.compare import verdict
from ptxscope.compare.ptx_steps import PtxTranslator
from ptxscope.inputs.build import Kernel
from ptxscope.toolchain.cache import digest


class Fingerprints(NamedTuple):
    code: str  # of the canonical form
    machine: str  # of what else `identical` needs


def of(
    specialisations: Sequence[Kernel], translate: type[PtxTranslator] = PtxTranslator
) -> Fingerprints:
    codes, machines = zip(
        *(verdict.fingerprints(k, translate) for k in specialisations), strict=True
    )
    return Fingerprints(digest(*codes)[:16], digest(*machines)[:16])
