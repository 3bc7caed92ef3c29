"""The estimate in words, none of which may pass for a measurement."""

from collections.abc import Iterator

from ptxscope.results import Estimate, KernelDiff
from ptxscope.support.words import show_shape


def telling(kernel: KernelDiff, everything: bool) -> list[Estimate]:
    """Picks the largest change for each device and clear verdict.

    A wrong kernel's gain is left out.
    """
    timed = [each for each in kernel.estimates if each.delta_pct is not None]
    left_out = ("unclear", "likely_faster") if kernel.outputs.is_wrong else ("unclear",)
    kept: dict[object, Estimate] = {}
    for each in sorted(timed, key=lambda each: -abs(each.delta_pct or 0)):
        if each.verdict not in left_out:
            kept.setdefault((each.device, each.verdict), each)
    return timed if everything else list(kept.values())


def lines(estimate: Estimate) -> Iterator[tuple[str, str]]:
    """Yields a timed estimate's two rows: its verdict and summary, and then its times."""
    assert estimate.old_us is not None and estimate.new_us is not None
    yield estimate.verdict, summary(estimate)
    limits = ", then ".join(dict.fromkeys(filter(None, (estimate.old_limit, estimate.limit))))
    at = f" at {show_shape(estimate.shape)}" if estimate.shape else ""
    times = f"{roughly(estimate.old_us)} -> {roughly(estimate.new_us)} µs"
    yield "", f"modelled as {times}{at}; limited by {limits}"


def summary(estimate: Estimate) -> str:
    percent = round(float(f"{estimate.delta_pct:.2g}"))
    return f"about {f'{percent:+,}' if percent else 0}% on {estimate.device}: {estimate.reason}"


def roughly(microseconds: float) -> str:
    """Rounds a time to two figures, which is all that the model is good for."""
    return f"{float(f'{microseconds:.2g}'):,.10g}"
