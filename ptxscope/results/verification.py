"""What `verify` gives."""

from msgspec import Struct

from ptxscope.results.common import SCHEMA, Located, Outcome
from ptxscope.results.outputs import Outputs


class TriedInput(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    shape: dict[str, int | float]  # the sizes that the search may vary
    seed: int
    probe: str | None  # in words, what the search put in the tensors
    is_searched: bool  # otherwise it is the reference's own
    is_sampled: bool  # only some blocks ran
    reason: str | None


class VerifiedKernel(Located, frozen=True, kw_only=True):
    """A kernel's launches on the reference's own input, without an autotuner's trials."""

    name: str
    launches: int
    estimated_us: float | None  # by the model, for all of them; it is no measurement
    limit: str | None  # of the longest
    reason: str | None  # why there is no estimate


class Verification(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    outcome: Outcome
    reference: str
    candidate: str
    device: str
    arch: str
    outputs: Outputs  # the reference is its old side, and the candidate its new
    inputs: tuple[TriedInput, ...]  # the reference's own comes first
    kernels: tuple[VerifiedKernel, ...]
    estimated_us: float | None  # the kernels' sum, which leaves out `pytorch_operations`
    pytorch_operations: tuple[str, ...] | None  # that the candidate leaves to PyTorch
    has_backward: bool | None  # of its own; None if that was not looked for
    gradients: tuple[str, ...]  # that were compared, such as `weight.grad`
    notes: tuple[str, ...]
