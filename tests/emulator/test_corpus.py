"""Every pair gives the verdict of its class, and every correct kernel matches NumPy in float64."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, softmax

import ptxscope
from ptxscope.emulator.runs import Budget
from ptxscope.inputs.build import Settings
from ptxscope.inputs.load import Input
from ptxscope.inputs.opening import Comparison
from ptxscope.options import Options
from ptxscope.outputs import execution as executor
from ptxscope.pipeline import subjects
from ptxscope.pipeline.jobs import prepare
from ptxscope.sweeps.corpus import find_pairs
from tests.support import CORPUS, pair

PAIRS = {each.name: each for each in find_pairs(CORPUS)}


def attention(a):
    return softmax(a.q @ a.k.T / np.sqrt(a.q.shape[1]), axis=1) @ a.v


# By the kernel's name, from the buffers as the launch fills them.
REFERENCES = {
    "gelu": lambda a: 0.5 * a.x * (1 + np.tanh(np.sqrt(2 / np.pi) * (a.x + 0.044715 * a.x**3))),
    "silu": lambda a: a.x * expit(a.x),
    "leaky_relu": lambda a: np.maximum(a.x, 0.01 * a.x),
    "rmsnorm": lambda a: a.x / np.sqrt((a.x**2).mean(axis=1, keepdims=True) + 1e-5),
    "l2norm": lambda a: a.x / np.linalg.norm(a.x, axis=1, keepdims=True),
    "softmax": lambda a: softmax(a.x, axis=1),
    "matmul": lambda a: a.a @ a.b,
    "tiled_matmul": lambda a: a.a @ a.b,
    "attention": attention,
    "flash_attention": attention,
    "saxpy": lambda a: 1.5 * a.x + a.y,
    "transpose": lambda a: a.x.T,
    "warp_sums": lambda a: a.x.sum(axis=1),
    "histogram": lambda a: np.bincount(a.x.astype(int), minlength=256),
    "blur": lambda a: np.convolve(np.pad(a.x, 2, "edge"), np.array([1, 4, 6, 4, 1]) / 16, "valid"),
    "warp_scan": lambda a: a.x.reshape(-1, 32).cumsum(axis=1).ravel(),
    "quantize": lambda a: np.clip(np.rint(32 * a.x), -127, 127),
    "row_max": lambda a: a.x.max(axis=1),
    "decay": lambda a: 0.9 * a.x + 0.1,
    "scale": lambda a: 2 * a.x,
    "outer_sum": lambda a: np.einsum("srn,sc->rcn", a.a, a.b),
    "centre": lambda a: a.x - a.x.mean(axis=0),
    "stencil": lambda a: np.convolve(a.x, [1, -2, 1], "same"),
    "softsign": lambda a: a.x / (1 + np.abs(a.x)),
    "relu6": lambda a: np.clip(a.x, 0, 6),
    "relu": lambda a: np.maximum(a.x, 0),
    "cubic": lambda a: 1 + a.x + a.x**2 / 2 + a.x**3 / 6,
}


def test_the_corpus_is_whole():
    labels = [each.about().label for each in PAIRS.values()]
    assert len(PAIRS) >= 40 and labels.count("harmless") >= 10 and None not in labels


@pytest.mark.parametrize("name", PAIRS)
def test_pair(name):
    (kernel,) = ptxscope.diff(*pair(name), cpu=True, arch="sm_80", max_time=1).kernels
    label, verdict = PAIRS[name].about().label, kernel.outputs.verdict
    if label == "wrong-result":
        assert verdict in ("differ", "fault") and kernel.outputs.side in (None, "new"), (
            kernel.outputs
        )
    else:
        assert verdict == ("not_run" if kernel.code == "codegen" else "same"), kernel.outputs
    assert not (label == "harmless" and kernel.findings)
    assert (kernel.code == "identical") == (not kernel.changes)

    (subject,) = subjects.gather(
        [Comparison(*(Input(p, Settings()) for p in pair(name)))], Options(arch=["sm_80"]), []
    )
    for case in prepare(subject.old, subject.new, subject.calls).checks:
        run, old = executor.execute(*case.old, 0, Budget()).run, case.old.plan
        given = SimpleNamespace(**{b.name: b.initial(0).astype(np.float64) for b in old.buffers})
        (written,) = run.written
        np.testing.assert_allclose(
            run.buffers[written], REFERENCES[kernel.old_name](given), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize(("cols", "verdict"), [(128, "same"), (100, "differ")])
def test_softmax_differs_only_when_padded(tmp_path, cols, verdict):
    text = (CORPUS / "softmax/launch.toml").read_text().partition("check")[0]
    (launch := tmp_path / "l.toml").write_text(f"{text}check = [{{ rows = 3, cols = {cols} }}]")
    (kernel,) = ptxscope.diff(*pair("softmax"), launch=launch, cpu=True, arch="sm_80").kernels
    assert (kernel.outputs.verdict, kernel.outputs.device) == (verdict, "cpu")
