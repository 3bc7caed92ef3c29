"""Scores a corpus sweep's estimates against its timings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ptxscope.speed.statistics import ranks
from ptxscope.speed.statistics.predictions import APART


def scores(timings: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """`timings` has one row for each pair, so that its rows are independent."""
    ratio = 1 + timings["delta_pct"].astype(float) / 100
    apart = np.maximum(ratio, 1 / ratio) >= APART
    has_direction = np.sign(timings["estimate_pct"].astype(float)) == np.sign(ratio - 1)
    likely = timings["estimate"] != "unclear"
    is_borne_out = timings["estimate"] == "likely_" + timings["speed"]
    outcomes = {
        "pairs 20% apart with the right direction": has_direction[apart],
        "pairs 20% apart with a `likely` verdict": likely[apart],
        "`likely` verdicts borne out": is_borne_out[likely & (timings["speed"] != "inconclusive")],
    }
    for measure, hits in outcomes.items():
        if found := ranks.rate(int(hits.sum()), len(hits)):
            yield _row(measure, len(hits), *found)
    errors = timings["estimate_error"].astype(float).abs()
    yield _row("median error in time", len(errors), errors.median(), None, None)


def _row(
    measure: str, count: int, rate: float, low: float | None, high: float | None
) -> dict[str, Any]:
    return {"measure": measure, "n": count, "rate": rate, "low": low, "high": high}
