"""Autotuners and the search, on Triton programs. Each `_twin` is harmless."""

import json
import shlex
import sys

import pytest

from tests.support import cli, cli_json, write_pair

COMMAND = f"{shlex.quote(sys.executable)} {{}}"
PRELUDE = """
import torch, triton, triton.language as tl

def tuned(*blocks, **more):
    return triton.autotune([triton.Config({"BLOCK": each}) for each in blocks], [], **more)

def randoms(*shape):
    return torch.randn(*shape, device="cuda")

tiles = lambda meta: (triton.cdiv(100, meta["BLOCK"]),)
"""
TUNED = """
@tuned(128, 64)
@triton.jit
def short(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n), at < n)

@tuned(128, 32)
@triton.jit
def rounds_twin(x, y, n, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for first in range(0, n, BLOCK):
        at = first + tl.arange(0, BLOCK)
        total += tl.load(x + at, at < n, other=0)
    tl.store(y, tl.sum(total))

@tuned(128, 32)
@triton.jit
def partials_twin(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + tl.program_id(0), tl.sum(tl.load(x + at, at < n, other=0)))

@tuned(128, 32)
@triton.jit
def adds(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y, tl.sum(tl.load(x + at, at < n, other=0)))

@tuned(128, 32, reset_to_zero=["y"])
@triton.jit
def adds_twin(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y, tl.sum(tl.load(x + at, at < n, other=0)))

@tuned(128, 32)
@triton.jit
def clamps_twin(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.maximum(tl.load(x + at, at < n), 0), at < n)

for kernel in short, rounds_twin:  # zeros, which the first trial's results then cover
    kernel[(1,)](randoms(100), torch.zeros(100, device="cuda"), 100)
for kernel in partials_twin, adds, adds_twin, clamps_twin:
    kernel[tiles](randoms(100), torch.zeros(4, device="cuda"), 100)
"""
EDITED = """
@triton.jit
def stride(x, y, x_stride, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at« * x_stride¦», at < n), at < n)

@triton.jit
def stride_twin(x, y, x_stride, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at«¦.to(tl.int64)» * x_stride, at < n), at < n)

@triton.jit
def count_twin(x, y, rows):
    «if True:
        row = tl.program_id(0)¦for row in range(rows):»
        tl.store(y + row, tl.load(x + row)« * 2¦ + tl.load(x + row)»)

@tuned(«128¦128, 32»)
@triton.jit
def added(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(y + at, v if BLOCK > 32 else tl.minimum(v, 20), at < n)

@tuned(«128¦128, 32»)
@triton.jit
def added_twin(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n), at < n)

@triton.jit
def ragged(x, w, y, rows, ROWS: tl.constexpr, COLS: tl.constexpr):
    row, col = tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)
    at = (tl.program_id(0) * ROWS + row) * COLS + col
    mask = «tl.program_id(0) * ROWS + ¦»row < rows
    tl.store(y + at, tl.load(x + at, mask) * tl.load(w + col), mask)

@triton.jit
def ragged_twin(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(y + at, «v * 2¦v + v», at < n)

@triton.jit
def retiled_twin(x, y, starts, heads, BLOCK: tl.constexpr):
    first, end = tl.load(starts + tl.program_id(1)), tl.load(starts + tl.program_id(1) + 1)
    row = first + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at = row * heads + tl.program_id(2)
    tl.store(y + at, tl.load(x + at, row < end) * (row - first), row < end)

starts = torch.tensor([0, 30, 37, 57], dtype=torch.int32, device="cuda")
retiled_twin[(«2¦1», 3, 5)](randoms(57, 5), torch.empty(57, 5, device="cuda"), starts, 5, «16¦32»)
ragged[(4,)](randoms(32, 2), randoms(2), torch.empty(32, 2, device="cuda"), 32, 8, 2)
ragged_twin[(2,)](randoms(1024), torch.empty(1024, device="cuda"), 1024, 512)
for kernel in stride, stride_twin:
    kernel[(1,)](randoms(20), torch.empty(20, device="cuda"), 1, 20, 32)
count_twin[(1,)](randoms(1), torch.empty(1, device="cuda"), 1)
for kernel in added, added_twin:
    kernel[tiles](randoms(100), torch.empty(100, device="cuda"), 100)
"""
SHARES = """
@triton.jit
def shares(x, y, BLOCK: tl.constexpr):
    v = tl.load(x + tl.arange(0, BLOCK))
    e = tl.exp(v« - tl.max(v)¦»)
    tl.store(y + tl.arange(0, BLOCK), e / tl.sum(e))

if __name__ == "__main__":
    shares[(1,)](torch.rand(32, device="cuda"), torch.empty(32, device="cuda"), 32)
"""


def test_run_holds_an_autotuner_to_one_result(tmp_path):
    (path := tmp_path / "tuned.py").write_text(PRELUDE + TUNED)
    cli("run", "-o", tmp_path / "run.json", "--", sys.executable, path, status=1)
    kernels = json.loads((tmp_path / "run.json").read_text())["kernels"]
    faults = {each["name"]: each["faults"] for each in kernels if each["faults"]}
    assert len(kernels) == 6 and faults.keys() == {"short", "adds"}
    assert not any(each["not_run"] for each in kernels)
    (short,), (adds,) = faults["short"], faults["adds"]
    assert short["kind"] == adds["kind"] == "tuning"
    assert "BLOCK=64" in short["message"] and "`y`" in adds["message"]


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    paths = write_pair(tmp_path_factory.mktemp("edited"), PRELUDE + EDITED, suffix=".py")
    result = cli_json("diff", *paths, "--no-estimate", "--run", COMMAND)
    return {each["name"]: each for each in result["kernels"]}


def test_a_stride_of_one_hides_no_edit(edited):
    kernel = edited["stride"]
    assert kernel["code"] != "identical" and "x_stride" in kernel["outputs"]["witness"]["probe"]


def test_an_added_configuration_is_searched(edited):
    outputs = edited["added"]["outputs"]
    assert outputs["witness"]["new"] == 20 and "BLOCK=32" in outputs["caller"]


def test_a_multiple_of_sixteen_does_not_keep_the_search_to_them(edited):
    assert edited["ragged"]["outputs"]["stricter"] == ["rows % 8 == 0"]


@pytest.mark.parametrize(
    "name", ["stride_twin", "count_twin", "added_twin", "ragged_twin", "retiled_twin"]
)
def test_a_twin_passes(edited, name):
    outputs = edited[name]["outputs"]
    assert outputs["verdict"] == "same" and not outputs["stricter"]


def test_a_file_from_init_is_searched_until_it_says_not_to(tmp_path):
    paths = write_pair(tmp_path, PRELUDE + SHARES, suffix=".py")
    cli("init", paths[0], "--run", COMMAND, "-o", launch := tmp_path / "launch.toml")
    for verdict in "differ", "same":
        (kernel,) = cli_json("diff", *paths, "--no-estimate")["kernels"]
        assert kernel["outputs"]["verdict"] == verdict
        launch.write_text(launch.read_text().replace("vary = true", "vary = false"))


LATER = """
{comment}
@tuned({blocks})
@triton.jit
def later(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) * {factor}, at < n)

later[{grid}](randoms(100), y := torch.zeros(100, device="cuda"), 100)
y.cpu()
"""


@pytest.mark.parametrize(
    "edit, outcome",
    [
        ({"factor": "(2 if BLOCK > 64 else 3)"}, "unknown"),
        ({"grid": "(1,)"}, "unknown"),
        ({"blocks": "«128, 64, 32¦128, 64, 48»"}, "unknown"),
        ({"blocks": "«128, 64, 32¦128, 64»", "comment": "«¦# Moved down.\n»"}, "passed"),
    ],
    ids=["source", "grid", "configuration", "twin"],
)
def test_a_changed_configuration_that_is_left_out_is_a_gap(tmp_path, monkeypatch, edit, outcome):
    monkeypatch.setenv("PTXSCOPE_AUTOTUNE", "first")
    usual = {"comment": "", "blocks": "128, 64", "factor": "2", "grid": "tiles"}
    marked = {n: text if "«" in text else f"«{usual[n]}¦{text}»" for n, text in edit.items()}
    paths = write_pair(tmp_path, PRELUDE + LATER.format_map(usual | marked), suffix=".py")
    result = cli_json("diff", *paths, "--no-estimate", "--run", COMMAND)
    assert result["outcome"] == outcome
    assert [each["kind"] for each in result["outputs"]["gaps"]] == ["never-compiled"] * (
        outcome == "unknown"
    )


TAIL = """
@triton.jit
def positives(x, y, BLOCK: tl.constexpr):
    v = tl.load(x + tl.arange(0, BLOCK))
    tl.store(y + tl.arange(0, BLOCK), v, v > 0)

positives[(1,)](x := randoms(32), y := torch.«zeros¦empty»(32, device="cuda"), 32)
"""


@pytest.mark.parametrize(
    "read, gaps", [("y.nan_to_num()", ["unwritten-read"]), ("y.where(x > 0, 0)", [])]
)
def test_a_change_may_not_hand_the_host_unwritten_memory(tmp_path, read, gaps):
    paths = write_pair(tmp_path, f"{PRELUDE}{TAIL}{read}.cpu()", suffix=".py")
    outputs = cli_json("diff", *paths, "--no-estimate", "--run", COMMAND)["outputs"]
    assert [each["kind"] for each in outputs["gaps"]] == gaps
