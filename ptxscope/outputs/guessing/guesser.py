"""Guesses a small launch from a kernel's signature, bounds and accesses.

Each candidate is tried with oversized buffers, at one round size and one ragged. The first under
which the kernel runs cleanly is kept, and its buffers are then cut to what it touched. A race
is no fault of the guess's if the kernel's next version runs cleanly under it.
"""

from pathlib import Path

from ptxscope.emulator.runs import Budget
from ptxscope.errors import PtxscopeError
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch.plan import Plan, bind
from ptxscope.launch.side_run import SideRun
from ptxscope.launch.spec import LaunchSpec
from ptxscope.outputs.execution import EmulatedRun, execute
from ptxscope.outputs.guessing import tight_launches
from ptxscope.outputs.guessing.candidates import candidates, names_used
from ptxscope.support.words import cut

STEPS = 1_500_000_000  # about two seconds, for all the guessing in one diff
_STEPS_FOR_A_RUN = STEPS // 200  # what setting one up is taken to cost
NAME = Path("the guessed launch")
TOO_LONG = "it runs too long"
UNLIKE = "the two sides take different launches"
_UNSYNCHRONISED = ("race", "barrier", "stale-read")


class Guesser:
    def __init__(self, seed: int = 0) -> None:
        self.seed, self.steps_left = seed, STEPS
        self.last_cost = 0  # of the launch that was kept
        self.obstacle = ""  # why there is no guess, in a few words
        self._failures: list[SideRun] = []  # of the candidates for one kernel

    def guess(self, kernel: Kernel, successor: Kernel | None = None) -> LaunchSpec | None:
        """A launch that fits the kernel, and its next version if there is one."""
        self._failures = []
        launches = [each for each in candidates(kernel, successor) if plans_of(kernel, each)]
        shared = [each for each in launches if not successor or plans_of(successor, each)]
        for launch in shared:
            if runs := self._try(kernel, launch):
                return self._refined(kernel, launch, runs)
            failure = self._failures[-1]
            is_racy = failure.fault_kind in _UNSYNCHRONISED
            if successor and is_racy and (runs := self._try(successor, launch)):
                return self._refined(successor, launch, runs)
            if self.steps_left <= 0 or (failure.skipped and not failure.is_over_budget):
                break
        if shared:
            self.obstacle = _in_a_few_words(self._failures)
        else:
            self.obstacle = UNLIKE if launches else "no launch that was tried fits the kernel"
        return None

    def run(self, kernel: Kernel, plan: Plan) -> EmulatedRun:
        # A quarter, since the comparison itself needs as much again on each side.
        done = execute(kernel, plan, self.seed, Budget(max(self.steps_left // 4, 1)))
        self.steps_left -= done.steps + _STEPS_FOR_A_RUN
        return done

    def _refined(self, kernel: Kernel, launch: LaunchSpec, runs: list[EmulatedRun]) -> LaunchSpec:
        filled = tight_launches.with_tables(launch, target_of(kernel), runs[0])
        if filled != launch and (again := self._try(kernel, filled)):
            launch, runs = filled, again
        launch = tight_launches.fitted(launch, runs)
        # A kernel that reads the size of the grid most likely strides over it.
        for passes in (3, 1) if "%nctaid.x" in names_used(kernel) else (1,):
            spread = tight_launches.grid_from_size(launch, passes)
            if (
                spread
                and (again := self._try(kernel, spread))
                and tight_launches.is_covered(spread, again[0])
            ):
                return tight_launches.fitted(spread, again)
        return launch

    def _try(self, kernel: Kernel, launch: LaunchSpec) -> list[EmulatedRun] | None:
        runs = []
        for plan in plans_of(kernel, launch):
            runs.append(done := self.run(kernel, plan))
            if done.run.fault or done.run.skipped or not done.run.written:
                self._failures.append(done.run)
                return None
        self.last_cost = sum(run.steps for run in runs)
        return runs


def plans_of(kernel: Kernel, launch: LaunchSpec) -> list[Plan]:
    """Binds a launch at each shape. Returns [] if it does not fit the kernel."""
    target = target_of(kernel)
    try:
        return [bind(launch, target, shape, NAME) for shape in launch.check_shapes]
    except PtxscopeError:
        return []


def _in_a_few_words(failures: list[SideRun]) -> str:
    """Says why every guess failed: by the likeliest, unless the emulator lacks something."""
    first, last = failures[0], failures[-1]
    if last.skipped and not last.is_over_budget:
        return cut(last.skipped, 100)
    if first.fault:
        return f"it faults ({first.fault_kind}) under the likeliest launch"
    return TOO_LONG if first.is_over_budget else "it writes nothing"
