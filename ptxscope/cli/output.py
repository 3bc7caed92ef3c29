"""Results to standard output or a file; progress and errors to standard error."""

import contextlib
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import was_read, write_atomically

if TYPE_CHECKING:
    from ptxscope.report.document import Block
    from ptxscope.results import KernelDiff, KernelInfo, Outputs

_ENDINGS = {".json": "json", ".md": "markdown", ".html": "html", ".htm": "html", ".csv": "csv"}
_MOST_RULINGS = 20
_STATES = {"fail": "tripped", "not_judged": "cannot be judged", "warn": "warns", "pass": "passes"}


def format_of(form: str | None, path: Path | None, **own_endings: str) -> str:
    """`own_endings` are those of the formats that only one command has, by format."""
    endings = _ENDINGS | {ending: name for name, ending in own_endings.items()}
    return form or endings.get(path.suffix.lower() if path else "", "text")


def emit(
    result: object,
    blocks: Iterable["Block"],
    form: str | None,
    path: Path | None,
    errors: Sequence[str] = (),
) -> None:
    """`errors` go to standard error in full, but a report is often read without it."""
    from ptxscope.report.document import left_out

    blocks = itertools.chain(left_out(errors), blocks)
    form = format_of(form, path)
    if form == "json":
        from ptxscope.report.data import to_json

        text = to_json(result)
    elif form == "html":
        from ptxscope.report import html

        text = html.page("ptxscope", blocks)
    elif form == "markdown":
        from ptxscope.report import markdown

        text = markdown.render(blocks)
    else:
        from ptxscope.report import text as terminal

        is_terminal = not path and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        columns = shutil.get_terminal_size().columns if is_terminal else None
        text = terminal.render(blocks, is_terminal and not os.environ.get("NO_COLOR"), columns)
    write(text, path)


def write(text: str, path: Path | None, may_replace_input: bool = False) -> None:
    if path and was_read(path) and not may_replace_input:
        raise PtxscopeError(f"{path}: -o would overwrite this input; name another file")
    data = text.encode(errors="backslashreplace")
    if path and str(path) != "-":
        write_atomically(path, data)
    else:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()


def complain(message: str) -> None:
    from ptxscope.report.document import printable

    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def conclude(
    kernels: Sequence["KernelDiff | KernelInfo"],
    gates: Sequence[str],
    errors: Sequence[str] = (),
    whole: "Outputs | None" = None,
) -> int:
    """Says what was not built, which gates tripped or could not be judged; gives the status."""
    from ptxscope.gate import fail_on
    from ptxscope.results import STATUSES

    for error in errors:
        complain(f"ptxscope: {error}")
    rulings = fail_on.judge(kernels, gates, whole)
    rulings.sort(key=lambda each: list(_STATES).index(each.state))
    for each in rulings[:_MOST_RULINGS]:
        complain(f"--fail-on {each.gate} {_STATES[each.state]}: {each}")
    if len(rulings) > _MOST_RULINGS:
        complain(f"... and {len(rulings) - _MOST_RULINGS} more")
    return STATUSES[fail_on.outcome(rulings, errors)]


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None] | None]:
    """A callback that draws a bar, if standard error is a terminal."""
    with contextlib.ExitStack() as stack:
        bar: Any = None

        def update(done: int, total: int, text: str) -> None:
            nonlocal bar
            from rich import console, progress

            from ptxscope.report.document import printable

            if bar is None:
                label = progress.TextColumn("{task.description}", markup=False)
                columns = progress.BarColumn(), progress.MofNCompleteColumn(), label
                screen = console.Console(stderr=True)
                bar = stack.enter_context(
                    progress.Progress(*columns, console=screen, transient=True)
                )
                bar.add_task("")
            bar.update(bar.task_ids[0], completed=done, total=total, description=printable(text))

        yield update if sys.stderr.isatty() else None
