"""Runs the manual's `console` blocks. `python -m tests.samples [PAGE...]` rewrites their output.

The blocks of a page run in order, in one repository that holds `examples` and `corpus`. Under each
`$ command` stands all that it prints, or its first lines and `...`, or nothing. A command ends with
status 0, unless `$ echo $?` follows it and shows another.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import CORPUS, ROOT, commit_all

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEED_PYTORCH = [ROOT / "docs/guides" / name for name in ("pytorch.md", "generated-kernels.md")]
_BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```)", re.MULTILINE | re.DOTALL)
_STATUS = "echo $?"


class Shell:
    """It keeps its folder from one command to the next."""

    def __init__(self, page, folder):
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / "corpus").symlink_to(CORPUS)
        commit_all(folder)
        self.folder = folder
        self.env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # the samples show no GPU
        tools = [Path(sys.executable).parent, ROOT / ".venv/bin"]
        if page in NEED_PYTORCH:
            tools.insert(0, ROOT / "build/torch/bin")
            self.env["PTXSCOPE_TRITON_PYTHON"] = str(tools[0] / "python")
        self.env["PATH"] = os.pathsep.join([*map(str, tools), os.environ["PATH"]])

    def run(self, command, status):
        """The lines that it prints."""
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return []
        done = subprocess.run(
            command, shell=True, cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == status, f"$ {command}\n{done.stdout}{done.stderr}"
        return [line.rstrip() for line in done.stdout.rstrip().splitlines()]

    def play(self, block):
        """Each command, the lines that are shown under it, and those that it prints."""
        parts = re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
        for part, after in zip(parts, [*parts[1:], ""], strict=True):
            command, *shown = part.splitlines()
            status = int(after.removeprefix(_STATUS)) if after.startswith(_STATUS) else 0
            yield command, shown, shown if command == _STATUS else self.run(command, status)


def _words(line):
    # Figures move with the compiler, and columns with the figures.
    return re.sub(r"\d[\d.,]*", "0", line).split()


def has_samples(page):
    return bool(_BLOCK.search(page.read_text()))


def check(page, folder):
    shell = Shell(page, folder)
    for block in _BLOCK.findall(page.read_text()):
        for command, shown, printed in shell.play(block):
            whole = "\n".join([f"$ {command}", *printed, "(`python -m tests.samples` refreshes)"])
            rest = map(_words, printed)
            for line in shown:
                assert line == "..." or _words(line) in rest, f"no line {line!r} in\n{whole}"


def refresh(page, folder):
    shell = Shell(page, folder)

    def rerun(block):
        lines = []
        for command, shown, printed in shell.play(block[0]):
            if shown[-1:] == ["..."] and len(printed) > len(shown):
                printed = [*printed[: len(shown) - 1], "..."]
            lines += [f"$ {command}", *(printed if shown else [])]
        return "\n".join([*lines, ""])

    page.write_text(_BLOCK.sub(rerun, page.read_text()))


if __name__ == "__main__":
    for each in [Path(name).resolve() for name in sys.argv[1:]] or filter(has_samples, PAGES):
        with tempfile.TemporaryDirectory() as scratch:
            refresh(each, Path(scratch))
        print(each.relative_to(ROOT))
