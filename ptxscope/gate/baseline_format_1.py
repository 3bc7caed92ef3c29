"""Reads the fingerprints in baselines that releases 0.1.0 and 0.2.0 wrote.

Their `code` and `machine` are of a looser canonical form than today's. 0.2.0 added `exact`, which
is what `code` now is.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ptxscope.compare.ptx_steps import PtxTranslator
from ptxscope.compare.steps import Leaf, Step
from ptxscope.gate import fingerprints
from ptxscope.gate.fingerprints import Fingerprints
from ptxscope.inputs.build import Kernel
from ptxscope.ptx.model import Variable


class _Entry(msgspec.Struct):
    exact: str = ""


class _File(msgspec.Struct):
    kernels: list[_Entry] = []


class _LooseTranslator(PtxTranslator):
    waiting = frozenset()

    def _may_race_async(self, step: Step) -> bool:
        return not (step.reads and isinstance(step.reads[0], Leaf))

    def _dynamic_shared(self, named: Variable) -> Variable:
        return named


def upgrade(document: dict[str, Any]) -> Callable[[Sequence[Kernel]], Fingerprints]:
    """Moves each `exact` into `code`, and returns the way to fingerprint kernels to match."""
    exact = [each.exact for each in msgspec.convert(document, _File).kernels]
    has_exact = all(exact)
    for entry, code in zip(document.get("kernels", ()), exact, strict=True):
        if has_exact:
            entry["code"] = code

    def fingerprints_of(specialisations: Sequence[Kernel]) -> Fingerprints:
        loose = fingerprints.of(specialisations, _LooseTranslator)
        return loose._replace(code=fingerprints.of(specialisations).code) if has_exact else loose

    return fingerprints_of
