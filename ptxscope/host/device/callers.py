"""The line of the user's own host code that made a call."""

import functools
import itertools
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.host.call_log import CallLog, Lines
from ptxscope.host.device.process import CudaProcess, Frame
from ptxscope.inputs import names
from ptxscope.inputs.sources import Place
from ptxscope.toolchain import tools
from ptxscope.toolchain.nvcc import is_library_file

_STUB = "__device_stub_"  # in the names of the functions that nvcc writes to launch a kernel
_LIBRARIES = ("libcuda", "libcublas", "libcurand", "libnv", "libptxscope")  # NVIDIA's, and ours
_PYTHON_FRAME = re.compile(r'^  File "([^<].*)", line (\d+) in (.*)', re.MULTILINE)
_PYTHON_S_OWN = re.compile(r"/lib(64)?/python3[.\w]*/")


class _Line(NamedTuple):
    function: str
    path: str  # empty if it is not known
    number: int


class Callers:
    def __init__(self, process: CudaProcess) -> None:
        self._process = process
        self._known: dict[bytes, str] = {}  # by stack
        self._lines: dict[Frame, list[_Line]] = {}  # more than one where calls were inlined
        self._logged: dict[bytes, Lines] = {}  # by stack

    def current(self, kernel: str = "") -> str:
        """`file:line`, or else a function or address. `kernel` is the symbol that it launches."""
        return self.lazily(kernel)()

    def lazily(self, kernel: str = "") -> Callable[[], str]:
        """Does as `current`, but only when called, since finding a line takes a subprocess."""
        if told := self._process.caller:
            return lambda: told
        stack = self._process.stack()

        def described() -> str:
            if stack not in self._known:
                self._known[stack] = self._describe_any(stack, kernel)
            return self._known[stack]

        return described

    def log(self, log: CallLog | None, name: str, arguments: Sequence[object] = ()) -> None:
        """Adds the call in hand to a log, under each of the user's lines that it came through."""
        if not log:
            return
        if (stack := self._process.stack()) not in self._logged:
            python, frames = self._python_lines(stack), self._own_frames(stack)
            held = [each._replace(file=log.held(each.file)) for each in frames]
            self._logged[stack] = lambda: [
                Place(os.path.realpath(e.path), e.number) for e in (*python, *self._placed(held))
            ]
        log.add(self._logged[stack], name, arguments)

    def binaries(self) -> list[str]:
        """The libraries, and the program, that the call came through. The innermost is first."""
        return list(dict.fromkeys(each.file for each in self._outside(self._process.stack())))

    def sources(self) -> list[str]:
        """The user's source files that the call came through. The innermost is first."""
        stack = self._process.stack()
        lines = [*self._own_lines(stack), *self._python_lines(stack)]
        return list(dict.fromkeys(each.path for each in lines))

    def outermost(self) -> str:
        """The user's call into a library, where `current` might stop at the library itself."""
        stack = self._process.stack()
        lines = [*self._own_lines(stack), *self._python_lines(stack)]
        return _place(lines[0]) if lines else self.current()

    def _python_lines(self, stack: bytes) -> list[_Line]:
        """Returns the user's own lines of Python; failing those, an installed package's tests'."""
        text = stack.decode("unicode_escape", "replace")
        lines = [
            _Line(function, os.path.realpath(self._process.folder / path), int(number))
            for path, number, function in _PYTHON_FRAME.findall(text)
        ]
        own = [each for each in lines if not _is_installed(each.path)]
        tests = [each for each in lines if os.path.basename(each.path).startswith("test_")]
        return own or tests or lines[-1:]

    def _own_lines(self, stack: bytes) -> list[_Line]:
        """Returns the user's lines in compiled code."""
        return self._placed(self._own_frames(stack))

    def _own_frames(self, stack: bytes) -> list[Frame]:
        """Under Python, only a library of the user's own can have any."""
        frames = self._outside(stack)
        if _PYTHON_FRAME.search(os.fsdecode(stack)):
            frames = list(itertools.takewhile(lambda each: _may_be_the_user_s(each.file), frames))
        return frames

    def _placed(self, frames: list[Frame]) -> list[_Line]:
        groups = itertools.groupby(frames, lambda frame: frame.file)
        lines = (line for file, own in groups for line in self._lines_of(file, list(own)))
        return [x for x in lines if os.path.isfile(x.path) and not is_library_file(x.path)]

    def _describe_any(self, stack: bytes, kernel: str) -> str:
        if (python := self._python_lines(stack)) and not self._own_lines(stack):
            return _place(python[0])
        return self._describe(self._outside(stack), kernel)

    def _outside(self, stack: bytes) -> list[Frame]:
        """Returns the frames outside libc and our libraries, which lie beside the first frame's."""
        frames = self._process.frames(stack)
        ours = {os.path.dirname(each.file) for each in frames[:1]}
        return [
            each
            for each in frames
            if os.path.dirname(each.file) not in ours and not each.file.endswith("/libc.so.6")
        ]

    def _describe(self, frames: list[Frame], kernel: str) -> str:
        unplaced = None
        for file, group in itertools.groupby(frames, lambda frame: frame.file):
            own, name = list(group), os.path.basename(file)
            for line in self._lines_of(file, own):
                # A kernel's host half has the kernel's own name and line.
                is_kernel = kernel and names.identifier(line.function) == names.identifier(kernel)
                if is_kernel or _STUB in line.function or is_library_file(line.path):
                    continue
                if os.path.isfile(line.path):
                    return _place(line)
                unplaced = unplaced or line.function
            if unplaced:
                return f"{names.name(unplaced)} in {name}"
            if file == str(self._process.program):  # stripped; only libc's start lies beyond
                return f"{name}+{own[0].address:#x}"
        return self._process.program.name

    def _lines_of(self, file: str, frames: list[Frame]) -> list[_Line]:
        if missing := [each for each in dict.fromkeys(frames) if each not in self._lines]:
            found = _look_up(file, [each.address - 1 for each in missing])
            self._lines |= zip(missing, found, strict=False)
        return [line for each in frames for line in self._lines.get(each, [])]


@functools.cache
def _is_installed(path: str) -> bool:
    is_in_package = any(any(folder.glob("*.dist-info")) for folder in Path(path).parents)
    return is_in_package or bool(_PYTHON_S_OWN.search(path))


def _may_be_the_user_s(file: str) -> bool:
    is_python = os.path.basename(file).startswith(("python", "libpython", "libffi"))
    return not (is_python or _is_installed(file))


def is_the_users(binary: str) -> bool:
    is_ours = os.path.basename(binary).startswith(_LIBRARIES)
    return _may_be_the_user_s(binary) and not (is_ours or is_library_file(binary))


def _place(line: _Line) -> str:
    return f"{line.path.removeprefix(os.getcwd() + os.sep)}:{line.number}"


def _look_up(file: str, addresses: list[int]) -> list[list[_Line]]:
    if not shutil.which("addr2line"):
        return []
    command = ["addr2line", "--addresses", "--functions", "--inlines", "-e", file]
    said = tools.run([*command, *map(hex, addresses)]).stdout
    return [
        [
            _Line(function.strip("?"), os.path.normpath(path) if number else "", int(number or 0))
            for function, path, number in re.findall(r"(.*)\n(.*):([1-9]\d*)?.*\n", answer)
        ]
        for answer in re.split(r"^0x[0-9a-f]+\n", said, flags=re.MULTILINE)[1:]
    ]
