"""What went wrong in a launch, or why it could not be run, with the words for it."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ptxscope.emulator import addresses
from ptxscope.emulator.lowering.program import Op
from ptxscope.emulator.lowering.specials import coordinates
from ptxscope.emulator.reports import (
    Access,
    Conflict,
    ConflictKind,
    CoreFault,
    FaultCode,
    RunReport,
    Stop,
    text_of,
)
from ptxscope.emulator.runs import Launch
from ptxscope.launch.spec import Triple
from ptxscope.ptx.model import Instruction
from ptxscope.results import FaultKind
from ptxscope.support.core_interface import CORE

_TITLE = re.compile(r"\w+(\.(async|bulk|tensor|reduce|mma_async|mma|cp|ld|st|\w+_group)\b(?!:))*")


@dataclass(frozen=True)
class Fault:
    """Something that the kernel did wrong; or, among the benign ones, a race with no effect."""

    kind: FaultKind
    message: str  # it names the thread
    instruction: Instruction | None
    thread: Triple
    block: Triple
    other: Instruction | None = None  # in a race: the access that the message names last
    label: str = ""  # of the memory that it touched
    is_partial: bool = False  # an unwritten result lies where a struct's padding could
    remedy: str = ""
    other_block: Triple | None = None  # in a race between two threads
    address: int = 0


@dataclass(frozen=True)
class Obstacle:
    """Why the emulator could not finish. It says nothing against the kernel."""

    kind: Literal["unsupported", "steps", "memory"]
    message: str
    instruction: Instruction | None = None


_MESSAGES: dict[FaultKind, dict[FaultCode, str]] = {
    "out-of-bounds": {
        FaultCode.OUT_OF_BOUNDS: "out of bounds: {thread} {verb} {place}",
        FaultCode.READ_ONLY: "{thread} writes {label}, which is read-only",
        FaultCode.OUTSIDE_VIEWS: "out of bounds: {thread} {verb} {element}'s storage, outside "
        "every view of it that the kernel was given",
        FaultCode.BAD_TARGET: "{thread} jumps to no function or case",
        FaultCode.BAD_FREE: "{thread} frees what malloc did not give, or frees it twice",
    },
    "misaligned": {FaultCode.MISALIGNED: "misaligned: {thread} {verb} {size} bytes at {byte}"},
    "stale-read": {
        FaultCode.STALE_READ: "stale read: {thread} loads through the read-only cache "
        "an element of {label} that the kernel has written",
    },
    "unwritten": {
        FaultCode.UNDEFINED_RESULT: "unwritten memory reaches a result: {thread} stores it to "
        "{element}",
        FaultCode.UNDEFINED_ADDRESS: "unwritten memory reaches an address in {thread}",
        FaultCode.UNDEFINED_BRANCH: "unwritten memory reaches a branch in {thread}",
    },
    "barrier": {
        FaultCode.OUTSIDE_MASK: "{thread} is not in the mask of its own warp operation",
        FaultCode.PARTIAL_WARP: "{opcode} needs a whole warp, but that of {thread} is not",
        FaultCode.SPLIT_BARRIER: "divergent barrier: {thread} waits here, and others of its warp "
        "at another",
        FaultCode.BAD_BARRIER: "{thread} names no barrier, or a count that is not of whole warps",
    },
    "deadlock": {
        FaultCode.STUCK_AT_BARRIER: "deadlock: {thread} waits at a barrier that can never complete",
        FaultCode.STUCK_IN_WARP: "deadlock: {thread} waits for lanes of its warp that never come",
        FaultCode.STUCK_POLLING: "deadlock: {thread} waits for a value that nothing will write",
        FaultCode.NOT_RESIDENT: "deadlock: {thread} waits for blocks that cannot start, "
        "since {room}",
    },
    "endless": {FaultCode.ENDLESS: "endless loop: {thread} comes back to the very same state"},
    "assert": {
        FaultCode.ASSERTION: "assert `{text}` fails in {thread}",
        FaultCode.TRAP: "{thread} traps",
    },
    "race": {FaultCode.ASYNC_RACE: "race on {label} in {thread}"},
}
_KINDS = {code: kind for kind, messages in _MESSAGES.items() for code in messages}


class _Verb(NamedTuple):
    present: str
    past: str


_READS, _WRITES = _Verb("reads", "read"), _Verb("writes", "wrote")
_VERBS = {"st": _WRITES, "atom": _Verb("updates", "updated")}


def _verb(op: Op, address: int) -> _Verb:
    if op.name == "copy":
        return _WRITES if addresses.is_shared(address) else _READS
    return _VERBS.get(op.name.partition(".")[0], _READS)


class _Thread(NamedTuple):
    position: Triple  # in its block
    block: Triple
    name: str


def _spelt(position: Triple, sizes: Triple) -> str:
    used = max((axis + 1 for axis, size in enumerate(sizes) if size > 1), default=1)
    return str(position[0]) if used == 1 else f"({','.join(map(str, position[:used]))})"


def _thread(launch: Launch, number: int) -> _Thread:
    place, within = divmod(number, 1 << CORE.kBlockShift)
    position = coordinates(within, launch.block)
    block = coordinates(launch.order[place], launch.grid)
    name = f"thread {_spelt(position, launch.block)} of block {_spelt(block, launch.grid)}"
    return _Thread(position, block, name)


def _title(op: Op) -> str:
    """The words that name an instruction, without those that only qualify it."""
    match = _TITLE.match(op.instruction.opcode) if op.instruction else None
    return match[0] if match else ""


def _room(launch: Launch) -> str:
    if not (held := launch.residency):
        return ""
    return (
        f"{held.device} holds only {held.blocks:,} of the {launch.blocks:,} at once "
        f"({held.blocks_on_each} on each of {held.multiprocessors} multiprocessors, limited by "
        f"{held.limit}); size the grid by its occupancy, or name another GPU with --device"
    )


def fault_of(launch: Launch, found: CoreFault) -> Fault:
    ops = launch.kernel.program.ops
    op = ops[found.site]
    other = ops[found.other_site] if found.other_site < len(ops) else Op("")
    kind, thread = _KINDS[found.code], _thread(launch, found.thread)
    place = addresses.named(launch, found.address, found.local_offset, found.local_size)
    fields = {
        "thread": thread.name,
        "other": _thread(launch, found.other_thread).name,
        "verb": _verb(op, found.address).present,
        "place": place.outside(),
        "label": place.label,
        "element": place.element,
        "byte": f"byte {place.offset} of {place.label}",
        "size": op.size or found.size,
        "opcode": _title(op),
        "other_opcode": _title(other),
        "other_remedy": other.remedy or "wait for it first",
        "text": text_of(found.text),
        "room": _room(launch),
    }
    has_own_message = found.text and found.code != FaultCode.ASSERTION
    message = text_of(found.text) if has_own_message else _MESSAGES[kind][found.code]
    if found.code == FaultCode.TRAP and _title(op) == "call":
        kind, limit = "out-of-bounds", launch.device.stack_bytes
        message = f"stack overflow: {{thread}} recurses past {limit:,} bytes (cudaLimitStackSize)"
    return Fault(
        kind,
        message.format_map(fields),
        op.instruction,
        thread.position,
        thread.block,
        other.instruction,
        place.label,
        is_partial=found.code == FaultCode.UNDEFINED_RESULT and found.size > 0,
        remedy=text_of(found.remedy).format_map(fields),
        address=found.address,
    )


def race_of(launch: Launch, conflict: Conflict) -> Fault:
    ops, address = launch.kernel.program.ops, conflict.address
    later, earlier = ops[conflict.later.site], ops[conflict.earlier.site]
    thread, other = _thread(launch, conflict.later.thread), _thread(launch, conflict.earlier.thread)
    verb, past = _verb(later, address).present, _verb(earlier, address).past
    if conflict.kind == ConflictKind.OVERWRITE and _verb(later, address) == _WRITES:
        verb = "writes another value to"
    if later.order != "weak" and earlier.order != "weak" and later.scope == "cta":
        verb += ", with a block's own atomic,"
    label = "the heap" if address in addresses.HEAP else addresses.named(launch, address).label
    return Fault(
        "race",
        f"race on {label}: {thread.name} {verb} an element that {other.name} {past}",
        later.instruction,
        thread.position,
        thread.block,
        earlier.instruction,
        label,
        other_block=other.block,
        address=address,
    )


def overtaking_of(launch: Launch, held: Access, label: str) -> Fault:
    """Describes an access that must not come late.

    `label` names the result that then changes, and is empty if the launch faults instead.
    """
    op, thread = launch.kernel.program.ops[held.site], _thread(launch, held.thread)
    effect = f"{label} ends with other values" if label else "the launch faults"
    return Fault(
        "race",
        f"race: {effect} if {thread.name} is slow to make this access, and others get ahead",
        op.instruction,
        thread.position,
        thread.block,
        label=label,
        remedy="write data before the flag or counter that guards it, and update in one atomic",
    )


def obstacle_of(launch: Launch, report: RunReport) -> Obstacle:
    op = launch.kernel.program.ops[report.last_site]
    if report.stop == Stop.STEPS:
        return Obstacle(
            "steps",
            f"it runs past {launch.budget.steps:,} steps, and may never end",
            op.instruction,
        )
    if report.stop == Stop.MEMORY:
        return Obstacle("memory", f"it needs more than {launch.budget.megabytes} MB")
    reasons = {
        Stop.DEPTH: "its calls nest too deep, or its stack is too large",
        Stop.SPLIT_WARP: "the lanes of a warp meet at two different shuffles or votes",
    }
    reason = reasons.get(report.stop) or text_of(report.unknown) or op.reason
    return Obstacle("unsupported", reason, op.instruction)
