"""The two ways in which a run ends early."""


class Fault(Exception):
    """The kernel did something wrong. `thread` counts from the start of the batch."""

    def __init__(self, message: str, thread: int, other: tuple[int, int] | None = None) -> None:
        super().__init__(message)
        self.thread = int(thread)
        self.other = other  # in a race: the other thread, counted over the grid, and its step
        self.racy_buffer: str | None = None  # the label, if the race is over a global load


class CannotRun(Exception):
    """The executor does not know an instruction, or ran out of budget. It never guesses."""
