"""Instructions that no C++ expression gives, each against NumPy or the ISA's own pseudocode."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import ptxscope
from ptxscope.emulator.checking import check
from ptxscope.emulator.lowering.formats import FLOATS
from tests.emulator.running import ptx_kernel, ptx_launch

pytestmark = pytest.mark.quick

THREADS = 1024
FORMATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def evaluate(text, a, b=0, c=0):
    """The 32 bits that it leaves in `d`, for each of the words given as `a`, `b` and `c`."""
    words = [np.asarray(each) for each in (a, b, c, 0)]
    table = np.stack(
        np.broadcast_arrays(
            *(w.view(np.uint32) if w.dtype == np.float32 else w.astype(np.uint32) for w in words)
        ),
        1,
    )
    body = f""".reg .b32 a, b, c, d, i; .reg .b16 h, g; .reg .b64 at, w; .reg .pred q, r;
mov.u32 i, %ctaid.x; mad.lo.u32 i, i, 32, %tid.x; mad.wide.u32 at, i, 16, p;
ld.global.v4.b32 {{a, b, c, d}}, [at]; {text}; st.global.b32 [at+12], d;"""
    outcome = check(ptx_launch(ptx_kernel(body), table, len(table) // 32))
    assert (outcome.faults, outcome.obstacle) == ([], None)
    return table[:, 3]


def words(seed):
    return np.random.default_rng(seed).integers(0, 2**32, THREADS, np.uint32)


def same_floats(ours, expected):
    ours, expected = ours.astype(np.float64), expected.astype(np.float64)
    return (
        np.array_equal(ours, expected, equal_nan=True)
        and (np.signbit(ours) == np.signbit(expected))[ours == 0].all()
    )


@pytest.mark.parametrize("kind", FORMATS)
@np.errstate(all="ignore")
def test_every_narrow_value_converts_and_every_mode_rounds(kind):
    dtype, info = FORMATS[kind], ml_dtypes.finfo(FORMATS[kind])
    assert FLOATS[kind] == (info.nmant + 1, info.minexp, float(info.max), info.bits)
    raw = np.arange(2**info.bits).astype(f"u{info.bits // 8}")
    widen = (
        f"cvt.f32.{kind} d, h"
        if info.bits == 16
        else f"cvt.rn.f16x2.{kind}x2 d, h; mov.b32 {{h, g}}, d; cvt.f32.f16 d, h"
    )
    exact = raw.view(dtype).astype(np.float32)
    assert same_floats(evaluate(f"cvt.u16.u32 h, a; {widen}", raw).view(np.float32), exact)

    grid = np.unique(exact[np.isfinite(exact)]).astype(np.float64)
    ties = ((grid[1:] + grid[:-1]) / 2).astype(np.float32)
    x = np.resize(
        np.concatenate([ties, np.nextafter(ties, 9e9), np.nextafter(ties, -9e9), [np.nan]]).astype(
            np.float32
        ),
        2**18,
    )
    if info.bits == 8:
        ours = evaluate(f"cvt.rn.satfinite.{kind}x2.f32 h, b, a; cvt.u32.u16 d, h", 2 * x).astype(
            np.uint8
        )
        assert same_floats(ours.view(dtype), np.clip(2 * x, grid[0], grid[-1]).astype(dtype))
        return
    x[np.isnan(x)] = 1
    below, above = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    for mode, expected in {
        "rn": x.astype(dtype),
        "rm": below,
        "rp": above,
        "rz": np.where(x > 0, below, above),
    }.items():
        ours = (
            evaluate(f"cvt.{mode}.{kind}.f32 h, a; cvt.u32.u16 d, h", x)
            .astype(np.uint16)
            .view(dtype)
        )
        assert np.array_equal(ours.astype(np.float64), expected.astype(np.float64)), mode


@pytest.mark.parametrize("kind", ["f16", "bf16"])
@np.errstate(all="ignore")
def test_half_arithmetic_rounds_once(kind):
    dtype = FORMATS[kind]
    halves = np.random.default_rng(0).standard_normal((3, 2**15)) * 2.0 ** np.random.default_rng(
        1
    ).integers(-14, 9, (3, 2**15))
    given = halves.astype(dtype)
    a, b, c = given.astype(np.longdouble)
    grid = np.unique(np.arange(2**16).astype(np.uint16).view(dtype).astype(np.float64))[1:-2]
    for name, exact in {"add": a + b, "mul": a * b, "fma": a * b + c}.items():
        text = f"{name}.rn.{kind}x2 d, a, b" + ", c" * (name == "fma")
        ours = evaluate(text, *given.view(np.uint32)).copy().view(dtype).astype(np.float64)
        inside = np.abs(exact) < grid[-1]
        at = np.searchsorted(grid, exact[inside].astype(np.float64))
        nearest = np.minimum(np.abs(grid[at] - exact[inside]), np.abs(grid[at - 1] - exact[inside]))
        assert np.array_equal(np.abs(ours - exact)[inside], nearest), name


def test_approximate_functions_give_the_rounded_true_value():
    x = np.concatenate([np.linspace(-160, 130, 4093), [np.inf, -np.inf, np.nan]]).astype(np.float32)
    with np.errstate(all="ignore"):
        for name, function in {
            "ex2": np.exp2,
            "lg2": np.log2,
            "sin": np.sin,
            "tanh": np.tanh,
        }.items():
            ours = evaluate(f"{name}.approx.f32 d, a", x).copy().view(np.float32)
            assert same_floats(ours, function(x.astype(np.float64)).astype(np.float32)), name


def test_the_coarse_double_reciprocal_has_an_empty_low_word():
    high = np.linspace(0.3, 9, 32).view(np.uint64) >> 32
    text = "mov.b64 w, {b, a}; rcp.approx.ftz.f64 w, w; mov.b64 {%s}, w"
    assert not evaluate(text % "d, c", high, 12345).any()
    assert np.array_equal(
        evaluate(text % "c, d", high, 12345),
        (1 / (high << 32).view(np.float64)).view(np.uint64) >> 32,
    )


def test_after_a_subtraction_the_flag_is_not_borrow():
    a, b = words(0), words(1)
    assert np.array_equal(evaluate("sub.cc.u32 c, a, b; addc.u32 d, 0, 0", a, b), a >= b)
    assert np.array_equal(evaluate("sub.cc.u32 c, a, b; subc.u32 d, 7, 0", a, b), 7 - (a < b))


def test_every_truth_table_of_lop3():
    for table in range(256):
        assert (
            evaluate(f"lop3.b32 d, a, b, c, {table}", np.full(32, 0xF0), 0xCC, 0xAA)[0] & 0xFF
            == table
        )


def test_bit_fields():
    a, b = words(0), words(1)
    start, length = a.astype(object) % 40, b.astype(object) % 40
    ours = evaluate("rem.u32 c, a, 40; rem.u32 i, b, 40; bfe.u32 d, a, c, i", a, b)
    assert ours.tolist() == (a.astype(object) >> start & (1 << length) - 1).tolist()
    mask = ((1 << length) - 1 << start) % 2**32
    ours = evaluate("rem.u32 c, a, 40; rem.u32 i, b, 40; bfi.b32 d, a, b, c, i", a, b)
    assert ours.tolist() == (b.astype(object) & ~mask | a.astype(object) << start & mask).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prmt.b32.f4e d, 0x33221100, 0x77665544, 2", 0x55443322),
        ("prmt.b32.b4e d, 0x33221100, 0x77665544, 1", 0x66770011),
        ("prmt.b32 d, 0x80, 0, 0x1108", 0x80FF),
        ("cvt.pack.sat.s16.s32 d, 70000, -2", 0x7FFFFFFE),
        ("cvt.pack.sat.u8.s32.b32 d, 300, -1, 0xABCD", 0xABCDFF00),
        ("cvt.pack.sat.s4.s32.b32 d, -9, 3, 1", 0x183),
        ("cvt.rna.tf32.f32 d, 0f3F801000", 0x3F802000),
        ("cvt.sat.u8.s32 d, -5", 0),
        ("cvt.rzi.s16.f32 d, 0fC7800000", 0xFFFF8000),
        ("cvt.rn.bf16.s64 h, 0x4040000000000001; cvt.u32.u16 d, h", 0x5E81),
        ("fns.b32 d, 0xAAAAAAAA, 3, -2", 1),
        ("bfind.s32 d, -9", 3),
        ("bfind.shiftamt.u32 d, 0", 0xFFFFFFFF),
        ("bfe.s32 d, 0xF00, 8, 4", 0xFFFFFFFF),
        ("szext.clamp.s32 d, 0x80, 8", 0xFFFFFF80),
        ("bmsk.wrap.b32 d, 4, 35", 0x70),
        ("mad.hi.sat.s32 d, 0x7FFFFFFF, 0x7FFFFFFF, 0x7FFFFFFF", 0x7FFFFFFF),
        ("mul.hi.s16 h, -300, 300; cvt.u32.u16 d, h", 0xFFFE),
        ("dp2a.hi.s32.u32 d, 0xFFFF0002, 0x03040000, 1", 6),
        ("max.relu.s16x2 d, 0xFFFF0005, 0xFFFE0007", 7),
        ("min.xorsign.abs.f32 d, 0fC0000000, 0f3F800000", 0xBF800000),
        ("set.lt.f16x2.f16x2 d, 0x3C000000, 0x00003C00", 0x3C00),
        ("setp.gtu.f32 q|r, 0f7FC00000, 0f00000000; selp.b32 d, 1, 2, r", 2),
        ("testp.subnormal.f32 q, 0f00000001; selp.b32 d, 1, 2, q", 1),
        ("slct.b32.s32 d, 1, 2, -1", 2),
        ("add.ftz.f32 d, 0f00000001, 0f00000001", 0),
        ("mov.b32 a, 0x01FF; vadd.u32.u32.s32.sat d.b1, a.b0, a.b1, 0x11223344", 0x1122FF44),
        ("mov.b32 a, 3; vshl.u32.u32.u32.clamp.add d, a, a, 1", 25),
        ("mov.b32 a, 0x0200; vmad.s32.u32.u32.shr7 d, -a.h0, a.b1, 0", 0xFFFFFFF8),
        (
            "mov.b32 a, 0x04030201; vadd4.u32.u32.u32 d.b20, a.b0123, a.b0000, 0xAAAAAAAA",
            0xAA03AA05,
        ),
        (".reg .v4 .u16 v; mov.v4.u16 v, {1, 2, 3, 4}; mov.b32 d, {v.w, v.y}", 0x20004),
        (".reg .b128 x; mov.b128 x, {w, 7}; mov.b128 {_, w}, x; cvt.u32.u64 d, w", 7),
        ("mov.b32 a, 1; mov.b32 d, 2; mov.v2.b32 {a, d}, {d, a}", 1),
        ("setp.eq.u32 q, 0, 0; @q setp.eq.u32 q|r, 0, 1; selp.b32 d, 1, 2, r", 1),
    ],
)
def test_one_value(text, expected):
    assert hex(evaluate(text, np.zeros(32))[0]) == hex(expected)


@pytest.mark.parametrize(("count", "sign"), list(itertools.product((2, 4), "us")))
def test_packed_video_instructions(count, sign):
    dtype = np.dtype(f"{'i' if sign == 's' else 'u'}{4 // count}")
    a, b = words(0), words(1)
    x, y = (each.view(dtype).astype(int) for each in (a, b))
    exact = {
        "add": x + y,
        "sub": x - y,
        "absdiff": abs(x - y),
        "min": np.minimum(x, y),
        "avrg": (x + y + (x + y >= 0)) >> 1,
    }
    for name, values in exact.items():
        head = f"v{name}{count}" + f".{sign}32" * 3
        clipped = np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max)
        assert np.array_equal(
            evaluate(f"{head}.sat d, a, b, c", a, b).copy().view(dtype), clipped
        ), name
        sums = (values.reshape(-1, count).sum(axis=1) + 5).astype(np.uint32)
        assert np.array_equal(evaluate(f"{head}.add d, a, b, c", a, b, 5), sums), name
    assert np.array_equal(
        evaluate(f"vset{count}.{sign}32.{sign}32.lt d, a, b, c", a, b).copy().view(dtype), x < y
    )


def test_movmatrix_transposes():
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    ours = evaluate("movmatrix.sync.aligned.m8n8.trans.b16 d, a", matrix.view(np.uint32).ravel())
    assert np.array_equal(ours.copy().view(np.uint16).reshape(8, 8), matrix.T)


CALLS = """.version 8.0
.target sm_80
.address_size 64
.func (.reg .b32 total) triangle(.reg .b32 n) {
  .reg .pred none; .reg .b32 less;
  setp.eq.u32 none, n, 0; mov.b32 total, 0; @none ret;
  sub.u32 less, n, 1; call (total), triangle, (less); add.u32 total, total, n; ret;
}
.visible .entry k(.param .u64 y) {
  .reg .b64 at; .reg .b32 t, v;
  ld.param.u64 at, [y]; mov.u32 t, %tid.x; mad.wide.u32 at, t, 4, at;
  call (v), triangle, (t); st.global.u32 [at], v; ret;
}
"""


def test_recursion_with_arguments_in_registers():
    y = np.zeros(40, np.int32)
    assert not ptxscope.execute(CALLS, "k", 1, 40, [y]).faults
    assert np.array_equal(y, np.arange(40).cumsum())


@pytest.mark.parametrize(("sign", "low", "high"), [("", 0, 2**32 - 1), ("-", -(2**31), 2**31 - 1)])
def test_vmad_saturates_whole_unsigned_words(sign, low, high):
    a, b, c = words(0), words(1) >> words(2) % 32, words(3) >> 1
    ours = evaluate(f"vmad.u32.u32.u32.sat.shr15 d, {sign}a, b, c", a, b, c)
    exact = (
        int(f"{sign}1") * x * y + z >> 15
        for x, y, z in zip(*map(np.ndarray.tolist, (a, b, c)), strict=True)
    )
    assert ours.tolist() == [min(max(each, low), high) % 2**32 for each in exact]


def test_fma_of_bf16_takes_a_directed_rounding():
    a, b, c = np.random.default_rng(0).uniform(1, 2, (3, THREADS)).astype(FORMATS["bf16"])
    exact = a.astype(float) * b.astype(float) + c.astype(float)
    bits = [each.view(np.uint16) for each in (a, b, c)]
    down, up = (evaluate(f"fma.{mode}.bf16x2 d, a, b, c", *bits) for mode in ("rm", "rp"))
    below, above = ((each << 16).view(np.float32) for each in (down, up))
    assert ((below <= exact) & (exact <= above) & (up - down == (below != exact))).all()


def test_threads_contend_with_a_compare_and_swap_of_128_bits():
    """Each adds 1 to the lower half and its own number to the upper."""
    body = """.reg .b128 seen, wanted, found; .reg .b64 low, high, x, y, own; .reg .pred q;
cvt.u64.u32 own, %tid.x; mov.b64 low, 0; mov.b64 high, 0;
AGAIN: mov.b128 seen, {low, high}; add.u64 x, low, 1; add.u64 y, high, own;
mov.b128 wanted, {x, y}; atom.global.cas.b128 found, [p], seen, wanted; mov.b128 {x, y}, found;
setp.ne.u64 q, x, low; setp.ne.or.u64 q, y, high, q; mov.b64 low, x; mov.b64 high, y; @q bra AGAIN;"""
    total = np.zeros(2, np.uint64)
    outcome = check(ptx_launch(ptx_kernel(body), total, 3, 64))
    assert (outcome.faults, outcome.obstacle, total.tolist()) == ([], None, [192, 3 * 2016])
    misaligned = ptx_kernel(body.replace("[p]", "[p+8]").replace("@q bra AGAIN;", ""))
    assert check(ptx_launch(misaligned, np.zeros(4, np.uint64))).faults[0].kind == "misaligned"
