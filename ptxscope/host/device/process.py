"""The user's process, as ptxscope sees it: its calls, and its memory. client.cpp is the other end.

The process sends a call, then obeys commands until one gives it the result. Bytes pass through the
arena, a sparse file that both map: a window for copies, then constants, then memory to hand out.
A call comes with the memory that it is likeliest to need, and with its stack if the last like it
needed that, so most take one exchange.
"""

import contextlib
import ctypes
import enum
import mmap
import os
import resource
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.errors import PtxscopeError

S = TypeVar("S", bound=ctypes.Structure)

WINDOW_BYTES = 1 << 20  # small enough to stay in the processor's cache
MOST_ARENA_BYTES = 1 << 38
RAISE_LIMITS = "raise `ulimit -v` or `ulimit -f`"
_LEAST_ARENA_BYTES = 1 << 23
_MOST_RESERVED_BYTES = 1 << 28  # for the window and the constants
_ARENA_SHARE = 8  # of a limited address space; the rest is for device memory and other processes
_MOST_COMMANDS = 64  # sent before their answers are read, which must fit in the socket's buffer
_REQUEST, _ORDER = struct.Struct("7Q"), struct.Struct("5Q")
_TRIPLE = struct.Struct("3Q")
_NESTED_CALL = 0x9E3779B97F4A7C15  # in place of a callback's answer


class _Command(enum.IntEnum):
    FINISH, READ, WRITE, MEASURE, INVOKE, TRACE, PRINT, LOCATE, PROTECT = range(9)
    PLACE, CALL_BACK, STOP = range(9, 12)


class CudaRequest(NamedTuple):
    thread: int
    name: str
    arguments: bytes
    handovers: Sequence[tuple[int, ...]]  # since the last request; see threads.py


class Frame(NamedTuple):
    file: str
    address: int  # that the call returns to, as the file numbers it


class BadAddress(Exception):
    """The process cannot read, or cannot write, this address of its own."""

    def __init__(self, address: int, verb: str) -> None:
        self.address, self.verb = address, verb


class CudaProcess:
    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._incoming = connection, connection.makefile("rb")
        size = _arena_bytes(connection)
        with open(os.memfd_create("ptxscope"), "r+b") as file:
            try:
                file.truncate(size)
                self._mapping = mmap.mmap(file.fileno(), size)
            except OSError as error:
                raise PtxscopeError(
                    f"cannot map {size >> 20:,} MB to share with the program ({error.strerror}); "
                    + RAISE_LIMITS
                ) from None
            socket.send_fds(connection, [b"\0"], [file.fileno()])
        self._mapping.madvise(mmap.MADV_DONTDUMP)
        self.arena = np.frombuffer(self._mapping, np.uint8)
        self.blocks = range(min(size // 4, _MOST_RESERVED_BYTES), size)  # the offsets to hand out
        self.arena_address, self.pid, self.is_python = self._words(3)
        self.program = Path(os.path.realpath(f"/proc/{self.pid}/exe"))
        self.folder = Path(f"/proc/{self.pid}/cwd")
        self.test = ""  # pytest's, when the stack was last asked for or the backend last said
        self._constants_end = WINDOW_BYTES
        self.caller = ""  # of its latest call, where PyTorch's backend says
        self._enclosed, self._enclosed_at = b"", 0  # until the process's memory may have changed
        self._trace = b""  # if it came with the call
        self._stack: bytes | None = None  # once the call has needed it

    def close(self) -> None:
        self._incoming.close()
        self.discard(0, self.arena.size)

    def discard(self, offset: int, size: int) -> None:
        """Gives a stretch of the arena back to the system."""
        self._mapping.madvise(mmap.MADV_REMOVE, offset, size)

    def next_request(self) -> CudaRequest:
        header = _REQUEST.unpack(self._receive(_REQUEST.size))
        thread, name_bytes, argument_bytes, trace_bytes, self._enclosed_at, enclosed, logged = (
            header
        )
        body = self._receive((end := name_bytes + argument_bytes) + trace_bytes)
        self._enclosed = self._mapping[:enclosed]
        self._trace, self._stack = body[end:], None
        handovers = list(_TRIPLE.iter_unpack(self._receive(logged))) if logged else ()
        return CudaRequest(thread, body[:name_bytes].decode(), body[name_bytes:end], handovers)

    def finish(self, result: int, is_guarded: bool) -> None:
        self._socket.sendall(_packed(_Command.FINISH, result, self._stack is not None, is_guarded))

    def stop(self) -> None:
        """Ends the process, with status 2."""
        self._socket.sendall(_packed(_Command.STOP))

    def read_into(self, address: int, target: Array) -> None:
        for start in range(0, target.size, WINDOW_BYTES):
            part = target[start : start + WINDOW_BYTES]
            self._move(_Command.READ, address + start, part.size)
            part[:] = self.arena[: part.size]

    def write(self, address: int, data: Array | bytes) -> None:
        source = np.frombuffer(data, np.uint8)
        for start in range(0, source.size, WINDOW_BYTES):
            part = source[start : start + WINDOW_BYTES]
            self.arena[: part.size] = part
            self._move(_Command.WRITE, address + start, part.size)

    def read(self, address: int, size: int) -> bytes:
        if 0 <= (start := address - self._enclosed_at) <= len(self._enclosed) - size:
            return self._enclosed[start : start + size]
        self.read_into(address, data := np.empty(size, np.uint8))
        return data.tobytes()

    def gather(self, pieces: Sequence[tuple[int, int, int]]) -> bytes:
        """Lays out small pieces, each an address, a size and an offset, with zeros between."""
        end = max([offset + size for _, size, offset in pieces], default=0)
        self._mapping[:end], others = bytes(end), []
        for address, size, offset in pieces:
            if 0 <= (start := address - self._enclosed_at) <= len(self._enclosed) - size:
                self._mapping[offset : offset + size] = self._enclosed[start : start + size]
            else:
                others.append((address, size, offset))
        for start in range(0, len(others), _MOST_COMMANDS):
            batch = others[start : start + _MOST_COMMANDS]
            self._socket.sendall(b"".join(_packed(_Command.READ, *each) for each in batch))
            for piece, done in zip(batch, self._words(len(batch)), strict=True):
                if done < piece[1]:
                    self._move_guarded(_Command.READ, *piece, done)
        return self._mapping[:end]

    def load(self, address: int, kind: type[S]) -> S:
        return kind.from_buffer_copy(self.read(address, ctypes.sizeof(kind)))

    def load_words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{count}Q", self.read(address, 8 * count))

    def load_int(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little", signed=True)

    def load_string(self, address: int) -> str:
        return os.fsdecode(self.read(address, self._ask(_Command.MEASURE, address)))

    def store_words(self, address: int, *values: int) -> None:
        self.write(address, struct.pack(f"{len(values)}Q", *values))

    def store_wanted(self, words: Mapping[int, int]) -> None:
        """Stores each word at its address, but skips a null one, as a caller may pass."""
        for address, value in words.items():
            if address:
                self.store_words(address, value)

    def store_int(self, address: int, value: int) -> None:
        self.write(address, struct.pack("I", value % 2**32))

    def constant(self, data: bytes) -> int:
        """Puts bytes in the process for good, and returns their address there."""
        start = self._constants_end + -self._constants_end % 8
        self._constants_end = start + len(data)
        self._mapping[start : self._constants_end] = data
        return self.arena_address + start

    def invoke(self, function: int, *arguments: int) -> int:
        return self._ask(_Command.INVOKE, function, *arguments)

    def call_back(self, serve: Callable[[], None], function: int, *arguments: int) -> None:
        """Invokes a stream's callback. `serve` answers each call that the guard makes meanwhile."""
        outer = self._trace, self._stack
        answer = self._ask(_Command.CALL_BACK, function, *arguments)
        while answer == _NESTED_CALL:
            serve()
            (answer,) = self._words(1)
        (self._trace, self._stack), self._enclosed = outer, b""

    def place_of(self, address: int) -> tuple[int, int, int, Path | None]:
        """The start, size and room of a block of the heap; or a file's base, zeros and the file."""
        said = self._mapping[: self._ask(_Command.PLACE, address, WINDOW_BYTES)]
        start, size, room = _TRIPLE.unpack_from(said)
        name = os.fsdecode(said[_TRIPLE.size :])
        return start, size, room, self.folder / (name.strip() or self.program) if name else None

    def thread_count(self) -> int:
        try:
            return os.stat(f"/proc/{self.pid}/task").st_nlink - 2
        except OSError:
            raise EOFError from None

    def thread_name(self, thread: int) -> str:
        try:
            return Path(f"/proc/{self.pid}/task/{thread}/comm").read_text(errors="replace")
        except OSError:
            raise EOFError from None

    def locate(self, file: int, name: int) -> int:
        """The address of a library's function, or 0. Both are strings in the process."""
        return self._ask(_Command.LOCATE, file, name)

    def protect(self, address: int, size: int, protection: int) -> None:
        """Calls `mprotect` in the process. A forbidden touch then comes as `ptxscopeTouch`."""
        self._ask(_Command.PROTECT, address, size, protection)

    def print(self, text: str) -> None:
        """Prints on the process's standard output, in order with what it prints itself."""
        data = text.encode(errors="surrogateescape")
        for start in range(0, len(data), WINDOW_BYTES):
            part = data[start : start + WINDOW_BYTES]
            self._mapping[: len(part)] = part
            self._ask(_Command.PRINT, 0, len(part))

    def stack(self) -> bytes:
        """Returns the stack, which is equal for two calls from one place. `frames` reads it."""
        if self._stack is None:
            trace = self._trace or self._mapping[: self._ask(_Command.TRACE, 0, WINDOW_BYTES)]
            self._stack, _, test = trace.partition(b"\ntest ")
            self.test = os.fsdecode(test).rpartition(" ")[0]  # without its phase
        return self._stack

    def frames(self, stack: bytes) -> list[Frame]:
        """Returns a stack's frames, the innermost first."""
        lines = (line.partition(" ") for line in os.fsdecode(stack).split("\n"))
        return [
            Frame(os.path.realpath(self.folder / (file or self.program)), int(address))
            for address, _, file in lines
            if address.isdigit()
        ]

    def library_folders(self) -> list[Path]:
        """Returns the folders of the LD_LIBRARY_PATH that the process started with."""
        variables = os.fsdecode(Path(f"/proc/{self.pid}/environ").read_bytes()).split("\0")
        listed = dict(each.partition("=")[::2] for each in variables).get("LD_LIBRARY_PATH", "")
        return [self.folder / each for each in listed.split(":") if each]

    def binaries(self) -> set[str]:
        """The program, and the libraries that it has loaded."""
        rows = (
            e.split(maxsplit=5) for e in Path(f"/proc/{self.pid}/maps").read_bytes().splitlines()
        )
        return {os.fsdecode(e[5]) for e in rows if b"x" in e[1] and e[-1].startswith(b"/")}

    def file_at(self, address: int) -> Path:
        """The program or library that is mapped there."""
        for line in Path(f"/proc/{self.pid}/maps").read_bytes().splitlines():
            stretch, *_, file = line.split(maxsplit=5)
            start, end = (int(each, 16) for each in stretch.split(b"-"))
            if start <= address < end and file.startswith(b"/"):
                return Path(os.fsdecode(file))
        return self.program

    def _move(self, command: _Command, address: int, size: int) -> None:
        if (done := self._ask(command, address, size)) < size:
            self._move_guarded(command, address, size, 0, done)

    def _move_guarded(self, command: _Command, address: int, size: int, at: int, done: int) -> None:
        """Moves what the client could not. The arena's pages are never protected here."""
        if (start := address - self.arena_address) not in self.blocks[: -size or None]:
            raise BadAddress(address + done, "reads" if command == _Command.READ else "writes")
        target, source = (at, start) if command == _Command.READ else (start, at)
        self._mapping.move(target, source, size)

    def _ask(self, command: _Command, *operands: int) -> int:
        if command in (_Command.WRITE, _Command.INVOKE, _Command.CALL_BACK):
            self._enclosed = b""
        self._socket.sendall(_packed(command, *operands))
        return self._words(1)[0]

    def _words(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{count}Q", self._receive(8 * count))

    def _receive(self, size: int) -> bytes:
        if len(data := self._incoming.read(size)) < size:
            raise EOFError
        return data


def _arena_bytes(connection: socket.socket) -> int:
    """Returns the largest arena that the limits of both processes allow."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    sizes = [MOST_ARENA_BYTES]
    for pid in (os.getpid(), struct.unpack("3i", peer)[0]):
        for kind, share in ((resource.RLIMIT_AS, _ARENA_SHARE), (resource.RLIMIT_FSIZE, 1)):
            with contextlib.suppress(OSError):  # another user's process
                if (limit := resource.prlimit(pid, kind)[0]) != resource.RLIM_INFINITY:
                    sizes.append(limit // share)
    return max(min(sizes) // WINDOW_BYTES * WINDOW_BYTES, _LEAST_ARENA_BYTES)


def _packed(command: _Command, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> bytes:
    return _ORDER.pack(command, a % 2**64, b % 2**64, c % 2**64, d % 2**64)
