import codecs
import dataclasses
import re
import shlex

import numpy as np
import pytest

import ptxscope
from ptxscope import PtxscopeError
from ptxscope.inputs.build import BuildSettings
from ptxscope.inputs.load import Input
from ptxscope.inputs.targets import target_of
from ptxscope.launch import spec
from ptxscope.launch.expressions import evaluate
from ptxscope.launch.plan import bind
from tests.support import cli, write_pair

pytestmark = pytest.mark.quick

SOURCE = """__constant__ int steps[4];
__global__ void __launch_bounds__(128) scale(const float* x, float* y, float a, int n) {
  int i = blockIdx.x * 128 + threadIdx.x;
  if (i < n) y[i] = x[i] * a + steps[i & 3] + «1¦2»;
}"""
GOOD = """grid = ["cdiv(n, 128)"]
block = [128]
args = [
  { name = "x", dtype = "float32", shape = ["n"], fill = "uniform", low = -2, high = 3 },
  { name = "y", dtype = "float32", shape = ["n"], output = true },
  { name = "a", dtype = "float32", value = 0.5 },
  { name = "n", dtype = "int32", value = "n" },
]
check = [{ n = 300 }]
"""


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    path, _ = write_pair(tmp_path_factory.mktemp("scale"), SOURCE)
    return target_of(Input(path, BuildSettings()).load("sm_80")[0])


def plan_of(content, target, folder, side="old"):
    (path := folder / "launch.toml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    launch = getattr(spec.load(path)[0], side)
    return bind(launch, target, launch.shapes[0], path)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (
            '  { name = "a", dtype = "float32", value = 0.5 },\n',
            "",
            r"args has 3 \(x, y, n\), but scale takes 4",
        ),
        ('"int32"', '"int64"', r"args\[3\] \(n\): is 8 bytes, but scale takes `int n`"),
        ('"float32", value', '"int32", value', r"args\[2\] \(a\): .*whole number"),
        ('"int32", value', '"float32", value', r"args\[3\] \(n\): is float32"),
        ('"x", dtype = "float32"', '"x", dtype = "float64"', r'\(x\): .*use dtype = "float32"'),
        ("output =", "ouput =", r"args\[1\] \(y\): unknown key `ouput`; did you mean `output`"),
        ('"int32"', '"in32"', r"\(n\): unknown dtype 'in32'; did you mean `int32`"),
        ('"uniform"', '"gaussian"', r"\(x\): unknown fill"),
        ("high = 3", "high = -3", r"\(x\): `low` \(-2\) must be below"),
        ('value = "n"', 'value = "n * 2**31"', r"\(n\): .* does not fit in int32"),
        ('value = "n"', 'value = "m"', r"\(n\): `m` is not in the shape n=300"),
        ('value = "n"', "value = \"__import__('os')\"", r"\(n\): .* is not arithmetic"),
        ('value = "n"', 'value = "9**9**9**9"', r"\(n\): .* fails"),
        ("cdiv(n, 128)", "n / 128", r"grid: .* not a whole number"),
        ("block = [128]", "block = [256]", r"block: 256 threads is past the launch bound"),
        ("block = [128]", "block = [1, 1, 128]", r"block: .* past CUDA's limit"),
        ("block = [128]", "", r"block: is missing"),
        (
            "block = [128]",
            "block = [128]\nshared_bytes = 200000",
            r"past the limit on shared memory",
        ),
        ("block = [128]", "block = [128", r"line \d+, column \d+"),
        (
            "300 }]",
            '300 }]\nglobals.step = { dtype = "int32" }',
            r"globals.step: .*did you mean `steps`",
        ),
        (
            "300 }]",
            '300 }]\nglobals.steps = { dtype = "int32", shape = [5] }',
            r"the variable has 16",
        ),
        ('"uniform", low = -2, high = 3', '"absent.npy"', r"\(x\): cannot read .*absent.npy"),
    ],
    ids=range(22),
)
def test_mistakes_are_named(target, tmp_path, before, after, message):
    assert before in GOOD
    with pytest.raises(PtxscopeError, match=f"launch.toml: .*{message}"):
        plan_of(GOOD.replace(before, after), target, tmp_path)


def test_inputs_are_seeded_by_name(target, tmp_path):
    x, y = plan_of(GOOD, target, tmp_path).buffers
    assert np.array_equal(x.initial(0), x.initial(0)) and not np.array_equal(
        x.initial(0), x.initial(1)
    )
    assert -2 <= x.initial(0).min() < -1.8 and 2.8 < x.initial(0).max() < 3
    assert np.isnan(y.initial(0)).all()


def test_npy_fill_and_new_side(target, tmp_path):
    np.save(tmp_path / "x é.npy", np.arange(300.0))
    text = GOOD.replace('"uniform", low = -2, high = 3', '"x é.npy"') + "[new]\nblock = [64]\n"
    old, new = (plan_of(text, target, tmp_path, side) for side in ("old", "new"))
    assert (old.block, new.block) == ((128, 1, 1), (64, 1, 1))
    assert np.array_equal(new.buffers[0].initial(0), np.arange(300, dtype=np.float32))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(target, tmp_path, encoding):
    saved = codecs.encode(("# café\n" + GOOD).replace("\n", "\r\n"), encoding)
    assert plan_of(saved, target, tmp_path) == plan_of(GOOD, target, tmp_path)


def test_expressions():
    assert evaluate("cdiv(n, 32) + next_pow2(n) * max(1, min(n, 2)) - sqrt(16)", {"n": 100}) == 256
    assert [evaluate("next_pow2(n)", {"n": n}) for n in (1, 2, 3, 64, 65)] == [1, 2, 4, 64, 128]


def test_the_command_that_diff_prints_makes_a_launch_that_fits(tmp_path):
    paths = write_pair(tmp_path / "with space", SOURCE)
    reason = ptxscope.diff(*paths, search=0, estimate=False).kernels[0].notes[0]
    command = shlex.split(reason.split("`")[1])[1:]
    cli(*command)
    assert ptxscope.diff(*paths, search=0, estimate=False).kernels[0].outputs.launch == "file"
    assert "name another file" in cli(*command, status=2).stderr


def test_a_cluster_and_a_cooperative_launch_reach_the_plan(target, tmp_path):
    hopper = dataclasses.replace(target, arch="sm_90")
    plan = plan_of(f"cluster = 3\ncooperative = true\n{GOOD}", hopper, tmp_path)
    assert (plan.cluster, plan.cooperative) == ((3, 1, 1), True)
    for cluster, own, message in (
        (3, target, "sm_80 has no clusters"),
        (2, hopper, "does not divide the grid"),
        (32, hopper, "past the limit"),
    ):
        with pytest.raises(PtxscopeError, match=f"cluster: .*{message}"):
            plan_of(f"cluster = {cluster}\n{GOOD}", own, tmp_path)


def test_each_of_a_kernels_launches_finds_its_own_earlier_geometry(tmp_path):
    def launches(*blocks):
        sides = (spec.LaunchSpec(kernel="k", grid=1, block=block) for block in blocks)
        return [spec.LaunchPair(tmp_path, side, side) for side in sides]

    merged = spec.across_revisions(launches(32, 64), launches(128, 32, 256))
    assert [(pair.old.block, pair.new.block) for pair in merged] == [
        (64, 128),
        (32, 32),
        (256, 256),
    ]


def test_a_null_pointer(target, tmp_path):
    text = re.sub(r'\{ name = "x".*\}', '{ name = "x", dtype = "uint64", value = 0 }', GOOD)
    plan = plan_of(text, target, tmp_path)
    assert plan.packed({"y": 256})[:16] == bytes(8) + (256).to_bytes(8, "little")


def test_an_array_of_bytes_in_ptx_is_a_value_and_no_pointer(tmp_path):
    (path := tmp_path / "k.ptx").write_text(
        ".version 8.0\n.target sm_80\n.address_size 64\n"
        ".visible .entry k(.param .align 2 .b8 h[2]) { ret; }"
    )
    target = target_of(Input(path, BuildSettings()).load("sm_80")[0])
    launch = 'grid = 1\nblock = 1\nargs = [{ dtype = "float16", value = 1.5 }]'
    assert plan_of(launch, target, tmp_path).arguments == np.float16(1.5).tobytes()
