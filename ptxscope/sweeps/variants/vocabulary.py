"""The names that a kernel's files use, which tell its parameters from other columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ptxscope.launch.spec import Argument, LaunchSpec
from ptxscope.support.files import decode

BLOCK_NAMES = ("block_size_x", "block_size_y", "block_size_z")
TRITON_NAMES = ("num_warps", "num_stages")
PROBLEM_NAMES = ("problem_size_x", "problem_size_y", "problem_size_z")
_C_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_KEYS = "|".join((*LaunchSpec.__struct_fields__, *Argument.__struct_fields__))
_NO_NAMES = {".py": re.compile(r"#.*"), ".toml": re.compile(rf"#.*|\b({_KEYS})\s*=")}


class Vocabulary:
    def __init__(self, in_source: Iterable[str], in_launch: Iterable[str] = ()) -> None:
        self.in_launch = frozenset({*in_launch, *BLOCK_NAMES, *TRITON_NAMES})
        self.names = self.in_launch.union(in_source)
        self._spellings = defaultdict(list)
        for name in sorted(self.names):  # capitals come first
            if name.isupper() or name in self.in_launch:  # a column `Rank` is not a local `rank`
                self._spellings[name.lower()].append(name)

    @classmethod
    def of(cls, files: Mapping[str, bytes], launch_path: Path) -> "Vocabulary":
        """Skips comments and TOML keys. `files` is by absolute path, and has the launch file."""
        words = {
            Path(name): _words(Path(name), decode(content))
            for name, content in files.items()
            if not name.endswith(".npy")
        }
        in_launch = words.pop(launch_path, ())
        return cls((word for own in words.values() for word in own), in_launch)

    def spellings(self, name: str) -> Sequence[str]:
        """The likely parameters that differ from `name` in letter case at most."""
        return self._spellings.get(name.lower(), ())

    def respelt(self, titles: Sequence[str]) -> dict[str, str]:
        """Maps each title that the kernel names, in any letter case, to the kernel's spelling.

        If any title has to change, the header's case means nothing. Capitals then win, since
        `TILE` is the macro where a source has both it and an array `tile`.
        """
        known = [title for title in titles if title in self.names or self.spellings(title)]
        if self.names.issuperset(known):
            return {title: title for title in known}
        return {title: next(iter(self.spellings(title)), title) for title in known}


def _words(path: Path, text: str) -> list[str]:
    left_out = _NO_NAMES.get(path.suffix.lower(), _C_COMMENT)
    return re.findall(r"\w+", left_out.sub(" ", text), re.ASCII)
