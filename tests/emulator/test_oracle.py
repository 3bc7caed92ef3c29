"""Seeded random expressions, built by nvcc and run here, and built by g++ and run natively."""

import ctypes
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.emulator.running import compiled, results

THREADS, EXPRESSIONS = 512, 250
TYPES = {"u": "unsigned", "i": "int", "U": "u64", "I": "i64", "f": "float", "d": "double"}
# By result type. A letter after @ is a subexpression of that type. Nothing here is undefined in C++.
FORMS = {
    "u": """(@u + @u); (@u - @u); (@u * @u); (@u / (@u | 1)); (@u % (@u >> 20 | 1)); (@u / 7); (@u & @u)
        (@u | ~@u); (@u ^ @u); (@u << (@u & 31)); (@u >> (@u & 31)); (@u >> 5 & 255); min(@u, @u)
        __umulhi(@u, @u); __brev(@u); __byte_perm(@u, @u, @u & 0x7777); __funnelshift_l(@u, @u, @u)
        __umul24(@u, @u); (unsigned)@i; (unsigned)@U; (unsigned)(@U >> 32); (unsigned)(unsigned char)@u
        (@f < @f ? @u : @u); (!(@d >= @d) ? @u : @u); (unsigned)fminf(fabsf(@f), 4e9f); half_bits(@f)
        __dp4a(@u, @u, @u); __usad(@u, @u, @u)""",
    "i": """(int)@u; (@i >> (@u & 31)); (@i / (int)(@u >> 12 | 1)); (@i % (int)(@u >> 9 | 1)); (@i / -9)
        max(@i, @i); __mulhi(@i, @i); __popc(@u); __clz(@i); __clzll(@I); __ffs(@i); __popcll(@U)
        (int)(short)@i; (int)(signed char)@i; (@i < @i); (@U > @U); (@f != @f); abs(@i >> 1)
        (int)fmaxf(fminf(@f, 2e9f), -2e9f); ((int)(@u << 7) >> 20)""",
    "U": """(@U + @U); (@U * @U); (@U - @U); (@U / (@U >> 30 | 1)); (@U << (@u & 63)); (@U >> (@u & 63))
        ((u64)@u * @u); __umul64hi(@U, @U); (u64)@I; ((u64)@u << 32 | @u); high_sum(@U, @U, @U, @U)""",
    "I": """(i64)@U; (i64)@i; ((i64)@i * @i); (@I >> (@u & 63)); (@I % (i64)(@U >> 20 | 1))
        __mul64hi(@I, @I); (i64)fmax(fmin(@d, 9e18), -9e18); min(@I, @I)""",
    "f": """(@f + @f); (@f - @f); (@f * @f); (@f / @f); sqrtf(fabsf(@f)); fmaf(@f, @f, @f); (-@f); (float)@d
        (float)@i; (float)@u; (float)@I; (float)@U; floorf(@f); ceilf(@f); rintf(@f); truncf(@f)
        (@i > 0 ? @f : @f); __fadd_rz(@f, @f); __fadd_rd(@f, @f); __fmul_ru(@f, @f); __fdiv_rd(@f, @f)
        __fmaf_rz(@f, @f, @f); __fmaf_ru(@f, @f, @f); __double2float_rd(@d); __ll2float_ru(@I)
        __fsqrt_ru(@f); __saturatef(@f)""",
    "d": """(@d + @d); (@d - @d); (@d * @d); (@d / @d); sqrt(fabs(@d)); fma(@d, @d, @d); (double)@f
        (double)@I; (double)@U; (double)@i; rint(@d); __dadd_ru(@d, @d); __dmul_rz(@d, @d)
        __fma_rd(@d, @d, @d); __ddiv_ru(@d, @d)""",
}


def expression(kind, depth, chance):
    if depth == 0:
        return f"{kind}{chance.randrange(3)}"
    forms = [form.strip() for form in FORMS[kind].replace("\n", ";").split(";")]
    first, *rest = chance.choice(forms).split("@")
    return first + "".join(
        expression(part[0], chance.randrange(depth), chance) + part[1:] for part in rest
    )


def inputs(random):
    words = random.integers(0, 2**64, (6, 3, THREADS), np.uint64)
    words[:4, :, ::3] >>= random.integers(0, 64, words[:4, :, ::3].shape, np.uint64)
    edges = [
        0,
        -0.0,
        1,
        -1,
        0.5,
        2.5,
        np.inf,
        -np.inf,
        np.nan,
        1e-40,
        3e38,
        2.0**-126,
        1e-310,
        1e308,
    ]
    for row, dtype, raw in ((4, np.float32, np.uint32), (5, np.float64, np.uint64)):
        values = random.standard_normal((3, THREADS)) * 10.0 ** random.integers(-3, 6, (3, THREADS))
        values[:, :128] = random.choice(edges, (3, 128))
        with np.errstate(over="ignore"):
            words[row, :, :400] = values.astype(dtype).view(raw)[:, :400]
    return words


@pytest.mark.parametrize("seed", range(2))
def test_bit_for_bit(tmp_path, seed):
    chance = random.Random(seed)
    kinds = chance.choices(list(TYPES), k=EXPRESSIONS)
    texts = [expression(kind, 3, chance) for kind in kinds]
    lines = [
        f"{name} {kind}{n} = from_bits<{name}>(in[{(3 * row + n) * THREADS} + t]);"
        for row, (kind, name) in enumerate(TYPES.items())
        for n in range(3)
    ]
    lines += [
        f"out[{n * THREADS} + t] = to_bits(({TYPES[k]})({text}));"
        for n, (k, text) in enumerate(zip(kinds, texts, strict=True))
    ]
    source = Path(__file__).with_name("oracle.h").read_text().replace("BODY", "\n".join(lines))
    (tmp_path / "native.cpp").write_text(source)
    flags = ["-O0", "-ffp-contract=off", "-frounding-math", "-shared", "-fPIC"]
    subprocess.run(
        ["g++", *flags, tmp_path / "native.cpp", "-o", tmp_path / "native.so"], check=True
    )
    given, expected = (
        inputs(np.random.default_rng(seed)),
        np.zeros((EXPRESSIONS, THREADS), np.uint64),
    )
    ctypes.CDLL(str(tmp_path / "native.so")).native(given.ctypes, expected.ctypes, THREADS)
    kernel = compiled(source, "-fmad=false")["evaluate"]
    _, ours = results(kernel, given, np.zeros_like(expected), block=THREADS // 2, grid=2)
    assert np.unique(expected).size > 10_000
    assert [text for text, a, b in zip(texts, ours, expected, strict=True) if (a != b).any()] == []
