"""The sweeps that are stored in studies/, and what is drawn from them."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Annotation

from ptxscope.gpu import speed
from ptxscope.report import figures
from ptxscope.report.data import to_json
from ptxscope.sweeps import frames, records
from studies import measured, paper, timing_errors
from tests.sweeps.test_sweep import holds

H100 = measured.STORED / "h100"


@pytest.fixture(scope="module")
def timings():
    return measured.load([H100]).timings


def test_the_records_of_release_0_2_open_whole():
    paths = records.stored_in(H100)
    assert len(paths) == 121
    for path in paths:
        assert holds(json.loads(to_json(records.read(path))), json.loads(path.read_text())), path


def test_a_look_after_few_rounds_of_one_sample_never_contradicts_the_whole_timing():
    found = (s for r in records.read_all(H100) for k in r.result.kernels for s in k.speed)
    decided = 0
    for whole in (each for each in found if each.old and each.verdict != "inconclusive"):
        rounds = np.concatenate([whole.old.samples_us, whole.new.samples_us], axis=1)
        verdict = speed.sample_until_decided(iter(rounds[: speed.LEAST_ROUNDS, :, :1]))[0].verdict
        assert verdict in (whole.verdict, "inconclusive")
        decided += verdict == whole.verdict
    assert decided >= 15


def test_the_scatter_shows_every_pair_and_no_name_covers_anything(timings):
    figure = figures.corpus_scatter("H100", timings)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    points = axes.transData.transform(timings[["sass_instructions", "delta_pct"]].to_numpy(float))
    boxes = [each.get_window_extent() for each in axes.texts if isinstance(each, Annotation)]
    assert len(boxes) >= 15 and axes.bbox.count_contains(points) == len(timings)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert not any(box.count_contains(points) for box in boxes)
    classes = axes.get_legend_handles_labels()[0]
    assert len({tuple(each.get_facecolor()[0]) for each in classes}) == timings["code"].nunique()


def test_a_second_gpu_gets_a_column_beside_the_published_ones(timings):
    other = timings.assign(gpu="other", delta_pct=2 * timings["delta_pct"])
    grid = paper.both_grids(paper.of_the_nine(pd.concat([timings, other])))
    assert grid.shape == (9, 2 + len(paper.GPUS)) and grid.notna().all(axis=None)
    assert list(grid.loc["matmul"].iloc[:3]) == pytest.approx([-75.88, -151.76, -2.8], abs=0.01)


def test_a_signal_is_scored_by_its_direction():
    rows = [("slower", 9, 3), ("slower", 5, 0), ("faster", -4, 1), ("faster", -8, -2)]
    rows += [("unchanged", 0.1, 1), ("unchanged", 0, 0), ("inconclusive", 1, 7)]
    frame = frames.timings_frame(
        {"speed": verdict, "delta_pct": time, "sass_instructions": count, "occupancy": count}
        for verdict, time, count in rows
    )
    scores = {name: each[1:] for name, each in measured.scores(frame)}
    assert scores == {"SASS instructions": (2, 1, 1, 1, 2), "lower occupancy": (1, 1, 2, 1, 2)}


def test_errors_of_both_methods_are_counted():
    columns = ["is_slower", "verdict", "delta_pct", "low_pct", "high_pct", "paper_pct"]
    rows = [
        (False, "unchanged", 0, -0.5, 0.5, -3),
        (False, "faster", -2, -2.5, -1.5, 1.5),
        (True, "slower", 2, 1.5, 2.5, -2),
        (True, "inconclusive", 2, 0.5, 3.5, 0),
    ]
    trials = pd.DataFrame(rows, columns=columns).assign(gpu="G", kernel="k", old_us=1.0)
    assert list(timing_errors.summarise(trials).iloc[0, -5:]) == ["1/2", "1/2", "3/4", "2/2", "0/2"]
