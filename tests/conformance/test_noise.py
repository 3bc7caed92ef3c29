"""An `.approx` instruction gives the true value. Its noise must reach what a GPU gave, and no more."""

import ml_dtypes
import numpy as np
import pytest

from ptxscope.emulator.lowering.approximations import ALLOWED
from ptxscope.emulator.lowering.emitter import LoweringMode
from tests.conformance.compare import emulated
from tests.conformance.recording import recordings

_TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
_SLACK = 4  # the noise may be this many times the largest error among like arguments
_FEWEST = 50  # arguments in a binade, for their largest error to say anything


def cases(pattern):
    return [
        pytest.param(recording, case, id=f"{gpu}: {case.name}")
        for gpu, recording in recordings().items()
        for case in recording.cases(pattern)
    ]


def numbers(case, bits):
    with np.errstate(invalid="ignore"):
        return bits.view(_TYPES[case.results[0].kind.removesuffix("x2")]).ravel().astype(float)


def results(recording, case, *modes):
    """The GPU's, the plain emulator's, and one for each mode. Seeds 1 to 4 cover the range."""
    runs = enumerate([LoweringMode(), *modes])
    found = [emulated(case, recording.target, mode, seed) for seed, mode in runs]
    return [numbers(case, bits) for (bits,) in (recording.outputs(case), *found)]


def with_noise(recording, case):
    return results(recording, case, *[LoweringMode(is_noisy=True)] * 4)


def some_of(case, wrong):
    return [numbers(case, each)[wrong][:5] for each in case.inputs()]


@pytest.mark.parametrize(("recording", "case"), cases("^(approximate|dense) "))
def test_noise_covers_the_gpu(recording, case):
    recorded, *ours = with_noise(recording, case)
    is_covered = (np.min(ours, axis=0) <= recorded) & (recorded <= np.max(ours, axis=0))
    is_covered |= np.isnan(recorded) & np.isnan(ours).all(axis=0)
    assert np.count_nonzero(~is_covered) == 0, some_of(case, ~is_covered)


@pytest.mark.parametrize(("recording", "case"), cases("^dense "))
def test_noise_is_no_larger_than_the_gpu_warrants(recording, case):
    recorded, plain, *noisy = with_noise(recording, case)
    info = ml_dtypes.finfo(_TYPES[case.results[0].kind])
    argument = numbers(case, case.inputs()[-1])
    kept = np.isfinite([argument, recorded, plain, *noisy]).all(axis=0)
    binades, plain = np.frexp(argument[kept])[1], plain[kept]
    last_place = np.maximum(np.abs(plain), float(info.tiny)) * float(info.eps)
    error = np.maximum(np.abs(recorded[kept] - plain), last_place)
    noise = np.abs(np.array(noisy)[:, kept] - plain).max(axis=0)
    groups = {n: binades == n for n in np.unique(binades) if np.sum(binades == n) >= _FEWEST}
    ratios = {int(n): noise[group].max() / error[group].max() for n, group in groups.items()}
    assert ratios and not {n: ratio for n, ratio in ratios.items() if ratio > _SLACK}


@pytest.mark.parametrize(("recording", "case"), cases(rf"^dense ({'|'.join(ALLOWED)})\S*f32"))
def test_the_worst_case_covers_the_gpu(recording, case):
    recorded, plain, worst = results(recording, case, LoweringMode(is_rough=True))
    with np.errstate(invalid="ignore"):
        is_beyond = np.abs(recorded - plain) > np.abs(worst - plain)
    assert np.count_nonzero(is_beyond) == 0, some_of(case, is_beyond)
