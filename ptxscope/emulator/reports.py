"""What the core says of a run."""

from msgspec import Struct

from ptxscope.support.core_interface import CoreEnum


class FaultCode(CoreEnum):
    """What a kernel did wrong, more finely than a result's `FaultKind` says."""


class Stop(CoreEnum):
    """Why the emulator could not go on."""


class ConflictKind(CoreEnum):
    """How two unordered accesses meet."""


class Access(Struct, frozen=True):
    site: int  # the operation's index in the program
    thread: int  # its block's place in the launch, then ten bits for its place in the block


class Conflict(Struct, frozen=True):
    kind: ConflictKind
    address: int
    earlier: Access
    later: Access


class CoreFault(Struct, frozen=True):
    code: FaultCode
    site: int
    thread: int
    address: int
    size: int  # of the access; for an undefined result, 1 if it lies where padding could
    local_offset: int
    local_size: int
    text: str  # in hexadecimal, as the remedy is
    other_site: int  # past the program if there is none
    other_thread: int
    remedy: str


class Use(Struct, frozen=True):
    """How a run used one allocation, in distinct bytes."""

    address: int
    read: int
    written: int
    end: int  # of the furthest access
    start: int = 0  # of the nearest
    is_strong: int = 0  # some access is atomic or volatile
    # The bounds of the stretches that it read, wrote, and accessed as atomic or volatile. There are
    # none unless the launch asked, or if the counts tell, or if there would be too many.
    stretches: tuple[bytes, ...] = ()
    leaves_views: int = 0  # some read lies outside those that the kernel was given


class RunReport(Struct, frozen=True):
    finished_blocks: int
    steps: int
    stop: Stop
    last_site: int
    has_suspects: int  # words that the next run will watch
    is_synchronising: int
    used_atomic_result: int
    read_clock: int
    faults: list[CoreFault]
    conflicts: list[Conflict]
    uses: list[Use]
    printed: str  # in hexadecimal, as the next is
    unknown: str  # what stopped it, if the operation does not say
    held: list[Access]  # the first that a seeded schedule held up at each site


def text_of(hexadecimal: str) -> str:
    return bytes.fromhex(hexadecimal).decode(errors="replace")
