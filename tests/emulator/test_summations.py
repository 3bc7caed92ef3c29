"""The core's vectorised sums against the rule itself, in exact fractions.

The rule is first held to the H100's bits. It then checks the targets that have no recording, with
their published parameters, and the growth of an FP8 matmul's error.
"""

import dataclasses
import math
import re
import runpy
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import triton.language as tl

import ptxscope
from ptxscope.emulator.checking import check
from ptxscope.emulator.lowering.kernels import lower
from tests.conformance.compare import emulated
from tests.conformance.recording import recordings
from tests.emulator import tritons
from tests.emulator.running import ptx_kernel, ptx_launch
from tests.emulator.test_tensor_cores import DTYPES, Case, exact
from tests.kernels import products
from tests.support import CORPUS, pair

TYPES = DTYPES | {"f32": np.float32}


def power(value, dtype):
    return Fraction(2) ** max(math.frexp(value)[1] - 1, int(ml_dtypes.finfo(dtype).minexp))


def fused(terms, total, kept, dtype=np.float32):
    """A term is a value, and the power of two that it is aligned by."""
    terms = [*terms, (total, power(total, dtype))]
    unit = max((top for value, top in terms if value), default=1) / Fraction(2**kept)
    total = sum(math.trunc(value / unit) for value, _ in terms) * unit
    place = power(total, dtype) / 2 ** min(kept, int(ml_dtypes.finfo(dtype).nmant))
    return (round if dtype == np.float16 else math.trunc)(total / place) * place


def terms_of(a, b):
    pairs = zip(exact(a), exact(b), strict=True)
    return [(Fraction(x * y), power(x, a.dtype) * power(y, b.dtype)) for x, y in pairs]


def dot(a, b, c, block, kept):
    total, terms = Fraction(float(c)), terms_of(a, b)
    for first in range(0, len(terms), block):
        total = fused(terms[first : first + block], total, kept, c.dtype.type)
    return float(total)


def numbers(bits, kind):
    dtype = np.dtype(TYPES[kind])
    return (bits >> 13 << 13 if kind == "tf32" else bits).astype(f"u{dtype.itemsize}").view(dtype)


@pytest.mark.parametrize(
    ("target", "form", "block", "kept"),
    [
        ("recorded", "m16n8k16.row.col.f32.f16.f16", 16, 25),
        ("recorded", "m16n8k16.row.col.f16.f16.f16", 16, 25),
        ("recorded", "m64n8k32.f32.e4m3.e4m3", 32, 13),
        ("sm_75", "m16n8k8.row.col.f32.f16.f16", 8, 24),
        ("sm_80", "m16n8k16.row.col.f32.bf16.bf16", 8, 24),
        ("sm_80", "m16n8k16.row.col.f16.f16.f16", 8, 24),
        ("sm_86", "m16n8k8.row.col.f32.tf32.tf32", 4, 24),
        ("sm_89", "m16n8k32.row.col.f32.e4m3.e4m3", 16, 13),
        ("sm_120a", "m16n8k16.row.col.f32.f16.f16", 16, 25),
        ("sm_120a", "m16n8k32.row.col.f32.e5m2.e5m2", 32, 25),
    ],
)
def test_each_target_follows_the_rule(target, form, block, kept):
    recording, (sums, *kinds) = recordings()["h100"], form.split(".")[-3:]
    cases = recording.cases(rf"^(wg)?mma (?!.*twice)\S*{form}.* \[(positive|wide|subnormal)\]")
    assert len(cases) >= 3
    for case in cases:
        (bits,) = recording.outputs(case) if target == "recorded" else emulated(case, target)
        results = bits.view(TYPES[sums]).ravel()
        for at in range(0, len(results), len(results) // 40 + 1):
            a, b, (c,) = map(numbers, case.terms(at).values(), (*kinds, sums))
            assert results[at] == dot(a, b, c, block, kept), (case.name, at)


@pytest.mark.parametrize(("kind", "block"), [("bf16", 16), ("e4m3", 32)])
def test_tcgen05_follows_the_rule(kind, block):
    case = Case(f"sm_100 {kind} 64x32x64 stages=1")
    a, b, c = case.matrix(64, 128), case.matrix(128, 32), np.zeros((64, 32), np.float32)
    a, b = (
        (exact(x) * 2.0 ** case.random.integers(-6, 6, x.shape)).astype(x.dtype) for x in (a, b)
    )
    constants = {"M": 64, "N": 32, "K": 64, "A_T": False, "B_T": False, "SUM": tl.float32}
    case.run(products.matmul, (1, 1), [a, b, c, 64, 32, 128], **constants)
    for n in range(32):
        assert c[2 * n, n] == dot(a[2 * n], b[:, n], np.float32(0), block, 25)


def one_product(op, a, b, c, rest="", arch=None, before=""):
    """Every lane holds the same words. Gives the outcome, and each lane's first result."""
    a, b = (", ".join(map(hex, each)) for each in (a, b))
    module = ptx_kernel(f""".reg .b32 d<4>, e; .reg .b64 at; {before}
mma.{op} {{d0, d1, d2, d3}}, {{{a}}}, {{{b}}}, {{{", ".join([c] * 4)}}}{rest};
mad.wide.u32 at, %tid.x, 4, p; st.global.b32 [at], d0;""")
    launch = ptx_launch(module, result := np.zeros(32, np.float32))
    lowered = lower(module, module.kernels[0], arch=arch)
    return check(dataclasses.replace(launch, kernel=lowered)), result


@pytest.mark.parametrize(("arch", "expected"), [(None, 1), ("sm_90", 1 + 2**-21)])
def test_old_ptx_sums_as_the_gpu_that_runs_it(arch, expected):
    """Sixteen products of 2^-25 are kept beside a 1 only where 25 bits are."""
    op = "sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    _, result = one_product(op, [0x0C000C00] * 4, [0x08000800] * 2, "0f3f800000", arch=arch)
    assert (result == expected).all()


def test_scaled_fp4_sums_sixteen_products_before_it_cuts():
    """C cancels the first 32 products. Beside it, 35 bits keep 2^-30: a group, but no one product."""
    op = "sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0"
    ones, scales = 0x22222222, ", 0x6e7f, {0, 0}" * 2  # 1, and then 2^-17
    _, result = one_product(op, [ones] * 4, [ones] * 2, "0fc2000000", scales, "sm_120a")
    assert (result == 32 * 2.0**-34).all()


@pytest.mark.parametrize(("selector", "faults"), [(0, []), (1, ["unwritten"])])
def test_only_the_chosen_lanes_need_metadata(selector, faults):
    op = "sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    before = """.shared .b32 never; .reg .pred q; ld.shared.b32 e, [never];
and.b32 d0, %tid.x, 3; setp.eq.u32 q, d0, 0; @q mov.b32 e, 0x44444444;"""
    ones = [0x3C003C00] * 2
    outcome, result = one_product(op, ones, ones, "0f00000000", f", e, {selector}", before=before)
    assert [each.kind for each in outcome.faults] == faults
    assert (result == 8).all()


@pytest.mark.parametrize(
    ("form", "metadata", "a", "is_allowed"),
    [
        ("sp", "0x11111111", 0x3C003C00, True),
        ("sp::ordered_metadata", "0x11111111", 0x3C003C00, False),
        ("sp", "0x44444544", 0x3C003C00, False),
        ("sp", "0", 0, True),
    ],
)
def test_metadata_must_be_valid_unless_its_tile_is_zeros(form, metadata, a, is_allowed):
    op = f"{form}.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    outcome, _ = one_product(op, [a] * 2, [0x3C003C00] * 2, "0f00000000", f", {metadata}, 0")
    assert ["metadata" in each.message for each in outcome.faults] == [True] * (not is_allowed)


@pytest.mark.parametrize(
    ("dtype", "depth", "values"),
    [
        ("float16", 65536, ""),
        ("float8_e4m3fn", 1024, ""),
        ("float8_e4m3fn", 1024, ", low = 0, high = 2"),
    ],
)
def test_a_matmul_that_sums_in_another_order_is_the_same(tmp_path, dtype, depth, values):
    """In the first, the bias of cutting has long outgrown the random part of the error."""
    launch = (CORPUS / "triton_rewrite_dot_retiled/launch.toml").read_text().partition("check")[0]
    launch = re.sub(r'"float16"(.*\])', rf'"{dtype}"\1{values}', launch)
    (tmp_path / "launch.toml").write_text(f"{launch}check = [{{ M = 32, N = 32, K = {depth} }}]")
    sides = [tmp_path / "old.py", tmp_path / "new.py"]
    for path, source in zip(sides, pair("triton_rewrite_dot_retiled"), strict=True):
        path.write_text(re.sub(r"constexpr = (\d+)", r"constexpr = 2 * \1", source.read_text()))
    (kernel,) = ptxscope.diff(*sides, cpu=True, arch="sm_89", search=0, estimate=False).kernels
    assert kernel.outputs.verdict == "same"


def test_the_error_of_an_unpromoted_fp8_matmul_grows_with_its_depth():
    """K terms of either sign are cut, to a unit that grows with the sum, as √K. So it grows as K.

    Promoted, the unit stays small, and the error grows as √K.
    """
    depths, random = (256, 1024, 4096), np.random.default_rng(0)
    whole = random.standard_normal((2, 64, depths[-1])).astype(DTYPES["e4m3"])
    for side, stretch, growth in (("correct", 128, 0.5), ("buggy", depths[-1], 1)):
        kernel = runpy.run_path(str(CORPUS / f"triton_fp8_unpromoted/{side}.py"))["matmul_nt"]
        c, errors = np.zeros((64, 64), np.float32), []
        compiled = tritons.compile_ptx(kernel, 90, [*whole, c, 64, 64, 256], {"T": 64})
        for k in depths:
            a, b = np.ascontiguousarray(whole[:, :, :k])
            assert not tritons.run(*compiled, (1, 1), [a, b, c, 64, 64, k]).faults
            errors.append(np.abs(c - exact(a) @ exact(b).T).mean())
            parts = (slice(first, first + stretch) for first in range(0, k, stretch))
            sums = [np.float32(dot(a[3, x], b[5, x], np.float32(0), 32, 13)) for x in parts]
            assert c[3, 5] == np.cumsum(sums)[-1]
        slope = np.polyfit(np.log(depths), np.log(errors), 1)[0]
        assert slope == pytest.approx(growth, abs=0.2)
