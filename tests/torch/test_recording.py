"""`--run` on a Triton project with tests, against a revision of it."""

import os
import shlex
import shutil
import sys
import sysconfig
import venv

import pytest

from tests.support import cli, cli_json, commit_all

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
DIFF = "diff", "--against", "main", "src/shop/ops.py", "--run"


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
    assert outputs["recorded"] == {"old": 2, "new": 3, "distinct": 2, "compared": 2}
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
    assert any("test_more.py" in note for note in result["notes"])


def test_an_edited_kernel_that_one_side_never_launches_is_no_new_kernel(project):
    edit(project / "src/shop/ops.py", "tl.store(x, 1)", "tl.store(x, 2)")
    edit(project / "src/shop/ops.py", "    return y", "    unused[(1,)](y)\n    return y")
    done = cli(*DIFF, f"{PYTEST} -k 16", cwd=project, status=2)
    assert "`unused` is edited, but only the new side launches it" in done.stderr


def test_an_installed_copy_is_refused(project):
    (packages(project) / "shop.pth").unlink()
    shutil.copytree(project / "src/shop", packages(project) / "shop")
    edit(project / "src/shop/ops.py", *BUG)
    assert "pip install -e" in cli(*DIFF, PYTEST, cwd=project, status=2).stderr


def test_a_wrapper_that_is_loaded_from_todays_path_is_refused(project, tmp_path):
    edit(project / "test_ops.py", "[16, 20]", "[16]")
    command = PYTEST.replace("test_ops.py", shlex.quote(str(project / "test_ops.py")))
    assert "test_ops.py: differs in `main`" in cli(*DIFF, command, cwd=project, status=2).stderr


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
