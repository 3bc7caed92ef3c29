"""The `outputs` signal, and the work that each side did on the CPU."""

from typing import Literal, get_args

from msgspec import Struct

from ptxscope.results.common import Located, Origin, Outcome

OutputsVerdict = Literal["fault", "differ", "not_run", "same"]

FaultKind = Literal[
    "out-of-bounds",
    "misaligned",
    "race",
    "barrier",
    "deadlock",
    "endless",
    "unwritten",
    "stale-read",
    "assert",
    "refused",  # a launch, by CUDA
    "tuning",  # an autotuner's configurations disagree, or its trials alter an input
    "command",  # it fails
    "gpu",  # a benchmark's launch faults there
    "no-kernel",  # none of a candidate's own produced its result
    "altered-input",  # by a candidate
]
FaultSide = Literal["old", "new", "both"]
Right = Literal["old", "new", "both", "neither"]

# docs/reference/verdicts.md says what each means.
GapKind = Literal[
    "no-launch",
    "not-run",
    "no-result",
    "needs-gpu",
    "engines-disagree",
    "guess-differs",
    "old-fault",
    "out-of-steps",
    "never-ran",
    "never-compiled",
    "stale-build",
    "not-kept",
    "unpaired",
    "other-inputs",
    "unread",
    "other-reads",
    "other-text",
    "command-fails",
    "sampled",
    "doubtful-demand",
    "unproven-order",
    "unwritten-read",
]
GAP_KINDS: tuple[GapKind, ...] = get_args(GapKind)

OUTPUTS_WORST_FIRST: tuple[OutputsVerdict, ...] = ("fault", "differ", "not_run", "same")


class Witness(Struct, frozen=True, kw_only=True):
    """The worst element of a difference, and what replays it."""

    shape: dict[str, int | float]
    seed: int
    buffer: str
    index: tuple[int, ...]
    old: int | float | str  # a string when not finite
    new: int | float | str
    differing: int
    values: int
    probe: str | None = None  # in words, the searched input that failed

    @property
    def element(self) -> str:
        return f"{self.buffer}[{','.join(map(str, self.index))}]" if self.index else self.buffer


class Gap(Located, frozen=True, kw_only=True):
    """Something that could hide a difference."""

    kind: GapKind
    message: str
    remedy: str


class LaunchCounts(Struct, frozen=True, kw_only=True):
    """How many of one kernel's launches were recorded and compared."""

    old: int
    new: int
    distinct: int  # pairs of them, leaving out those repeated on unchanged inputs
    compared: int  # of those pairs


class Outputs(Struct, frozen=True, kw_only=True):
    verdict: OutputsVerdict
    outcome: Outcome = "unknown"  # under the `outputs` gate
    gaps: tuple[Gap, ...] = ()
    launch: Origin | None = None
    device: str | None = None  # that gave the verdict
    inputs: dict[str, int] = {}  # how many each device ran
    side: FaultSide | None = None
    reason: str | None = None
    fault_kind: FaultKind | None = None
    values: Literal["same", "differ"] | None = None  # where they could be compared beside a fault
    witness: Witness | None = None
    reference: str | None = None  # the function that it was checked against
    guess: str | None = None  # a guessed launch, as a launch file
    caller: str | None = None  # of the recorded launch that decided it: its test, or host line
    recorded: LaunchCounts | None = None
    tried: int | None = None  # inputs that both sides ran, less those that a change cannot affect
    stricter: tuple[str, ...] = ()  # what the new side demands that the old did not
    right: Right | None = None  # by the launch's `reference`
    # Where a fault lies, as in Located.
    file: str | None = None
    line: int | None = None
    path: str | None = None
    source: str | None = None
    calls: tuple[Located, ...] = ()  # through which that line was inlined, innermost first

    @property
    def has_launch(self) -> bool:
        """Whether the launch is the user's. A guess may break a rule that real callers keep."""
        return self.launch in ("file", "recorded")

    @property
    def is_inherited(self) -> bool:
        """Both sides have the fault, and the change makes no value differ."""
        return self.side == "both" and self.values != "differ"

    @property
    def is_fix(self) -> bool:
        """The old side alone faults or disagrees with the reference, and nothing else differs."""
        is_mended = self.side == "old" and self.values != "differ"
        return self.right == "new" or (is_mended and self.outcome != "failed")

    @property
    def is_wrong(self) -> bool:
        is_odd = self.verdict in ("fault", "differ") and not self.is_fix
        return is_odd or self.outcome == "failed"


class LineWork(Struct, frozen=True, kw_only=True):
    file: str | None
    line: int | None
    instructions: int  # PTX instructions, summed over threads
    flops: dict[str, int]  # by type
    bytes_requested: int  # of global memory
    bytes_distinct: int  # those read plus those written, each counted once


class Work(Struct, frozen=True, kw_only=True):
    """What one side did on the CPU at one shape."""

    shape: dict[str, int | float]
    instructions: int
    flops: dict[str, int]
    bytes_requested: int
    bytes_distinct: int
    lines: tuple[LineWork, ...]

    @property
    def totals(self) -> dict[str, int]:
        """The totals, under the names that they have in `delta`."""
        return {
            "executed_instructions": self.instructions,
            "executed_flops": sum(self.flops.values()),
            "executed_bytes_requested": self.bytes_requested,
            "executed_bytes_distinct": self.bytes_distinct,
        }


class LineDelta(Located, frozen=True, kw_only=True):
    instructions: int
    flops: int
    bytes_requested: int
    bytes_distinct: int


class Executed(Struct, frozen=True, kw_only=True):
    old: Work
    new: Work
    lines: tuple[LineDelta, ...]  # those whose work changed, the largest change first
