"""`--run` on a Triton project with tests, against a revision of it."""

import json
import os
import shlex
import shutil
import sys
import sysconfig
import tomllib
import venv

import pytest

from tests.support import cli, cli_json, commit_all, write_pair

OPS = """
import torch
import triton
import triton.language as tl


@triton.jit
def centre(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + at, at < n, other=0)
    tl.store(y + tl.program_id(0) * n + at, row - tl.sum(row) / n, at < n)


@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) * 2, at < n)


@triton.jit
def unused(x):
    tl.store(x, 1)


def forward(x):
    centred, y, n = torch.empty_like(x), torch.empty_like(x), x.numel()
    centre[(len(x),)](x, centred, x.shape[1], triton.next_power_of_2(x.shape[1]))
    double[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](centred, y, n)
    return y
"""
TESTS = """
import random
import numpy, pytest, torch
from shop.ops import forward

@pytest.mark.parametrize("width", [16, 20])
def test_forward(width):
    x = torch.randn(5, width, device="cuda") + random.random() + numpy.random.rand()
    forward(x)
"""
ADDED_TEST = """
def test_added_before_the_others():
    forward(torch.randn(2, 16, device="cuda"))

@pytest.mark"""
BUG = "tl.sum(row) / n", "tl.sum(row) / BLOCK"
SMALL_VALUES = """
import torch
from shop.ops import forward

def test_nothing_is_lost():
    assert forward(torch.randn(1, 16, device="cuda")).all()
"""
CHECK = '    assert centred.sum().abs() < 1e-3, "off centre"\n'
LAUNCH_OF_DOUBLE = """
kernel = "double"
grid = [1]
args = [
    { name = "x", dtype = "float32", shape = [20] },
    { name = "y", dtype = "float32", shape = [20], output = true },
    { name = "n", dtype = "int32", value = 20 },
    { name = "BLOCK", value = 32, constexpr = true },
]
"""
MODES = """
import torch, triton, triton.language as tl

@triton.jit
def summarise(x, y, n, MODE: tl.constexpr):
    at = tl.arange(0, 32)
    if MODE == "softmax":
        v = tl.load(x + at, at < n, other=-float("inf"))
        v = tl.exp(v - tl.max(v))
        tl.store(y + at, v / tl.sum(v), at < n)
    else:
        tl.store(y + at, tl.load(x + at, at < n), at < n)

@triton.jit
def stretch(x, IS_FAR: tl.constexpr):
    v = tl.load(x) + 1
    if IS_FAR:
        v = v * 3
    tl.store(x, v)

@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 16})], key=[])
@triton.jit
def count(y, n, BLOCK: tl.constexpr):
    for first in range(0, n, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(y + at, at, at < n)

count[(1,)](torch.empty(20, device="cuda"), 20)
for mode in ["copy"] * 5 + ["softmax"]:
    x = torch.randn(20, device="cuda")
    summarise[(1,)](x, torch.empty_like(x), 20, mode)
stretch[(1,)](x, False)
"""
TILES = """
import torch, triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor
ROWS = 16

@triton.jit
def halve(x, y, ROWS: tl.constexpr):
    target = tl.make_tensor_descriptor(y, [40, 16], [16, 1], [ROWS, 16])
    target.store([tl.program_id(0) * ROWS, 0], x.load([tl.program_id(0) * ROWS, 0]) / 2)

@triton.jit
def pad(x, y):
    y.store([0, 0], x.load([0, 0]))

triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
x, y = torch.randn(40, 16, device="cuda"), torch.empty(64, 16, device="cuda")
tiled = TensorDescriptor.from_tensor
halve[(triton.cdiv(40, ROWS),)](tiled(x, [ROWS, 16]), torch.empty_like(x), ROWS)
pad[(1,)](tiled(x, [64, 16], padding="zero"), tiled(y, [64, 16]))
"""
# As some build backends' editable installs do, it goes ahead of everything on sys.path.
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "shop":
            return importlib.util.spec_from_file_location(name, {init!r})
sys.meta_path.insert(0, Finder())
"""


@pytest.fixture(scope="module", autouse=True)
def private_triton_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@pytest.fixture
def project(tmp_path):
    """It has a virtual environment of its own, which git ignores."""
    root = tmp_path / "a project"
    (root / "src/shop").mkdir(parents=True)
    (root / "src/shop/__init__.py").touch()
    (root / "src/shop/ops.py").write_text(OPS)
    (root / "test_ops.py").write_text(TESTS)
    (root / ".gitignore").write_text(".venv\n__pycache__\n")
    (root / "ptxscope.toml").write_text(f'sources = ["src/shop/ops.py"]\nrun = "{PYTEST}"\n')
    commit_all(root)
    venv.create(root / ".venv", symlinks=True)
    (packages(root) / "torch.pth").write_text(sysconfig.get_path("purelib"))
    (packages(root) / "shop_finder.py").write_text(
        FINDER.format(init=str(root / "src/shop/__init__.py"))
    )
    (packages(root) / "shop.pth").write_text("import shop_finder")
    return root


PYTEST = ".venv/bin/python -m pytest -q -p no:cacheprovider test_ops.py"
DIFF = "diff", "--no-estimate", "--against", "main", "src/shop/ops.py", "--run"


def packages(root):
    return next(root.glob(".venv/lib/*/site-packages"))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def by_name(result):
    return {each["name"]: each for each in result["kernels"]}


def test_a_bug_under_an_editable_install_is_reported_once_with_its_test(project):
    edit(project / "src/shop/ops.py", *BUG)
    edit(project / "src/shop/ops.py", "tl.store(x, 1)", "tl.store(x, 2)")
    edit(project / "test_ops.py", "@pytest.mark", ADDED_TEST)
    command = f"echo >> {shlex.quote(str(project / '.venv/runs'))}; {PYTEST}"
    found = by_name(cli_json(*DIFF, command, "--fail-on", "outputs", cwd=project, status=1))
    outputs = found["centre"]["outputs"]
    assert outputs["verdict"] == "differ" and "test_ops.py::test_forward[20]" in outputs["caller"]
    assert outputs["recorded"] == {"old": 3, "new": 3, "distinct": 3, "compared": 3}
    codes = {each["shapes"][0]["n"]: each["code"] for each in found["centre"]["specialisations"]}
    assert codes.keys() == {16, 20} and "identical" not in codes.values()
    assert (found["double"]["code"], found["double"]["outputs"]["verdict"]) == ("identical", "same")
    assert found["centre"]["unseen_edits"] == ["`unused`, which the command never launches"]
    # Had the generators not been seeded, the old side would have been run again.
    assert (project / ".venv/runs").read_text() == "\n\n"


def test_a_change_that_adds_a_kernel_and_its_test(project):
    added = OPS.replace("centre", "demean").replace("double", "twofold")
    (project / "src/shop/more.py").write_text(added)
    (project / "test_more.py").write_text(TESTS.replace("shop.ops", "shop.more"))
    command = PYTEST.replace("test_ops.py", "'test_more.py::test_forward[16]'")
    result = cli_json("diff", "--against", "main", "src", "--run", command, cwd=project)
    assert {(each["name"], each["code"]) for each in result["kernels"]} == {
        ("demean", "added"),
        ("twofold", "added"),
    }
    assert result["outcome"] == "passed"


def test_an_edited_kernel_that_one_side_never_launches_is_no_new_kernel(project):
    edit(project / "src/shop/ops.py", "tl.store(x, 1)", "tl.store(x, 2)")
    edit(project / "src/shop/ops.py", "    return y", "    unused[(1,)](y)\n    return y")
    done = cli(*DIFF, f"{PYTEST} -k 16", "--fail-on", "outputs", cwd=project, status=2)
    assert "`unused`, which only the new side launches" in done.stderr


def test_a_fix_is_judged_by_the_test_that_comes_with_it(project):
    """The old side fails that test before it launches the second kernel, which is edited too."""
    fixed = OPS.replace("* 2, at", "* 2 + 0.5, at")
    edit(project / "src/shop/ops.py", *BUG)
    edit(project / "src/shop/ops.py", "    double[", CHECK + "    double[")
    commit_all(project)
    (project / "src/shop/ops.py").write_text(fixed)
    edit(project / "test_ops.py", "[16, 20]", "[16, 24]")
    done = cli(*DIFF, f"{PYTEST} -k 24", "--format", "json", cwd=project)
    result = json.loads(done.stdout)
    assert by_name(result)["centre"]["outputs"]["verdict"] == "differ"
    assert "today's test_ops.py" in " ".join(result["notes"])
    assert "test_forward[24] fails with AssertionError: off centre" in result["outputs"]["reason"]
    (gap,) = by_name(result)["double"]["outputs"]["gaps"]
    assert "init --run" in gap["remedy"]
    (project / "src/shop/ops.launch.toml").write_text(LAUNCH_OF_DOUBLE)
    found = by_name(cli_json(*DIFF, f"{PYTEST} -k 24", cwd=project))
    assert {name: each["outputs"]["launch"] for name, each in found.items()} == {
        "centre": "recorded",
        "double": "file",
    }


def test_tests_that_the_revision_cannot_run_give_way_to_its_own(project):
    edit(project / "src/shop/ops.py", *BUG)
    edit(project / "src/shop/ops.py", "def forward", "def renamed")
    (project / "test_ops.py").write_text(
        TESTS.replace(" forward(", " renamed(").replace("import forward", "import renamed")
    )
    result = cli_json(*DIFF, f"{PYTEST} -k 20", cwd=project)
    assert by_name(result)["centre"]["outputs"]["verdict"] == "differ"
    assert any("each side ran its own" in note for note in result["notes"])


def test_an_edit_to_one_specialisation_does_not_pass_for_same(
    tmp_path,
):
    (tmp_path / "old.py").write_text(MODES)
    edited = MODES.replace('other=-float("inf")', "other=-1e4").replace("v * 3", "v * 4")
    (tmp_path / "new.py").write_text(edited.replace("range(0, n, BLOCK)", "range(0, n, 32)"))
    command = f"{shlex.quote(sys.executable)} {{}}"
    found = by_name(cli_json("diff", "old.py", "new.py", "--run", command, cwd=tmp_path))
    outputs = found["summarise"]["outputs"]
    assert outputs["verdict"] == "differ" and outputs["witness"]["probe"]
    assert outputs["caller"].startswith("new.py:")
    outputs = found["count"]["outputs"]
    assert outputs["witness"]["new"] == "unwritten" and "BLOCK=16" in outputs["caller"]
    line = edited.split("\n").index("        v = v * 4") + 1
    assert found["stretch"]["code"] == "identical"
    assert found["stretch"]["unseen_edits"] == [
        f"the branch at new.py:{line}, which no launch takes"
    ]


def test_rounding_that_decides_a_test_is_a_fix_or_a_failure(project):
    """The old side adds a large number and takes it off again, which loses a small value."""
    (project / "test_ops.py").write_text(SMALL_VALUES)
    edit(project / "src/shop/ops.py", "tl.load(x + at, at < n) * 2", "(v + big - big) * 2")
    load = "    v = tl.load(x + at, at < n)\n    big = tl.where(at < 3, n * 1e7, 0.0)\n"
    edit(project / "src/shop/ops.py", "    tl.store(y + at, (v", load + "    tl.store(y + at, (v")
    commit_all(project)
    lossy = (project / "src/shop/ops.py").read_text()
    (project / "src/shop/ops.py").write_text(OPS)
    assert cli_json(*DIFF, PYTEST, cwd=project)["outputs"]["side"] == "old"
    commit_all(project)
    (project / "src/shop/ops.py").write_text(lossy)
    result = cli_json(*DIFF, PYTEST, cwd=project)
    assert (result["outcome"], result["outputs"]["side"]) == ("failed", "new")


READS = """
import torch, triton, triton.language as tl

@triton.jit
def third(x, y):
    at = tl.arange(0, 32)
    tl.store(y + at, «tl.div_rn(tl.load(x + at), 3.0)¦tl.load(x + at) * (1 / 3)»)

x, y = torch.randn(64, device="cuda"), torch.zeros(64, device="cuda")
for start in «(0, 32)¦STARTS»:
    third[(1,)](x[start:], y[start:])
print((y - x / 3).abs().max().item(), y.cpu())
"""


@pytest.mark.parametrize(("starts", "outcome"), [("(0, 32)", "passed"), ("(0,)", "failed")])
def test_a_script_is_judged_by_the_tensors_that_it_reads_back(tmp_path, starts, outcome):
    paths = write_pair(tmp_path, READS.replace("STARTS", starts), suffix=".py")
    flags = "--search", "0", "--no-estimate", "--run", f"{shlex.quote(sys.executable)} {{}}"
    result = cli_json("diff", *paths, *flags, cwd=tmp_path)
    assert result["outcome"] == result["outputs"]["outcome"] == outcome, result["reason"]


WRAPPERS = """
import torch, triton, triton.language as tl

@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

def launch(x):
    y, n = torch.«zeros¦empty»_like(x), x.numel()
    twice[(«triton.cdiv(n, 64)¦(n + 31) // 32»,)](x, y, n, BLOCK=«64¦32»)
    return y

def checked(x):
    return launch(x«.contiguous()¦»)

def rows(x, mode):
    if mode:
        twice[(«x.shape[0]¦1»,)](x, x, x.numel(), BLOCK=32)
    return x

print(rows(checked(torch.arange(128.0, device="cuda")), 0).cpu())
"""


def test_a_wrapper_s_edits_that_no_input_shows_are_gaps(tmp_path):
    paths = write_pair(tmp_path, WRAPPERS, suffix=".py")
    flags = "--search", "0", "--no-estimate", "--run", f"{shlex.quote(sys.executable)} {{}}"
    (kernel,) = cli_json("diff", *paths, *flags, cwd=tmp_path)["kernels"]
    lost, idle = (each["message"] for each in kernel["outputs"]["gaps"])
    assert "x.contiguous()" in lost and "never reaches it" in idle


def test_an_installed_copy_is_refused(project):
    (packages(project) / "shop.pth").unlink()
    shutil.copytree(project / "src/shop", packages(project) / "shop")
    edit(project / "src/shop/ops.py", *BUG)
    assert "pip install -e" in cli(*DIFF, PYTEST, cwd=project, status=2).stderr


def test_a_wrapper_that_is_loaded_from_todays_path_is_refused(project, tmp_path):
    (project / "test_ops.py").rename(project / "wrapper.py")
    commit_all(project)
    edit(project / "wrapper.py", "[16, 20]", "[16]")
    command = PYTEST.replace("test_ops.py", shlex.quote(str(project / "wrapper.py")))
    assert "wrapper.py: differs in `main`" in cli(*DIFF, command, cwd=project, status=2).stderr


def test_two_files_and_a_new_layout(tmp_path):
    """The new wrapper keeps its result transposed, which is no other result."""
    main = "\nforward(torch.randn(4, 8, device='cuda'))\n"
    turned = OPS.replace(
        "centred, y, n = torch.empty_like(x),",
        "centred, y, n = torch.empty_like(x.T.contiguous()).T,",
    )
    turned = turned.replace(
        "y + tl.program_id(0) * n + at", "y + tl.program_id(0) + at * tl.num_programs(0)"
    )
    (tmp_path / "old.py").write_text(OPS + main)
    (tmp_path / "new.py").write_text(turned + main)
    command = f"PYTHONPATH={os.devnull} {shlex.quote(sys.executable)} {{}}"
    found = by_name(cli_json("diff", "old.py", "new.py", "--run", command, cwd=tmp_path))
    outputs = found["centre"]["outputs"]
    assert outputs["verdict"] == "not_run" and "other strides" in outputs["reason"]


def test_descriptors_are_replayed_and_scratch_memory_is_no_result(tmp_path):
    (tmp_path / "old.py").write_text(TILES)
    retiled = TILES.replace("ROWS = 16", "ROWS = 32")
    (tmp_path / "new.py").write_text(retiled.replace('padding="zero"', 'padding="nan"'))
    flags = "--arch", "sm_90", "--search", "5", "--run", f"{shlex.quote(sys.executable)} {{}}"
    found = by_name(cli_json("diff", "old.py", "new.py", *flags, cwd=tmp_path))
    assert found["halve"]["outputs"]["verdict"] == "same"
    witness = found["pad"]["outputs"]["witness"]
    assert (witness["buffer"], witness["old"], witness["new"]) == ("y", 0, "nan")
    cli("init", "new.py", *flags[:2], *flags[4:], "-o", "new.launch.toml", cwd=tmp_path)
    written = tomllib.loads((tmp_path / "new.launch.toml").read_text())["kernels"]
    assert written[1]["args"][0]["tensor_map"] == {
        "box": [64, 16],
        "shape": [40, 16],
        "strides": [16, 1],
        "padding": "nan",
    }


def test_a_baseline_holds_the_recorded_specialisations(project):
    cli("check", "--update", cwd=project)
    assert {each["code"] for each in cli_json("check", cwd=project)["kernels"]} == {"identical"}
    edit(project / "src/shop/ops.py", *BUG)
    done = cli("check", "--format", "json", cwd=project, status=2)
    assert '"not as in the baseline' in done.stdout


def test_init_writes_a_launch_file_that_finds_the_bug(project):
    cli("init", "src/shop/ops.py", "--run", PYTEST, "-o", "src/shop/ops.launch.toml", cwd=project)
    assert "cdiv(100, BLOCK)" in (project / "src/shop/ops.launch.toml").read_text()
    edit(project / "src/shop/ops.py", *BUG)
    found = by_name(cli_json(*DIFF[:-1], cwd=project))
    verdicts = {name: each["outputs"]["verdict"] for name, each in found.items()}
    assert verdicts == {"centre": "differ", "double": "same"}


def test_a_copy_of_the_input_is_the_input(tmp_path):
    main = "\nforward(torch.randn(4, 20, device='cuda'))\n"
    (tmp_path / "old.py").write_text(OPS + main)
    (tmp_path / "new.py").write_text(OPS.replace(*BUG) + main)
    (tmp_path / "harness.py").write_text(
        "import runpy, shutil, sys, tempfile\n"
        "with tempfile.TemporaryDirectory() as folder:\n"
        "    runpy.run_path(shutil.copy(sys.argv[1], folder + '/candidate.py'))\n"
    )
    command = f"{shlex.quote(sys.executable)} harness.py {{}}"
    found = by_name(cli_json("diff", "old.py", "new.py", "--run", command, cwd=tmp_path))["centre"]
    assert found["outputs"]["verdict"] == "differ"
    assert {each["path"] for each in found["edits"]} == {"new.py"}
