"""Which of a candidate's gradients can be compared with the reference's, and which it lacks."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.outputs.observations import Observation, missing
from ptxscope.review.verification.accuracy import typical_size

_SUFFIX = ".grad"
_JUMP = 1e-4  # of a gradient, when the inputs move by a billionth


def names_in(tensors: Iterable[str]) -> list[str]:
    return [name for name in tensors if name.endswith(_SUFFIX)]


def lacking(
    plain: Mapping[str, Array],
    actual: Mapping[str, Array],
    unpaired: Collection[str],
    marked: Collection[str],
) -> Iterator[Observation]:
    """Judges each gradient that only the reference gives, unless that is all zeros."""
    for name in names_in(plain):
        if name in actual or not plain[name].any():
            continue
        owner = name.removesuffix(_SUFFIX)
        message = f"its backward gives no gradient for `{owner}`"
        if owner in unpaired:
            message = f"it has no parameter that starts as the reference's `{owner}`"
            remedy = "give it one, so that its gradient can be compared; or give --forward-only"
            yield missing("unpaired", message, remedy)
        elif owner.startswith("input.") and not marked:  # as for a loss's target, or a mask
            remedy = "in get_inputs, give `requires_grad=True` to just the inputs that take one"
            yield missing("doubtful-demand", message, remedy)
        else:
            yield Observation(values="differ", reason=message)


def is_unchecked(seen: Observation) -> bool:
    """Whether it is one of `lacking`'s gaps, which leave the other tensors to be searched."""
    return bool(seen.gap and seen.gap.kind in ("unpaired", "doubtful-demand"))


def paired(
    plain: Mapping[str, Array], actual: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Each side's tensors to compare. A gradient that only the candidate gives must be zero."""
    theirs = {name: np.zeros_like(actual[name]) for name in names_in(actual)}
    theirs |= {name: each for name, each in plain.items() if name in actual}
    shaped = {  # its parameter may hold the same values in another shape
        name: actual[name].reshape(theirs[name].shape)
        for name in names_in(actual)
        if actual[name].size == theirs[name].size
    }
    return theirs, dict(actual) | shaped


def jumps(exact: Mapping[str, Array], nudged: Iterable[Mapping[str, Array]]) -> bool:
    """Whether the input lies on a tie or a threshold, where more than one gradient is right."""
    with np.errstate(all="ignore"):
        return any(
            (abs(each[n] - exact[n]) > _JUMP * (abs(exact[n]) + typical_size(exact[n]))).any()
            for each in nudged
            for n in names_in(exact)
            if n in each
        )
