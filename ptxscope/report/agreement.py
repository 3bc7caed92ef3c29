"""A report's figures and its page."""

from collections.abc import Iterator

from matplotlib.figure import Figure
from msgspec.structs import replace

from ptxscope.report import figures, html, plots, reviews, variant_plots
from ptxscope.report.families import by_kernel
from ptxscope.report.sweeps import of_report
from ptxscope.results import KernelDiff
from ptxscope.sweeps import analysis
from ptxscope.sweeps.reports import Analysed
from ptxscope.sweeps.variants.analysis import estimated

_MOST_PAIRS = 100


def drawings(analysed: Analysed) -> Iterator[tuple[str, Figure]]:
    timings = analysis.one_timing_each(analysed.merged.timings)
    yield from figures.of_gates(analysed.report, analysis.label_credits(analysed.merged))
    yield from figures.of_timings(timings, analysis.timing_grid(timings))
    for number, (title, source, points) in enumerate(analysed.rooflines, 1):
        if figure := plots.roofline(points, title, source):
            yield f"roofline-{number}", figure
    signals = {each.title: each for each in analysed.report.sections if each.rows}
    for number, tuning in enumerate(analysed.tunings, 1):
        if own := signals.get(tuning.signals_title):
            yield f"variants-{number}", variant_plots.scores(tuning.title, own, estimated(tuning))


def page(analysed: Analysed) -> str:
    pairs: dict[tuple[str, str, str], list[KernelDiff]] = {}
    for record in analysed.merged.records:
        if record.result:
            key = record.pair, record.inputs, reviews.compilers(record.result)
            pairs.setdefault(key, []).extend(record.result.kernels)
    folds: list[html.Disclosure] = []
    for (pair, _, compiler), entries in sorted(pairs.items()):
        groups = by_kernel(entries)
        folds += (
            html.fold_of(g, compiler, f"{pair}: {g[0].name}" if len(groups) > 1 else pair)
            for g in groups
        )
    images = [html.image(name, figure) for name, figure in drawings(analysed)]
    # The folds list every pair, so a long table of them too would only slow the page.
    kept = (s for s in analysed.report.sections if s.key != "pairs" or len(s.rows) <= _MOST_PAIRS)
    blocks = of_report(replace(analysed.report, sections=tuple(kept)), everything=True)
    return html.page("Where the signals agree", blocks, folds, images)
