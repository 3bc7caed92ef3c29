"""What a file of variants says, whatever its format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ptxscope.toolchain.cache import digest

Parameters: TypeAlias = dict[str, int | float | str]

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)  # of a macro
# T4 files spell it "miliseconds".
_UNITS = {
    r"ns(ec)?s?|nanosec(ond)?s?": 1e-3,
    r"[uµμ]s(ec)?s?|microsec(ond)?s?": 1.0,
    r"ms(ec)?s?|mill?isec(ond)?s?": 1e3,
    r"s|sec(ond)?s?": 1e6,
}
NO_TIME = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")
# What tuners and people write in place of the time of a variant that did not work.
FAILURE = re.compile(
    r"fail|err|invalid|illegal|incorrect|wrong|mismatch|crash|abort|fault|exception|killed|hang"
    r"|timed?[ _-]?out|out[ _]?of|too[ _]|exceed|overflow|unsupported|skip|compil"
    r"|^(oom|dnf|x|inf(inity)?)$",
    re.IGNORECASE,
)
DEFAULT_UNIT = "ms"  # Kernel Tuner's
_FAILURE_TIME = 1e20  # what older versions of Kernel Tuner record for a variant that failed


class Variant(NamedTuple):
    parameters: Parameters
    recorded_us: float | None = None
    has_failed: bool = False  # when it was tuned

    @property
    def key(self) -> str:
        """Identifies the variant, whichever file lists it."""
        return repr(sorted(self.parameters.items()))


@dataclass(frozen=True)
class VariantList:
    variants: list[Variant]
    gpu: str | None = None  # that the times were recorded on
    kernel: str | None = None
    is_kernel_tuners: bool = False
    notes: tuple[str, ...] = ()
    booleans: frozenset[str] = frozenset()  # parameters that were defined as True or False
    problem_size: tuple[int, ...] = ()  # that the times were recorded for


def microseconds_in(unit: str) -> float | None:
    """The microseconds in one `unit`, or None if the word is no unit of time."""
    spelt = unit.strip().lower()
    return next((size for words, size in _UNITS.items() if re.fullmatch(words, spelt)), None)


def timed(parameters: Parameters, time: float, unit_us: float) -> Variant:
    """Tuners mark a failure with a time that no run could take."""
    if math.isfinite(time) and 0 < time < _FAILURE_TIME:
        return Variant(parameters, time * unit_us)
    return Variant(parameters, has_failed=True)


def shuffled(variants: Sequence[Variant], seed: int) -> list[Variant]:
    """A variant's place depends on it alone, so other files and larger samples take it too."""
    return sorted(variants, key=lambda variant: digest(seed, variant.key))


def show(parameters: Parameters) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items())
