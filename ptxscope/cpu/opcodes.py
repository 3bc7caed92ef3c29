"""An opcode taken apart, and what the tables of arithmetic give back for one."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptxscope.cpu.formats import TYPES, UNSIGNED, Array, bits, halves, pack
from ptxscope.cpu.stops import CannotRun

INTEGERS = [f"{letter}{size}" for letter in "us" for size in (16, 32, 64)]
BITS = ["b16", "b32", "b64"]


class Opcode:
    """Each modifier must be taken by the code that gives it meaning; one left over is unknown."""

    def __init__(self, text: str, sources: int = 0, rough: bool = False) -> None:
        self.text, self.sources, self.rough = text, sources, rough
        self.name, *words = text.split(".")
        self.types = [word for word in words if word in TYPES]
        self.left = [word for word in words if word not in TYPES]

    def take(self, *choices: str) -> str | None:
        word = next((word for word in self.left if word in choices), None)
        if word:
            self.left.remove(word)
        return word

    def need(self, *choices: str) -> str:
        if word := self.take(*choices):
            return word
        raise self.unknown()

    def type(self, allowed: Collection[str]) -> str:
        if len(self.types) != 1 or self.types[0] not in allowed:
            raise self.unknown()
        return self.types[0]

    def ignore(self, *prefixes: str) -> None:
        """For hints that cannot change a result."""
        self.left = [word for word in self.left if not word.startswith(prefixes)]

    def unknown(self) -> CannotRun:
        return CannotRun(f"the CPU executor does not know `{self.text}`")

    def finish(self) -> None:
        if self.left:
            raise CannotRun(f"the CPU executor does not know `.{self.left[0]}` in `{self.text}`")


# Given the values and the masks of their unwritten bits, the mask of the result's.
Spread = Callable[[Sequence[Array], Sequence[Array]], Array]


class Rule(NamedTuple):
    """A pure instruction. Without `spread`, any unwritten bit spoils the whole result."""

    compute: Callable[..., Any]
    sources: Sequence[str]
    results: Sequence[str]
    spread: Spread | None = None
    flops: tuple[str, int] | None = None  # the type, and how many for one thread


def uniform(compute: Callable[..., Array], kind: str, count: int) -> Rule:
    return Rule(compute, [kind] * count, [kind])


def moving(rule: Rule, data: int) -> Rule:
    """For an instruction that only moves the bits of its first `data` sources about."""

    def spread(values: Sequence[Array], masks: Sequence[Array]) -> Array:
        carried = [
            mask.view(value.dtype) for value, mask in zip(values, masks[:data], strict=False)
        ]
        moved = bits(rule.compute(*carried, *values[data:]))
        for mask in masks[data:]:
            moved = moved | ones_where(mask != 0, moved.dtype)
        return moved

    return rule._replace(spread=spread)


def ones_where(condition: Array, dtype: np.dtype[Any]) -> Array:
    return condition if dtype.kind == "b" else -condition.astype(UNSIGNED[dtype.itemsize])


def paired(rule: Rule, packed: str) -> Rule:
    """The rule for one element, applied to both halves of a packed type."""
    kind = packed.removesuffix("x2")

    def compute(*values: Array) -> Array:
        low, high = zip(*(halves(value, kind) for value in values), strict=True)
        return pack(rule.compute(*low), rule.compute(*high))

    def spread(values: Sequence[Array], masks: Sequence[Array]) -> Array:
        either = np.bitwise_or.reduce(np.broadcast_arrays(*masks))
        half = f"u{4 * either.itemsize}"
        return pack(*(ones_where(part != 0, part.dtype) for part in halves(either, half)))

    flops = rule.flops and (rule.flops[0], 2 * rule.flops[1])
    return Rule(compute, [packed] * len(rule.sources), [packed], spread, flops)
