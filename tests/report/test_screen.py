"""A report opens with what to do, and fits a screen however many kernels changed."""

import pytest
from markdown_it import MarkdownIt

import ptxscope
from ptxscope.gate.diff import judged
from ptxscope.report import markdown, reviews, text
from tests.support import write_pair

pytestmark = pytest.mark.quick

OTHERS = "".join(
    f"__global__ void other{n}(int* y) {{\n  y[threadIdx.x] ^= «{n + 3}¦{n + 77}»;\n}}\n"
    for n in range(30)
)
SOURCE = f"""__device__ float shared_helper(float v) {{
  return v * «2.5f¦3.5f»;
}}
{OTHERS}
template <int N> __global__ void many(float* y) {{
  for (int i = 0; i < N; ++i) y[i] = shared_helper(y[i]);
}}
void (*instances[])(float*) = {{{", ".join(f"many<{n}>" for n in range(1, 20))}}};
__global__ void also(float* y) {{ y[1] = shared_helper(y[0]); }}
__global__ void widened(float* y) {{
  y[0] *= «0.1f¦0.1»;
}}
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return ptxscope.diff(*write_pair(tmp_path_factory.mktemp("screen"), SOURCE), static=True)


def test_it_opens_with_the_outcome_the_advice_and_the_kernel_that_decided(result):
    first, second, *rest = text.render(reviews.of_diff(result)).splitlines()
    assert first.startswith("failed: widened") and "FP64" in first
    assert second.strip() == result.advice and "0.5f" in second
    assert next(line for line in rest if "sm_80" in line).startswith("widened")


def test_it_fits_a_screen_and_the_rest_is_a_flag_or_a_click_away(result):
    assert text.height(reviews.of_diff(result)) - 1 <= text.SCREEN_ROWS
    whole = text.render(reviews.of_diff(result, everything=True))
    page = MarkdownIt().render(markdown.render(reviews.of_diff(result)))
    assert all(f"other{n} " in whole and f"<h3>other{n} " in page for n in range(30))
    assert page.partition("<details>")[0].count("<h3>") < 4


def test_one_edit_is_shown_once_however_many_kernels_it_reaches(result):
    shown = markdown.render(reviews.of_diff(result))
    assert shown.count("v * 3.5f") == 1 and "19 more kernels" in shown


def test_what_says_nothing_is_left_out(result):
    shown = markdown.render(reviews.of_diff(result))
    assert "not measured" not in shown and "unclear" not in shown


def test_a_pass_under_other_gates_still_names_what_they_miss(result):
    passed = judged(result, ["spills"])
    assert passed.outcome == "passed" and "FP64" in passed.advice
