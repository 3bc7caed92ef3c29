"""A benchmark as a table: each kernel's time over all its launches, and their total."""

from collections.abc import Iterator

from ptxscope.report.document import Block, Cell, Heading, Note, Span, Table
from ptxscope.report.estimates import roughly
from ptxscope.results import BenchKernel, Benchmark, BenchSide
from ptxscope.support.words import cut, plural

_LONGEST_NAME = 70
_MOST_KERNELS = 6


def _weight(kernel: BenchKernel) -> tuple[float, float]:
    """The change in its time, and then the time."""
    return abs(kernel.new.total_us - (kernel.old or kernel.new).total_us), kernel.new.total_us


def of_benchmark(result: Benchmark, everything: bool) -> Iterator[Block]:
    is_measured = result.basis == "measured"
    aside = f"{result.basis} {'on' if is_measured else 'for'} {result.device} ({result.arch})"
    yield Heading("benchmark", aside)

    def time(side: BenchSide) -> str:
        if side.launches == side.left_out:
            return "unknown" if side.launches else "0"
        text = f"{side.total_us:,.1f}" if is_measured else roughly(side.total_us)
        return f"over {text}" if side.left_out else text

    def row(name: Cell, entry: Benchmark | BenchKernel) -> list[Cell]:
        sides = [each for each in (entry.old, entry.new) if each]
        launches = " -> ".join(dict.fromkeys(f"{each.launches:,}" for each in sides))
        change = "" if entry.delta_pct is None else f"{entry.delta_pct:+.1f}%"
        if entry.delta_pct is not None and not is_measured:
            change = f"about {round(float(f'{entry.delta_pct:.2g}')):+,}%".replace("+0%", "0%")
        return [name, launches, *map(time, sides), *([change] if result.old else [])]

    shown = list(result.kernels)
    if len(shown) > _MOST_KERNELS and not everything:
        shown = sorted(shown, key=_weight, reverse=True)[:_MOST_KERNELS]
    rows = [row(cut(each.name, _LONGEST_NAME), each) for each in shown]
    rows += [row(Span("total", "strong"), result)] * (len(rows) > 1)
    times = ["old µs in all", "new µs in all", "change"] if result.old else ["µs in all"]
    yield Table(rows, ["kernel", "launches", *times])
    if rest := len(result.kernels) - len(shown):
        yield Note(Span(f"the total has {plural(rest, 'more kernel')}; --all lists them", "quiet"))
    for kernel in shown:
        name = cut(kernel.name, _LONGEST_NAME)
        yield from (Note(Span(f"{name}: {each}", "warn")) for each in kernel.doubts)
    if count := max(each.left_out for each in (result.old, result.new) if each):
        yield Note(Span(f"the times leave out {plural(count, 'launch')}", "warn"))
    yield from map(Note, result.notes)
