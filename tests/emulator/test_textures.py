"""Textures and surfaces, from a launch file's keys to the values. SciPy is the oracle."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from ptxscope.emulator.runs import Budget
from ptxscope.errors import PtxscopeError
from ptxscope.inputs.targets import target_of
from ptxscope.launch import draft, spec
from ptxscope.launch.plan import bind
from ptxscope.outputs.execution import execute
from ptxscope.outputs.guessing.guesser import Guesser
from ptxscope.support import toml_writer
from tests.emulator.running import compiled

SOURCE = (Path(__file__).parents[1] / "kernels/textures.cu").read_text()
SCIPY_MODES = {
    "clamp": "nearest",
    "wrap": "grid-wrap",
    "mirror": "reflect",
    "border": "grid-constant",
}


def given(name, values, **keys):
    flat = values.ravel().tolist()
    return {"name": name, "dtype": values.dtype.name, "shape": values.shape, "value": flat} | keys


def output(*shape, dtype="float32", name="y", **keys):
    return {"name": name, "dtype": dtype, "shape": shape, "output": True} | keys


@pytest.fixture
def run(tmp_path):
    def run(name, threads, *args, **keys):
        path, kernel = tmp_path / "k.toml", compiled(SOURCE)[name]
        path.write_text(toml_writer.document({"grid": 1, "block": threads, "args": args} | keys))
        plan = bind(spec.load(path)[0].old, target_of(kernel), {}, path)
        return execute(kernel, plan, 0, Budget())

    return run


def values(done, name="y"):
    assert (done.run.fault, done.run.skipped) == (None, None)
    return done.run.buffers[name]


@pytest.mark.parametrize("address", SCIPY_MODES)
@pytest.mark.parametrize("filter", ["point", "linear"])
@pytest.mark.parametrize("shape", [(8,), (4, 8), (2, 4, 8)])
def test_sampling(run, shape, filter, address):
    random = np.random.default_rng(0)
    image = random.normal(size=shape).astype(np.float32)
    # Odd 256ths of a texel: they need no rounding, and lie on no edge.
    places = (2 * random.integers(-3000, 3000, (200, len(shape))) + 1) / 256
    keys = {"filter": filter, "address": address, "normalized": True, "border": [7]}
    at = given("at", (places / shape).astype(np.float32))
    done = run(f"sample_{len(shape)}d", 200, given("t", image, texture=keys), at, output(200))
    order, mode = int(filter == "linear"), SCIPY_MODES[address]
    wanted = map_coordinates(image, places.T - 0.5, order=order, mode=mode, cval=7)
    np.testing.assert_allclose(values(done), wanted, rtol=1e-6, atol=1e-6)


def test_weights_have_eight_bits(run):
    ramp = given("t", np.float32([0, 256]), texture={"filter": "linear"})
    at = given("at", np.float32([0.5, 0.501, 0.503, 0.8, 1.499, np.nan]))
    assert values(run("sample_1d", 6, ramp, at, output(6))).tolist() == [0, 0, 1, 77, 256, 0]


def test_each_axis_has_its_own_address_mode(run):
    image = given("t", np.float32([[1, 2], [3, 4]]), texture={"address": ["border", "clamp"]})
    at = given("at", np.float32([[5, 0], [0, 5]]))
    assert values(run("sample_2d", 2, image, at, output(2))).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("dtype", "stored", "read"),
    [
        ("uint8", [0, 51, 255, 1], [0, 0.2, 1, 1 / 255]),
        ("int8", [-128, -127, 127, 0], [-1, -1, 1, 0]),
        ("uint16", [65535, 0, 13107, 0], [1, 0, 0.2, 0]),
        ("float16", [0.5, -3, 1024, 0], [0.5, -3, 1024, 0]),
    ],
)
def test_channels_are_read_as_floats(run, dtype, stored, read):
    image = given("t", np.array([[stored]], dtype), texture={"channels": 4, "read": "normalized"})
    np.testing.assert_allclose(values(run("colours", 1, image, output(4))), read, rtol=1e-7)


def test_an_index_outside_reads_zero_and_only_texels_are_traffic(run):
    done = run("by_index", 4, given("t", np.int16([-5, 6]), texture=True), output(4, dtype="int32"))
    assert values(done).tolist() == [0, -5, 6, 0]
    assert done.work.bytes_distinct == done.work.bytes_requested == 2 * 2 + 4 * 4


def test_layers_gathers_and_sizes(run):
    stack = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    done = run("layer", 3, given("t", stack, texture={"layered": True}), output(3))
    assert values(done).tolist() == [9, 21, 21]
    pairs = given("t", stack.reshape(3, 4, 2), texture={"channels": 2})
    assert values(run("gathers", 1, pairs, output(4))).tolist() == [11, 13, 5, 3]
    surface = {"name": "s", "same_as": "t", "surface": {"channels": 2}}
    assert values(run("measures", 1, pairs, surface, output(2, dtype="int32"))).tolist() == [4, 3]


def test_a_handle_may_vary_by_lane_or_lie_in_a_struct_or_a_variable(run):
    a, b = (
        given(name, np.float32(row), texture=True) for name, row in [("a", [1, 2]), ("b", [3, 4])]
    )
    assert values(run("either", 2, a, b, output(2))).tolist() == [1, 4]
    assert values(run("from_variable", 2, output(2), globals={"table": b})).tolist() == [3, 4]
    image = {"fields": [{"dtype": "int32", "value": 0}, a]}
    assert values(run("from_struct", 2, image, output(2))).tolist() == [1, 2]


def test_a_surface_s_boundary_modes(run):
    done = run("edges", 4, given("s", np.float32([[1, 2], [3, 4]]), surface=True), output(4, 2))
    assert values(done).T.tolist() == [[0, 3, 4, 0], [3, 3, 4, 4]]
    canvas = given("s", np.zeros((3, 2, 4), np.uint8), surface={"channels": 4})
    painted = values(run("paints", 5, canvas), "s")
    assert painted[1].tolist() == [[0, 1, 2, 3], [1, 1, 2, 3]] and not painted[::2].any()
    done = run("guarded", 4, given("s", np.int32([7, 8]), surface=True), output(4, dtype="int32"))
    assert values(done).tolist() == [-1, -1, 7, 8]


CANVAS = output(2, 3, name="s", surface=True)
BLANK = output(4, name="t", texture=True)
NULL = {"dtype": "uint64", "value": 0}


@pytest.mark.parametrize(
    ("name", "args", "kind", "words"),
    [
        (
            "overruns",
            [CANVAS],
            "out-of-bounds",
            "thread 3 of block 0 leaves its surface, at byte 12",
        ),
        ("counts_in_texels", [CANVAS], "misaligned", "byte 1 of `s`"),
        ("collides", [CANVAS], "race", "race on `s`"),
        ("either", [BLANK, {"same_as": "t", "texture": True}, output(4)], "unwritten", "`y`"),
        ("either", [NULL, NULL, output(4)], "out-of-bounds", "never made"),
        ("rereads", [BLANK, {"same_as": "t"}, output(4)], "stale-read", "`t`"),
    ],
)
def test_faults(run, name, args, kind, words):
    done = run(name, 4, *args).run
    assert done.fault_kind == kind and words in done.fault and done.place


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "uses it as a texture; .* `texture = true`"),
        ({"surface": True}, "uses it as a texture"),
        ({"texture": True, "surface": True}, "has both"),
        ({"texture": {"filter": "linear"}}, "integers cannot be filtered"),
        ({"texture": {"read": "normalized"}}, "is for 8 and 16 bits"),
        ({"texture": {"address": "wrap"}}, "add `normalized = true`"),
        ({"texture": {"channels": 4}}, "end its `shape` with that"),
        ({"texture": {"channels": 3}}, "give 1, 2 or 4"),
        ({"texture": {"layered": True}}, "its layers and one or two axes"),
        ({"texture": {"filtre": "point"}}, "filter"),
        ({"texture": True, "dtype": "float64"}, "cannot hold float64"),
        ({"texture": True, "shape": [0]}, "must be from 1"),
        ({"texture": True, "start": 1}, "remove `start`"),
    ],
)
def test_a_mistake_in_the_keys_is_named(run, keys, words):
    with pytest.raises(PtxscopeError, match=f"k.toml: .*{words}"):
        run("by_index", 1, {"name": "t", "dtype": "int32", "shape": [6]} | keys, output(1))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("colours", 'shape = [128, 128, 4], texture = {channels = 4, filter = "linear"}'),
        ("layer", "shape = [2, 128, 128], texture = {layered = true, "),
        ("from_struct", "texture = {filter"),
        ("by_index", 'dtype = "int32", shape = [4096], texture = true'),
        ("paints", 'dtype = "uint8", shape = [128, 128, 4], surface = {channels = 4}'),
    ],
)
def test_a_guess_finds_the_objects(name, line):
    assert line in draft.to_toml([Guesser().guess(compiled(SOURCE)[name])])
