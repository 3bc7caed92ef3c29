"""All that the services call: the emulated GPU's description, its launches and its faults."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ptxscope.hardware import descriptions
from ptxscope.host.launches import HostLaunch
from ptxscope.options import Options
from ptxscope.results import FaultKind

if TYPE_CHECKING:
    from ptxscope.emulator.checking import Outcome


@dataclass
class Session:
    """One run of one command. Its methods may be called from any thread."""

    options: Options
    device: descriptions.Device
    arch: str
    folder: Path  # private, and removed at the end
    status: int = 0

    def launch(self, launch: HostLaunch) -> "Outcome":
        """Leaves the results on the device. The caller passes on what the kernel printed."""
        from ptxscope.emulator.checking import check
        from ptxscope.emulator.lowering import lower
        from ptxscope.emulator.runs import Launch

        assert launch.kernel.function
        lowered = lower(launch.module.module, launch.kernel.function)
        outcome = check(
            Launch(
                launch.module,
                lowered,
                launch.grid,
                launch.block,
                launch.parameters,
                launch.shared_bytes,
                launch.is_cooperative,
            )
        )
        for fault in outcome.faults:
            self.fault(fault.kind, f"{launch.kernel.name}: {fault.message}", launch.caller)
        if outcome.obstacle:
            self.refuse(f"{launch.kernel.name}: {outcome.obstacle.message}", launch.caller)
        return outcome

    def fault(self, kind: FaultKind, message: str, caller: str = "") -> None:
        """One of the host's own, such as a copy out of range."""
        print(f"{caller}: {kind}: {message}", file=sys.stderr)
        self.status = self.status or 1

    def refuse(self, message: str, caller: str = "") -> None:
        """A call or launch that cannot be run here. The message gives the remedy."""
        print(f"{caller}: {message}", file=sys.stderr)
        self.status = 2

    def note(self, message: str) -> None:
        """Something that the summary should say once, and that changes no status."""
        print(message, file=sys.stderr)
