"""The contents of recorded buffers, on disk, each held once."""

from collections.abc import Mapping
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.host.contents import Content
from ptxscope.launch.buffers import Snapshot


class Store:
    """One side's share of a folder. What the other side has put there costs it nothing."""

    def __init__(self, folder: Path, megabytes: int) -> None:
        self._folder, self._capacity, self._used = folder, megabytes << 20, 0

    @property
    def largest_launch(self) -> int:
        """In bytes. A launch's buffers are copied in memory while it runs."""
        return self._capacity // 4

    def snapshot(self, digest: str) -> Snapshot:
        """Its file is there only if it has been saved."""
        return Snapshot(self._folder / digest)

    def save(self, contents: Mapping[str, Content], is_urgent: bool) -> None:
        """All of them, by digest, or none. The last quarter of the room is kept for the urgent."""
        missing = {d: each for d, each in contents.items() if not self.snapshot(d).path.exists()}
        used = self._used + sum(each.nbytes for each in missing.values())
        if used > self._capacity - (0 if is_urgent else self.largest_launch):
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
