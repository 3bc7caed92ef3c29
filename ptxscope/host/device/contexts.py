"""The driver's contexts. They share one device, and what each allocated goes with it."""

from dataclasses import dataclass, field

PRIMARY = 0x6FFF_0000_0000  # its handle; those that a program makes follow it


@dataclass
class Contexts:
    is_initialised: bool = False  # by `cuInit`, or by the runtime
    flags: dict[int, int] = field(default_factory=dict)  # of each that is active, by its handle
    primary_flags: int = 0
    primary_users: int = 0  # that have retained it
    is_runtime_using: bool = False
    _last: int = PRIMARY

    def create(self, flags: int) -> int:
        self._last += 16
        self.flags[self._last] = flags
        return self._last

    def start_primary(self) -> None:
        self.flags.setdefault(PRIMARY, self.primary_flags)

    def bind_for_runtime(self, stack: list[int]) -> None:
        """The runtime works in a thread's current context, or else makes the primary one so."""
        if not stack:
            stack.append(PRIMARY)
        if stack[-1] == PRIMARY:
            self.is_runtime_using = True
            self.start_primary()
