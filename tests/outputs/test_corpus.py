"""Every pair gives the verdict of its class, and every correct kernel matches NumPy in float64.

Only a sample of the pairs runs unless WHOLE_CORPUS is set.
"""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import zoom
from scipy.special import entr, expit, log_softmax, logsumexp, softmax

import ptxscope
from ptxscope.emulator.runs import Budget
from ptxscope.inputs.arguments import Comparison
from ptxscope.inputs.build import BuildSettings
from ptxscope.inputs.load import Input
from ptxscope.options import Options
from ptxscope.outputs import execution as executor
from ptxscope.outputs.jobs import prepare
from ptxscope.review import subjects
from ptxscope.sweeps.corpus import find_pairs
from tests.support import CORPUS, cli_json, pair

PAIRS = {each.name: each for each in find_pairs(CORPUS)}
SAMPLE = (
    *("attention", "gelu", "softmax", "triton_matmul", "triton_softmax"),
    *("control_helper", "control_launch_bounds", "control_reordered_sum", "triton_control_renamed"),
    *("histogram_lost_atomic", "saxpy_off_by_one", "tiled_matmul_missing_barrier"),
    *("transpose_bank_conflicts", "uncoalesced_add_bias", "window_in_local_memory"),
    *("async_loads_to_tma", "async_wrong_phase", "cluster_block_barrier", "texture_half_texel"),
    *("edge_duplicate_indices", "edge_expm1_as_exp", "edge_gradient_at_cap", "edge_leading_mask"),
    *("edge_narrow_offset", "edge_one_pass_variance", "edge_one_past_a_tile"),
    *("edge_unaligned_view", "triton_edge_narrow_total", "triton_edge_second_tile"),
    *("rewrite_split_atomic_sum", "rewrite_welford", "triton_rewrite_late_reduction"),
    *("edge_masked_row", "edge_nan_dropped", "edge_empty_sequence", "edge_short_grid_axis"),
    *("rewrite_masked_row", "rewrite_nan_kept", "rewrite_flat_grid", "triton_edge_unit_stride"),
    *("triton_fp8_unpromoted", "rounding_bf16_accumulator", "rewrite_gelu_by_tanhf"),
    *("schedule_flag_before_data", "schedule_sum_by_atomics", "schedule_compaction_by_warp"),
    *("triton_tuning_in_place", "triton_tuning_restored", "program_unlaunched_instance"),
)
TESTED = list(PAIRS if os.environ.get("WHOLE_CORPUS") else SAMPLE)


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
    "soft_cap": lambda a: 30 * np.tanh(a.x / 30),
    "argmax": lambda a: a.x.argmax(axis=1),
    "absmax_scale": lambda a: a.x / np.abs(a.x).max(axis=1, keepdims=True),
    "variance": lambda a: a.x.var(axis=1),
    "logsumexp": lambda a: logsumexp(a.x, axis=1),
    "max_pool": lambda a: a.x.max(axis=1),
    "global_max": lambda a: a.x.max(),
    "elu": lambda a: np.where(a.x > 0, a.x, np.expm1(a.x)),
    "magnitude": lambda a: np.hypot(a.re, a.im),
    "rescale": lambda a: np.trunc(a.x / 8),
    "midpoint": lambda a: (a.a + a.b) // 2,
    "hamming": lambda a: [(int(p) ^ int(q)).bit_count() for p, q in zip(a.a, a.b, strict=True)],
    "dequantize": lambda a: a.x / 8,
    "relu6_backward": lambda a: a.dy * ((a.x > 0) & (a.x < 6)),
    "fp8_clamp": lambda a: np.clip(16 * a.x, -448, 448),
    "l1_backward": lambda a: np.sign(a.x - a.target),
    "linspace": lambda a: np.linspace(2, 5, a.y.size),
    "row_sum": lambda a: a.x.sum(axis=1),
    "row_total": lambda a: a.x.sum(axis=1),
    "row_mean": lambda a: a.x.mean(axis=1),
    "ragged_mean": lambda a: [row[: int(n)].mean() for row, n in zip(a.x, a.lengths, strict=True)],
    "row_rms": lambda a: np.sqrt((a.x**2).mean(axis=1)),
    "cumsum": lambda a: a.x.cumsum(axis=1),
    "l1_norm": lambda a: np.abs(a.x).sum(axis=1),
    "add_bias": lambda a: a.x + a.bias,
    "scale_rows": lambda a: a.x * a.gain[:, None],
    "square": lambda a: a.x**2,
    "negate": lambda a: -a.x,
    "sum_squares": lambda a: (a.x**2).sum(axis=1),
    "box_filter": lambda a: np.convolve(np.pad(a.x, 2, "reflect"), np.ones(5) / 5, "valid"),
    "scatter_add": lambda a: np.bincount(a.index.astype(int), a.x, a.y.size),
    "rank_sort": lambda a: np.sort(a.x, axis=1),
    "matvec": lambda a: a.x @ a.w,
    "energy": lambda a: (a.x**2).sum(),
    "matmul_nt": lambda a: a.a @ a.b.T,
    "blend": lambda a: 0.7 * a.a + 0.3 * a.b,
    "real_square": lambda a: a.a**2 - a.b**2,
    "softplus": lambda a: np.logaddexp(0, a.x),
    "log_softmax": lambda a: log_softmax(a.x, axis=1),
    "swiglu": lambda a: a.gate * expit(a.gate) * a.up,
    "one_hot_max": lambda a: np.eye(a.x.shape[1])[a.x.argmax(axis=1)],
    "cosine": lambda a: (a.a * a.b).sum(axis=1) / np.prod(np.linalg.norm([a.a, a.b], axis=2), 0),
    "entropy": lambda a: entr(softmax(a.x, axis=1)).sum(axis=1),
    "layernorm": lambda a: ((a.x.T - a.x.mean(axis=1)) / np.sqrt(a.x.var(axis=1) + 1e-5)).T,
    "mask_loss": lambda a: a.x * (a.labels != -100),
    "bucket": lambda a: a.x % 12,
    "subtract_first": lambda a: a.x - a.x[:, :1],
    "mean_of_all": lambda a: a.x.mean(),
    "key_share": lambda a: np.bincount(a.x.astype(int))[a.x.astype(int)] / a.x.size,
    "keep_positive": lambda a: np.pad(a.x[a.x > 0], (0, (a.x <= 0).sum())),
    "column_sum": lambda a: a.x.sum(axis=0),
    "tagged": lambda a: np.c_[a.x / 10, (10**9 + np.arange(a.x.size, dtype="i4")).view("f4")],
    "upsample": lambda a: zoom(a.x, 2, order=1, mode="nearest", grid_mode=True),
}


# Their only fault is a demand that every listed shape meets.
STRICTER = {
    "edge_unaligned_view": "y aligned to 16 bytes",
    "edge_width_of_four": "cols % 4 == 0",
    "edge_nan_dropped": "x free of NaN",
}
# The kind of fault that each shows, and words of the line that it names.
FAULTS = {
    "async_read_before_wait": ("race", "row[0]"),
    "async_source_reused": ("race", "tile[threadIdx.x] ="),
    "async_missing_proxy_fence": ("race", "tile[threadIdx.x] ="),
    "async_wrong_phase": ("race", "try_wait_parity"),
    "async_wrong_byte_count": ("deadlock", "expect_tx"),
    "cluster_block_barrier": ("race", "total"),
    "schedule_flag_before_data": ("race", "atomicAdd(total, sum)"),
    "schedule_barrier_not_resident": ("deadlock", "while"),
}
LESS_ACCURATE = "triton_fp8_unpromoted", "rounding_bf16_accumulator"
WASTEFUL = {"uncoalesced_add_bias": "uncoalesced", "transpose_bank_conflicts": "bank-conflicts"}


def is_edge(name):
    return "edge_" in name


def arch_of(name):
    return PAIRS[name].about().arch or "sm_80"


def review(name, **options):
    options |= {"cpu": True, "arch": arch_of(name), "max_time": 1}
    kernels = ptxscope.diff(*pair(name), run=PAIRS[name].about().run, **options).kernels
    return min(kernels, key=lambda each: each.outputs.verdict == "same")


def test_the_corpus_is_whole():
    labels = [each.about().label for each in PAIRS.values()]
    assert len(PAIRS) >= 40 and labels.count("harmless") >= 10 and None not in labels
    assert sum(map(is_edge, PAIRS)) >= 30 and sum("rewrite_" in name for name in PAIRS) >= 20


@pytest.mark.parametrize("name", TESTED)
def test_pair(name):
    label = PAIRS[name].about().label
    kernel = review(name, estimate=label != "wrong-result" or "WHOLE_CORPUS" in os.environ)
    outputs, rules = kernel.outputs, {each.rule for each in kernel.findings}
    if name in FAULTS:
        kind, words = FAULTS[name]
        assert outputs.fault_kind == kind and words in outputs.source, outputs
    if name in STRICTER:
        assert (outputs.verdict, outputs.stricter) == ("same", (STRICTER[name],))
    elif label == "wrong-result" and name != "schedule_sum_by_atomics":
        assert outputs.is_wrong and outputs.side in (None, "new"), outputs
    else:
        assert outputs.verdict == ("not_run" if kernel.code == "codegen" else "same"), outputs
        assert not (label == "harmless" and outputs.stricter)
    # A rewrite may well cost occupancy or use FP64, and be told so.
    assert not ("control_" in name and kernel.findings)
    assert not (label == "harmless" and rules & {*WASTEFUL.values()})
    assert ("nondeterministic" in rules) == (name == "schedule_sum_by_atomics")
    assert ("lost-precision" in rules) == (name in LESS_ACCURATE)
    assert name not in WASTEFUL or WASTEFUL[name] in rules
    assert (kernel.code == "identical") == (not kernel.changes)


@pytest.mark.parametrize("name", list(filter(is_edge, TESTED)))
def test_the_listed_inputs_hide_the_bug(name):
    is_slight = name == "edge_epsilon_outside_root"  # off by 5 in a million there, and seen
    verdict = review(name, search=0, estimate=False).outputs.verdict
    assert verdict == ("differ" if is_slight else "same")


@pytest.mark.parametrize("name", [each for each in TESTED if not PAIRS[each].about().run])
def test_the_correct_side_matches_numpy(name):
    (subject,) = subjects.gather(
        [Comparison(*(Input(p, BuildSettings()) for p in pair(name)))],
        Options(arch=[arch_of(name)]),
        [],
    )
    for case in prepare(subject.old, subject.new, subject.calls).checks:
        run, old = executor.execute(*case.old, 0, Budget()).run, case.old.plan
        given = SimpleNamespace(**{b.name: b.initial(0).astype(np.float64) for b in old.buffers})
        (written,) = run.written & {"y"} or run.written
        result = run.buffers[written]
        rtol = {"float16": 1e-3, "bfloat16": 4e-3}.get(result.dtype.name, 1e-4)
        rtol *= 4 if "half_atomics" in name or "wider_accumulator" in name else 1  # narrow sums
        expected = REFERENCES[subject.old.name](given)
        atol = 2**-11 * np.abs(expected).max() if "fp8_unpromoted" in name else 1e-5  # 13 bits
        np.testing.assert_allclose(result.astype(np.float64), expected, rtol, atol)


@pytest.mark.parametrize(("cols", "verdict"), [(128, "same"), (100, "differ")])
def test_softmax_differs_only_when_padded(tmp_path, cols, verdict):
    text = (CORPUS / "softmax/launch.toml").read_text().partition("check")[0]
    (launch := tmp_path / "l.toml").write_text(f"{text}check = [{{ rows = 3, cols = {cols} }}]")
    (kernel,) = ptxscope.diff(*pair("softmax"), launch=launch, cpu=True, arch="sm_80").kernels
    assert (kernel.outputs.verdict, kernel.outputs.device) == (verdict, "cpu")


@pytest.mark.parametrize("name", ["edge_one_pass_variance", "schedule_compaction_by_warp"])
def test_the_search_is_the_same_on_every_run(name):
    words = "diff", *pair(name), "--cpu", "--no-estimate", "-j"
    first, second = (cli_json(*words, n, env={"PYTHONHASHSEED": str(n)}) for n in (1, 2))
    assert first["kernels"] == second["kernels"] and first["kernels"][0]["outputs"]["tried"] > 2
