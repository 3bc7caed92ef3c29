"""Harsh contents for a buffer, which the search tries in place of its own."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
_ROW_STEP = 37


@dataclass(frozen=True)
class Normal:
    scale: float = 1
    centre: float = 0
    sign: int = 0  # 1 or -1 keeps every value on that side of the centre

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        draws = random.standard_normal(tame.size)
        return self.centre + self.scale * (self.sign * np.abs(draws) if self.sign else draws)


@dataclass(frozen=True)
class Decades:
    """Either sign, and sizes spread evenly over these powers of ten."""

    low: float
    high: float

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        signs = random.choice([-1, 1], tame.size)
        return signs * 10 ** random.uniform(self.low, self.high, tame.size)


@dataclass(frozen=True)
class Integers:
    low: int
    high: int  # included
    unit: float = 1  # what each is multiplied by

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        wide = np.uint64 if self.high >= 2**63 else np.int64
        draws = random.integers(self.low, self.high, tame.size, wide, endpoint=True)
        return draws if self.unit == 1 else draws * self.unit


@dataclass(frozen=True)
class Among:
    """These values, in a share of the places. The rest keep what they had."""

    choices: tuple[int | float, ...]
    share: float = 1
    where: Literal["anywhere", "leading", "trailing"] = "anywhere"  # in each row

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        drawn = random.integers(0, len(self.choices), tame.size)
        column, span = places % row, math.floor(row * self.share)
        if self.where == "anywhere":
            is_replaced = random.random(tame.size) < self.share
        else:
            is_replaced = column < span if self.where == "leading" else column >= row - span
        return np.where(is_replaced, np.array(self.choices, tame.dtype)[drawn], tame)


@dataclass(frozen=True)
class Once:
    """Each of these values that the buffer lacks, in one of its first places."""

    choices: tuple[int | float, ...]

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        choices = np.array(self.choices, tame.dtype)
        lacking = choices[~np.isin(choices, tame)]
        values, is_first = tame.copy(), places < lacking.size
        values[is_first] = lacking[places[is_first]]
        return values


@dataclass(frozen=True)
class Repeated:
    """Indices in order, each several times."""

    times: int

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        return tame - tame % self.times


@dataclass(frozen=True)
class AllButOne:
    """One value in every place of each row but one, which moves from row to row."""

    value: float

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        rows, column = np.divmod(places, row)
        return np.where(column == (row // 2 + rows * _ROW_STEP) % row, tame, self.value)


@dataclass(frozen=True)
class Ramp:
    """Values that rise or fall along each row."""

    step: int | float

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        return self.step * (places % row - row // 2)


@dataclass(frozen=True)
class Shuffled:
    """The buffer's own values, shuffled. With `may_repeat` they are drawn with replacement."""

    may_repeat: bool = False

    def values(self, random: np.random.Generator, tame: Array, places: Array, row: int) -> Array:
        return random.choice(tame, tame.size, replace=self.may_repeat)


ALL_MASKED = Among((-math.inf,))
Pattern: TypeAlias = (
    Normal | Decades | Integers | Among | Once | Repeated | AllButOne | Ramp | Shuffled
)
