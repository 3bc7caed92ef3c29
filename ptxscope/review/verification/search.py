"""The inputs that are tried after the reference's own: other sizes, harsh data, other weights."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.dtypes import is_float
from ptxscope.launch.patterns import Shuffled
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.search.contents import HARSH, Contents
from ptxscope.review.verification import integers
from ptxscope.review.verification.attempts import Attempt, Input, Pair
from ptxscope.review.verification.sizes import Sizes
from ptxscope.support.files import read_text
from ptxscope.support.words import first_few, show_shape

_SHARES = 8  # of --max-steps; the sizes, the integers and the floats get one each
_CHEAP = 32  # so many cheap attempts fit in a share
_GROWTH = 4  # from one cap on the sizes to the next
_MOST_INTEGERS = 32  # attempts, so that the floats get their share of --search
_FEWEST_HARSH = 3  # however costly
_USUAL_IGNORE_INDEX = -100  # PyTorch's losses have it, whether or not a model means to
_SHUFFLED = Contents("shuffled", True, lambda _: Shuffled())


def search(pair: Pair, first: Attempt, varies_sizes: bool) -> Iterator[Attempt]:
    """Yields further attempts. It goes on after a failure, so the caller stops it."""
    steps = int(pair.session.options.running.max_steps) // _SHARES
    base = first if first.agrees else None
    if varies_sizes:
        cheap = steps // _CHEAP
        if not (base and base.cost <= cheap):
            for attempt in _capped(pair, first.input, cheap):
                yield attempt
                if attempt.agrees and not (base and attempt.cost > max(base.cost, cheap)):
                    base = attempt
        spent = 0
        for sizes in _ragged(first, base, steps) if base else ():
            if spent < steps:
                yield (attempt := _at(pair, first.input, sizes))
                spent += attempt.cost
    if base:
        yield pair.attempt(Input(base.input.sizes, base.input.seed + 1))
        yield from _summed(pair, base.input)
        yield from _integers(pair, base, steps)
        yield from _data(pair, base, steps)
        yield from _weights(pair, base.input)


def _at(pair: Pair, given: Input, sizes: Sizes) -> Attempt:
    """A candidate may refuse a size by raising. It may not be wrong in silence."""
    attempt = pair.attempt(Input(sizes, given.seed))
    if not (attempt.refusal and attempt.fails):
        return attempt
    return _demanding(attempt, f"other sizes than {show_shape(sizes)} ({attempt.refusal})")


def _demanding(attempt: Attempt, demand: str) -> Attempt:
    return attempt._replace(seen=[Observation(label=attempt.input.label, demand=demand)])


def _capped(pair: Pair, given: Input, cheap: int) -> Iterator[Attempt]:
    """The sizes under a cap, which rises while they are cheap, or else falls to 1."""
    cap, largest = _GROWTH, max(given.sizes.values(), default=0)
    while cap < largest:
        yield (attempt := _at(pair, given, {n: min(size, cap) for n, size in given.sizes.items()}))
        if (attempt.agrees and attempt.cost * _GROWTH > cheap) or (
            attempt.call and attempt.call.sampled
        ):
            break
        cap *= _GROWTH
    if cap == _GROWTH and largest > 1:
        yield _at(pair, given, dict.fromkeys(given.sizes, 1))


def _ragged(first: Attempt, base: Attempt, steps: int) -> Iterator[Sizes]:
    """Sizes that no tile divides, then 1, and then each just past the reference's own."""
    given, sizes = first.input.sizes, dict(base.input.sizes)
    found = [{name: max(size - 1, 1) for name, size in sizes.items()}]
    found += [sizes | {name: size + 1} for name, size in sizes.items()]
    found += [sizes | {name: 1} for name in sizes]
    for name, size in given.items():
        thin = {other: min(each, 2) for other, each in sizes.items()} | {name: size + 1}
        # Work grows at least in step with each of the other sizes, and at most as this one's cube.
        bounds = [base.cost * (thin[name] / sizes[name]) ** 3]
        if first.agrees:
            bounds.append(first.cost * math.prod(thin.values()) / math.prod(given.values()))
        if min(bounds) <= steps:
            found.append(thin)
    yield from (each for n, each in enumerate(found) if each not in [given, sizes, *found[:n]])


def _summed(pair: Pair, base: Input) -> Iterator[Attempt]:
    """`sum` hands a backward one element, expanded to the result's shape."""
    if pair.has_backward:
        attempt = pair.attempt(
            Input(base.sizes, base.seed, words="the gradient of a sum", upstream="sum")
        )
        is_refused = attempt.refusal and attempt.fails
        yield _demanding(attempt, "a dense gradient of its result") if is_refused else attempt


def _integers(pair: Pair, base: Attempt, steps: int) -> Iterator[Attempt]:
    """Each input takes its turn alone, since the reference may refuse the values of another."""
    tensors = {n: each for n, each in base.tensors.items() if each.size and not _is_data(each)}
    specials = pair.special_values(base.input) if tensors else {}
    turns = (_of_integers(pair, base, name, specials.get(name, [])) for name in tensors)
    rounds = itertools.chain.from_iterable(itertools.zip_longest(*turns))
    most = max(steps // max(base.cost, 1), _FEWEST_HARSH * len(tensors))
    yield from itertools.islice(filter(None, rounds), min(most, _MOST_INTEGERS))


def _of_integers(pair: Pair, base: Attempt, name: str, specials: list[int]) -> Iterator[Attempt]:
    drawn, limits, seed = base.tensors[name], base.ranges.get(name), base.input.seed

    def holding(words: str, values: Array) -> Attempt:
        return pair.attempt(
            Input(base.input.sizes, seed, words=f"`{name}` {words}", contents={name: values})
        )

    is_unnamed = "ignore_index" not in read_text(pair.reference.path)
    for words, values, demand in integers.fillings(drawn, limits, specials, seed):
        attempt = holding(words, values)
        if (
            is_unnamed
            and _USUAL_IGNORE_INDEX in specials
            and _USUAL_IGNORE_INDEX in np.setdiff1d(values, drawn)
        ):
            demand = f"no {_USUAL_IGNORE_INDEX}, which PyTorch's losses ignore"
        if not attempt.fails:
            yield attempt
        elif demand or attempt.refusal:
            yield _demanding(attempt, f"`{name}` to have {demand or 'other values'}")
        elif limits or integers.is_sorted(drawn) or not _needs_order(holding, drawn, seed):
            yield attempt
        else:
            yield _demanding(attempt, f"the structure that get_inputs gives `{name}`")
            return


def _needs_order(holding: Callable[[str, Array], Attempt], drawn: Array, seed: int) -> bool:
    """A kernel for causal masks need not take others."""
    return holding("shuffled", np.random.default_rng(seed).permutation(drawn.reshape(-1))).fails


def _data(pair: Pair, base: Attempt, steps: int) -> Iterator[Attempt]:
    plain = Input(base.input.sizes, base.input.seed)
    if not (tensors := {name: each for name, each in base.tensors.items() if _is_data(each)}):
        return
    names, keeps_zeros = _listed(tensors), False

    def holding(kind: Contents) -> Attempt:
        contents = {name: _filled(name, each, kind, plain.seed) for name, each in tensors.items()}
        words = f"{names} {kind.words}"
        if keeps_zeros:
            contents = {
                n: np.where(x == 0, x, contents[n].reshape(x.shape)) for n, x in tensors.items()
            }
            words += ", with the given zeros kept"
        return pair.attempt(Input(plain.sizes, plain.seed, words=words, contents=contents))

    # What a module should make of a NaN is seldom meant, and PyTorch's own kernels differ on it.
    harsh = [each for each in HARSH if each.for_floats and not each.has_nan]
    for kind in harsh[: max(steps // max(base.cost, 1), _FEWEST_HARSH)]:
        attempt = holding(kind)
        # A kernel for triangular matrices need not take others.
        if attempt.fails and not keeps_zeros and (shuffled := holding(_SHUFFLED)).fails:
            yield _demanding(shuffled, f"the structure that get_inputs gives {names}")
            keeps_zeros = True
            if holding(_SHUFFLED).fails:
                return
            attempt = holding(kind)
        yield attempt


def _weights(pair: Pair, base: Input) -> Iterator[Attempt]:
    """It comes last, since the modules keep them."""
    names, unnamed = pair.move_weights(base.seed)
    if not names:
        return
    attempt = pair.attempt(Input(base.sizes, base.seed, words=f"{_listed(names)} at other values"))
    if attempt.fails and unnamed:
        message = f"it agrees only while {_listed(unnamed)} of the reference keeps its first value"
        lack = missing("doubtful-demand", message, "give the candidate a weight of that name")
        attempt = attempt._replace(seen=[dataclasses.replace(lack, label=attempt.input.label)])
    yield attempt


def _listed(names: Iterable[str]) -> str:
    return first_few([f"`{name}`" for name in names], 3)


def _is_data(tensor: Array) -> bool:
    """Integers, and floats that are all whole, may be indices, labels or masks."""
    if not is_float(tensor.dtype.name):
        return False
    values = tensor.astype(np.float64)
    return bool((values != np.round(values)).any())


def _filled(name: str, tensor: Array, kind: Contents, seed: int) -> Array:
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    pattern = kind.pattern(Buffer(name, tensor.dtype.name, tensor.shape, "normal"))
    tame, row = tensor.reshape(-1).astype(np.float64), math.prod(tensor.shape[-1:])
    with np.errstate(all="ignore"):
        return pattern.values(random, tame, np.arange(tame.size), row).astype(tensor.dtype)
