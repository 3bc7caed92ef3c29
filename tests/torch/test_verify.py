"""`ptxscope verify` on Triton and CUDA candidates. Most are in programs/candidates.py."""

import json
from pathlib import Path

import pytest

import ptxscope
from tests.support import ROOT, cli

CANDIDATES = (Path(__file__).with_name("programs") / "candidates.py").read_text()
TRAINED = (Path(__file__).with_name("programs") / "trained.py").read_text()
EXAMPLE = [ROOT / "examples/verify" / name for name in ("softmax.py", "softmax_triton.py")]
REFERENCE = """
import torch
rows, width = 4, 1
shape = (rows, 64)

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(width) + 1)

    def forward(self, x):
        return x.relu() * self.weight

def get_inputs():
    return [torch.rand(shape) if rows != 5 else torch.rand(rows, 63)]

def get_init_inputs():
    return [width]
"""
MATMUL = """
import torch, triton, triton.language as tl

@triton.jit
def product(a, b, c, K: tl.constexpr):
    i, total = tl.arange(0, 16), tl.zeros((16, 16), tl.float32)
    for k in range({first}, K, 16):
        left, right = tl.load(a + i[:, None] * K + k + i), tl.load(b + (k + i[:, None]) * 16 + i)
        total = tl.dot(left, right, total, input_precision="{precision}")
    tl.store(c + i[:, None] * 16 + i, total)

class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        c = a.new_empty(16, 16)
        product[(1,)](a, b, c, a.shape[1])
        return c
"""
CUDA = '''
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void scale(const float* x, const float* weight, float* y, int n, float least) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = fmaxf(x[i], least) * *weight;
}

torch::Tensor run(torch::Tensor x, torch::Tensor weight, int n, float least) {
  auto y = torch::empty_like(x);
  scale<<<(n + 63) / 64, 64>>>(x.data_ptr<float>(), weight.data_ptr<float>(), y.data_ptr<float>(), n, least);
  return y;
}
"""
DECLARATION = "torch::Tensor run(torch::Tensor, torch::Tensor, int, float);"
run = load_inline("scales", DECLARATION, SOURCE, functions="run").run

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(width) + 1)

    def forward(self, x):
        return run(x, self.weight, x.numel(), 0)
'''


@pytest.fixture
def verify(tmp_path):
    def verify(candidate="right", reference=REFERENCE, **options):
        if candidate.isidentifier():
            candidate = CANDIDATES.replace('KIND = "right"', f'KIND = "{candidate}"')
        (tmp_path / "reference.py").write_text(reference)
        (tmp_path / "candidate.py").write_text(candidate)
        return ptxscope.verify(tmp_path / "reference.py", tmp_path / "candidate.py", **options)

    return verify


def plain(forward, inputs):
    return (
        f"import torch\nclass Model(torch.nn.Module):\n    def forward(self, a, b): return {forward}\n"
        f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return []"
    )


def test_a_right_candidate_passes_with_an_estimate(verify):
    result = verify()
    assert (result.outcome, result.outputs.gaps, result.outputs.stricter) == ("passed", (), ())
    assert {each.shape["rows"] for each in result.inputs} >= {1, 3, 4, 5}
    assert f"{len({str(each.shape) for each in result.inputs})} shapes" in result.outputs.reason
    assert sum(bool(each.probe) for each in result.inputs) > 10
    assert [(each.name, each.launches) for each in result.kernels] == [("scale", 1)]
    assert 1 < result.estimated_us < 20 and result.pytorch_operations == ()


def test_a_candidate_in_cuda(verify):
    """These share one build."""
    result = verify(CUDA)
    assert result.outcome == "passed" and result.estimated_us
    result = verify(CUDA.replace("x.numel(), 0)", "x.numel(), -1e30)"), keep_sizes=True)
    assert [result.inputs[0].outcome, result.outcome] == ["passed", "failed"]
    outputs = verify(CUDA.replace("x.numel(), 0)", "x.numel() + 1, 0)")).outputs
    assert outputs.fault_kind == "out-of-bounds" and "y[i] =" in outputs.source


def test_a_candidate_that_does_not_compile_fails_with_the_compilers_error(verify):
    outputs = verify(CUDA.replace("fmaxf", "largest")).outputs
    assert outputs.fault_kind == "command" and "largest" in outputs.reason
    outputs = verify(CUDA.replace("__global__", "#include <absent.h>\n__global__")).outputs
    assert outputs.outcome == "unknown" and "absent.h" in outputs.gaps[0].message


def test_a_candidate_may_leave_some_of_the_work_to_pytorch(verify):
    result = verify("hybrid", search=0)
    assert result.outcome == "passed" and "relu" in result.pytorch_operations


@pytest.mark.parametrize(
    "kind, fault",
    [
        ("no_launch", "no-kernel"),
        ("decoy", "no-kernel"),
        ("copies_pytorchs", "no-kernel"),
        ("in_place", "altered-input"),
        ("leftovers", "unwritten"),
        ("side_stream", "race"),
        ("crashes", "command"),
        ("looks_for_the_answer", None),
        ("other_type", None),
    ],
)
def test_what_fails_on_the_references_own_input(verify, kind, fault):
    result = verify(kind, search=0)
    assert (result.outcome, result.outputs.fault_kind) == ("failed", fault)


def test_pytorch_does_not_launder_unwritten_memory(verify):
    reference = REFERENCE.replace("torch.rand(shape)", "torch.randn(shape)")
    assert verify("leaves_the_zeros", reference, search=0).outputs.fault_kind == "unwritten"
    assert verify("fills_in_the_zeros", reference, search=0).outcome == "passed"


def test_a_side_stream_that_is_waited_for_passes(verify):
    assert verify("side_stream_joined", search=0).outcome == "passed"


def test_an_exception_fails_at_its_line(verify):
    outputs = verify("raises").outputs
    assert outputs.outcome == "failed" and "not today" in outputs.reason
    assert outputs.source.endswith("# the error")


@pytest.mark.parametrize("kind", ["positives_only", "remembers"])
def test_the_search_finds_what_one_input_hides(verify, kind):
    result = verify(kind, keep_sizes=True)
    assert [result.inputs[0].outcome, result.outcome] == ["passed", "failed"]
    assert result.outputs.verdict == "differ"


@pytest.mark.parametrize(
    "name, used, outcome",
    [
        ("weight", "self.weight", "passed"),
        ("gain", "self.gain", "passed"),
        ("weight", "torch.ones(1).cuda()", "failed"),
        ("kept", "torch.ones(1).cuda()", "unknown"),
    ],
)
def test_a_weight_that_starts_at_one_may_not_be_left_out(verify, name, used, outcome):
    made = "self.weight = torch.nn.Parameter(torch.rand(width) + 1)"
    candidate = CANDIDATES.replace(made, f"self.{name} = torch.nn.Parameter(torch.ones(1))")
    candidate = candidate.replace("return launch(x, self.weight)", f"return launch(x, {used})")
    reference = REFERENCE.replace("torch.rand(width) + 1", "torch.ones(width)")
    result = verify(candidate, reference, keep_sizes=True, max_steps=1e5)
    assert [result.inputs[0].outcome, result.outcome] == ["passed", outcome]
    assert "`weight`" in result.inputs[-1].probe


def trained(kind="right", function="Trained.apply"):
    return TRAINED.replace('KIND = "right"', f'KIND = "{kind}"').replace("Trained.apply", function)


@pytest.mark.parametrize("kind", ["right", "other_subgradient"])
def test_a_right_backward_passes_whatever_it_gives_at_a_kink(verify, kind):
    result = verify(trained(kind), keep_sizes=True)
    assert (result.outcome, result.gradients) == ("passed", ("input.0.grad", "weight.grad"))


@pytest.mark.parametrize(
    "kind, first, shown",
    [
        ("no_weight", "failed", "input.0.grad"),
        ("frozen", "failed", "no gradient for `weight`"),
        ("positives_only", "passed", "input.0.grad"),
        ("dense_only", "passed", "out of bounds"),
    ],
)
def test_a_wrong_backward_fails(verify, kind, first, shown):
    result = verify(trained(kind), keep_sizes=True)
    assert [result.inputs[0].outcome, result.outcome] == [first, "failed"]
    assert shown in f"{result.outputs.reason} {result.outputs.witness}"


def test_an_input_must_get_a_gradient_if_it_is_marked_to(verify):
    result = verify(trained("first_layer"), search=2)
    assert [gap.kind for gap in result.outputs.gaps] == ["doubtful-demand"]
    assert len(result.inputs) == 3
    marked = REFERENCE.replace("rand(shape)", "rand(shape, requires_grad=True)")
    assert verify(trained("first_layer"), marked, search=0).outcome == "failed"
    assert verify(trained(), marked, search=0).outcome == "passed"


def test_an_operators_backward_is_checked_unless_that_is_turned_off(verify):
    operator = "torch.library.custom_op('my::scale', forward, mutates_args=())"
    wrong = trained(
        "no_weight", f"{operator}\nFUNCTION.register_autograd(backward, setup_context=save)"
    )
    assert verify(wrong, search=0).outcome == "failed"
    assert verify(wrong, search=0, forward_only=True).outcome == "passed"
    assert verify(trained(function=operator), search=0).has_backward is False


def test_a_kernel_that_only_a_hook_launches_is_a_backward(verify):
    hooked = """
def FUNCTION(x, weight):
    y = x.relu() * weight + 0
    y.data = forward(x.detach(), weight.detach())
    if y.requires_grad:
        y.register_hook(lambda dy: forward(dy.contiguous(), torch.ones_like(weight)))
    return y
"""
    assert verify(trained() + hooked, search=0).outputs.witness.buffer.endswith(".grad")


@pytest.mark.parametrize("function", ["forward", "Inference.apply", "Stub.apply", "Declines.apply"])
def test_a_candidate_with_no_backward_passes_and_says_so(verify, function):
    result = verify(trained(function=function), search=0)
    assert (result.outcome, result.has_backward, result.gradients) == ("passed", False, ())


PICK = """
import torch, triton, triton.language as tl

@triton.jit
def pick(a, b, c, n):
    i = tl.arange(0, 8)
    row, label = a + i * n, tl.load(b + i)
    {body}

class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        c = a.new_zeros(8)
        pick[(1,)](a, b, c, a.shape[-1])
        return c
"""
LOSS = "torch.nn.functional.nll_loss(a, b, reduction='none'%s)"
TABLE, LABELS = "torch.randn(8, 900), ", "torch.randint(900, (8,))"
SCATTER = "a.new_zeros(900).index_add(0, b, a[:, 0])"
MEAN = "(a[:, 0] * b) / b.clamp(min=1)"
SEGMENTS = "torch.stack([a[b[i] : b[i + 1], 0].sum() for i in range(8)])"
PLAIN_PICK = "tl.store(c + i, -tl.load(row + label))"
SUM_FROM = (
    "at = label[:, None] + tl.arange(0, 64); own = (at < tl.load(b + i + 1)[:, None]) | {}; "
    "tl.store(c + i, tl.sum(tl.load(a + at, own, 0), 1))"
)


@pytest.mark.parametrize(
    "forward, inputs, wrong, right, probe",
    [
        (
            LOSS % ", ignore_index=77",
            TABLE + LABELS,
            PLAIN_PICK,
            "tl.store(c + i, -tl.load(row + label, label != 77, 0))",
            "77 here and there",
        ),
        (
            LOSS % "",
            TABLE + LABELS,
            "tl.store(c + i, -tl.load(row + label, label < n - 1, 0))",
            PLAIN_PICK,
            "ends of its range",
        ),
        (
            MEAN,
            TABLE + "torch.randint(1, 900, (8,))",
            "tl.store(c + i, tl.load(row))",
            "tl.store(c + i, tl.load(row, label > 0, 0))",
            "0 here and there",
        ),
        (
            SEGMENTS,
            "torch.randn(40, 1), torch.arange(0, 45, 5)",
            SUM_FROM.format("(at == label[:, None])"),
            SUM_FROM.format("False"),
            "in order",
        ),
    ],
    ids=["ignore_index", "last_class", "zero_length", "empty_segment"],
)
def test_integers_get_harsh_values(verify, forward, inputs, wrong, right, probe):
    result = verify(PICK.format(body=wrong), plain(forward, inputs), search=12)
    assert result.outcome == "failed" and probe in result.inputs[-1].probe
    assert verify(PICK.format(body=right), plain(forward, inputs), search=12).outcome == "passed"


@pytest.mark.parametrize(
    "indices, outcome", [(LABELS, "failed"), ("torch.randperm(900)[:8]", "passed")]
)
def test_indices_may_repeat_unless_they_are_drawn_distinct(verify, indices, outcome):
    candidate = PICK.format(body="tl.store(c + label, tl.load(row))").replace("s(8)", "s(900)")
    result = verify(candidate, plain(SCATTER, TABLE + indices), search=12)
    assert [result.inputs[1].outcome, result.outcome] == ["passed", outcome]
    assert result.outputs.stricter == ("`input.1` to have no duplicates",) * (outcome == "passed")


def test_a_size_that_the_search_cannot_run_is_a_gap(verify):
    result = verify("needs_a_package_for_odd_sizes", search=6)
    assert [result.inputs[0].outcome, result.outcome] == ["passed", "unknown"]


def test_another_size_may_be_refused_but_not_got_wrong(verify):
    outputs = verify("unmasked").outputs
    assert outputs.fault_kind == "out-of-bounds" and outputs.source.endswith("# the read")
    result = verify("unmasked_and_says_so", search=4)
    assert result.outcome == "passed" and "rows=5" in result.outputs.stricter[0]


def test_a_tenth_of_a_percent_is_too_far_off_unless_allowed(verify):
    witness = verify("slightly_off", search=0).outputs.witness
    assert witness.new / witness.old == pytest.approx(1.001, abs=1e-5)
    assert verify("slightly_off", search=0, rtol=2e-3).outcome == "passed"


@pytest.mark.parametrize(
    "dtype, precision, first, outcome",
    [
        ("float32", "ieee", 0, "passed"),
        ("float32", "tf32", 0, "failed"),
        ("bfloat16", "tf32", 0, "passed"),
        ("bfloat16", "tf32", 16, "failed"),
    ],
)
def test_a_long_sum_is_held_to_its_types_precision(verify, dtype, precision, first, outcome):
    inputs = f"torch.randn(16, 2048).to(torch.{dtype}), torch.randn(2048, 16).to(torch.{dtype})"
    result = verify(MATMUL.format(precision=precision, first=first), plain("a @ b", inputs))
    assert [result.inputs[0].outcome, result.outcome] == [outcome, outcome]


def test_a_kernel_may_rely_on_the_structure_of_its_input(verify):
    reference = plain("a @ b", "torch.randn(16, 64).triu(16), torch.randn(64, 16)")
    result = verify(MATMUL.format(precision="ieee", first=16), reference)
    assert result.outcome == "passed" and result.outputs.stricter
    assert "zeros kept" in result.inputs[-1].probe


def test_a_reference_with_no_one_answer_shows_nothing(verify):
    reference = plain("torch.dropout(a @ b, 0.5, True)", "torch.rand(16, 16), torch.rand(16, 16)")
    result = verify(MATMUL.format(precision="ieee", first=0), reference, search=0)
    assert (result.outcome, result.outputs.gaps[0].kind) == ("unknown", "no-result")


def test_sampled_blocks_can_fail_a_candidate_but_not_pass_it(verify):
    large = {"define": {"rows": 4000}, "max_steps": 1e6, "search": 0}
    result = verify(**large)
    assert (result.outcome, [gap.kind for gap in result.outputs.gaps]) == ("unknown", ["sampled"])
    assert result.inputs[0].is_sampled and result.estimated_us
    witness = verify("slightly_off", **large).outputs.witness
    assert witness.differing <= 8 * 64 and len(witness.index) == 2
    large["define"] = {"shape": (4000 * 64 + 1,)}
    assert verify("unmasked", **large).outputs.fault_kind == "out-of-bounds"


def test_smaller_sizes_are_searched_where_the_given_one_is_sampled(verify):
    result = verify("positives_only", define="rows=40000", max_steps=1e7)
    assert result.inputs[0].is_sampled and result.outcome == "failed"


def test_the_command_gives_json_and_a_status():
    result = json.loads(cli("verify", *EXAMPLE, "-D", "rows=3", "--format=json", status=1).stdout)
    assert result["outcome"] == "failed" and result["outputs"]["witness"]["new"] == "nan"
    assert result["inputs"][0]["shape"] == {"rows": 3, "columns": 256}
    assert cli("verify", *EXAMPLE, "--search", "0").stdout.startswith("passed")


def test_bad_input_is_named(verify):
    assert "Model" in cli("verify", *reversed(EXAMPLE), status=2).stderr
    for options, words in [
        ({"define": "row=3"}, "`rows`"),
        ({"define": "rows=three"}, "literal"),
        ({"define": "rows=-1"}, "reference.py:15"),
        ({"reference": "def ("}, "reference.py"),
        ({"candidate": "x = 1"}, "ModelNew"),
    ]:
        with pytest.raises(ptxscope.PtxscopeError, match=words):
            verify(**options)
