"""What we know of each of PyTorch's storages. All of them really lie in the host's memory."""

import bisect
import ctypes
import struct
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

# Unwritten memory is whatever still holds its pattern, so no write of PyTorch's need be watched.
# Each is a NaN that no arithmetic makes. Narrow integers share the longest, which data will not
# match by chance.
_HALF_POISON = struct.pack("H", 0x7FE5)
_WORD_POISON = struct.pack("I", 0x7FE5_A5C3)
_LONG_POISON = struct.pack("Q", 0x7FFD_A5C3_96B4_E1D2)
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Storage:
    """Our notes on one. PyTorch keeps them for as long as any view of it lives."""

    def __init__(self, untyped: Any) -> None:
        self.is_on_gpu: bool | None = None  # None if it was made out of our sight
        self.poison = b""  # if some of it may be unwritten
        self._untyped = weakref.ref(untyped)

    @property
    def untyped(self) -> Any:
        return self._untyped()

    @property
    def address(self) -> int:
        return self.untyped.data_ptr()

    def memory(self) -> Any:
        return (ctypes.c_char * self.untyped.nbytes()).from_address(self.address)

    def fill_with_poison(self, dtype: Any) -> None:
        is_half = dtype in (torch.float16, torch.bfloat16)
        pattern = _WORD_POISON if dtype.itemsize == 4 else _HALF_POISON if is_half else _LONG_POISON
        if count := self.untyped.nbytes() // len(pattern):
            with torch._C.DisableTorchFunction():
                words = torch.frombuffer(self.memory(), dtype=_INTEGERS[len(pattern)], count=count)
                words.fill_(int.from_bytes(pattern, "little"))
            self.poison = pattern


def notes_on(untyped: Any) -> Storage:
    return vars(untyped).get("_ptxscope") or vars(untyped).setdefault("_ptxscope", Storage(untyped))


def storage_of(tensor: Any) -> Storage | None:
    """None for a tensor with no bytes of its own, such as a sparse or a meta one."""
    with torch._C.DisableTorchFunction():
        try:
            return notes_on(tensor.untyped_storage()) if tensor.is_cpu else None
        except RuntimeError:
            return None


# Those whose address the program has asked for, and so may have put in a table of pointers.
exposed: weakref.WeakSet[Storage] = weakref.WeakSet()


def pointed_to(numbers: Iterable[int], tables: Iterable[Storage]) -> Iterator[Storage]:
    """The exposed storages that these numbers, or the 64-bit words of these tables, point into."""
    left = {each for each in exposed if each.untyped is not None}
    words, unread = sorted(numbers), list(tables)
    while left and (words or unread):
        spans = {each: (each.address, each.address + each.untyped.nbytes()) for each in left}
        if not words:
            words = _words(unread.pop(), min(spans.values())[0], max(spans.values())[1])
        for each, (start, end) in spans.items():
            if bisect.bisect_left(words, start) < bisect.bisect_left(words, end):
                left.remove(each)
                unread.append(each)
                yield each
        words = []


def _words(table: Storage, start: int, end: int) -> list[int]:
    if not (count := table.untyped.nbytes() // 8):
        return []
    words = torch.frombuffer(table.memory(), dtype=torch.int64, count=count)
    return words[(start <= words) & (words < end)].unique().tolist()
