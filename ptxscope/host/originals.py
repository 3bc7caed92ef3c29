"""The files under review, which a command may compile from a copy or from a string."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ptxscope.inputs.sources import Sources
from ptxscope.support.files import decode, is_environment, read_bytes


@dataclass(frozen=True)
class Originals:
    texts: tuple[tuple[str, str], ...] = ()  # each real path, with what it holds
    twins: Path | None = None  # a log of the files that a compile read in place of the side's own

    @classmethod
    def of(cls, paths: Iterable[str], twins: Path) -> "Originals":
        twins.touch()
        return cls(tuple((each, decode(read_bytes(Path(each)))) for each in sorted(paths)), twins)

    def _original(self, path: str, text: str) -> str:
        """Returns the reviewed file that this one copies, or else its own path.

        An installed copy does not count, since the files round it may be another revision's.
        """
        alike = [own for own, held in self.texts if held == text]
        if not alike or path in alike or any(map(is_environment, Path(path).parents)):
            return path
        return min(alike, key=lambda each: os.path.basename(each) != os.path.basename(path))

    def replace_copies(self, sources: Sources) -> None:
        """Renames copies to their originals, as harnesses load a candidate from a temporary file.

        Call it before `sources` is used.
        """
        lines = self.twins.read_bytes().split(b"\n")[:-1] if self.twins else []
        twins = {twin: path for line in lines for twin, path in json.loads(line).items()}
        own = {
            path: self._original(twins.get(path, path), text)
            for path, text in sources.texts.items()
        }
        sources.texts = {own[path]: text for path, text in sources.texts.items()}
        sources.aliases = own | {name: own.get(p, p) for name, p in sources.aliases.items()}
        sources.read = [own.get(each, each) for each in sources.read]

    def holding_inline(self, kernels: Iterable[str]) -> list[str]:
        """The Python files that have one of these CUDA kernels in a string."""
        defined = re.compile(rf"__global__[^;{{]*\b({'|'.join(map(re.escape, kernels))})\s*\(")
        return [path for path, text in self.texts if path.endswith(".py") and defined.search(text)]
