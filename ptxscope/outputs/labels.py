"""Where a case came from, and where it ran."""

from dataclasses import dataclass, field

from ptxscope.launch.expressions import Shape

CPU = "cpu"


@dataclass(frozen=True, eq=False)
class Label:
    """Where a case came from. The observations of one case share one label."""

    shape: Shape = field(default_factory=dict)
    caller: str = ""  # of a recorded launch: its test or host call
    is_guessed: bool = False  # so it may break a rule that the kernel's callers keep
    is_searched: bool = False  # then a value counts only where the old side's is finite
    words: str = ""  # what is special about a searched input
    is_affected: bool = True  # by the change; not so a specialisation that the edit missed
