"""The contents of recorded buffers, on disk, each held once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ptxscope.errors import PtxscopeError
from ptxscope.host.contents import Content
from ptxscope.launch.buffers import Snapshot

Need = Literal["any", "sample", "urgent"]
_QUARTERS: dict[Need, int] = {"any": 2, "sample": 3, "urgent": 4}  # of the room, that each may fill


class Store:
    """One side's share of a folder. What the other side has put there costs it nothing."""

    def __init__(self, folder: Path, megabytes: int) -> None:
        self._folder, self._capacity, self._used = folder, megabytes << 20, 0

    @property
    def largest_launch(self) -> int:
        """The most bytes that a kept launch may have. They are copied in memory while it runs."""
        return self._capacity // 4

    def snapshot(self, digest: str) -> Snapshot:
        """Names a digest's file, which exists only if it has been saved."""
        return Snapshot(self._folder / digest)

    def save(self, contents: Mapping[str, Content], need: Need) -> None:
        """Saves all the contents, or none if they do not fit."""
        missing = {d: each for d, each in contents.items() if not self.snapshot(d).path.exists()}
        used = self._used + sum(each.nbytes for each in missing.values())
        if used > self._capacity * _QUARTERS[need] // 4:
            return
        self._used = used
        for digest, content in missing.items():
            path = self.snapshot(digest).path
            try:
                with path.open("wb") as stream:
                    stream.writelines(each for each in content if each is not None)
            except OSError as error:
                path.unlink(missing_ok=True)
                raise PtxscopeError(
                    f"{self._folder}: cannot record there ({error.strerror}); "
                    "set TMPDIR, or lower --max-recorded"
                ) from None
