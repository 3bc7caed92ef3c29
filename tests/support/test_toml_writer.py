"""What is written as TOML reads back as it was."""

import math
import tomllib

import pytest

from ptxscope.support import toml_writer

pytestmark = pytest.mark.quick

AWKWARD = {
    "kernel": 'scale<"é", \\\x7f\x1b>',
    "args": [{"name": "x", "fields": [{"value": [-math.inf, 1e-9, True]}]}, {"name": "n"}],
    "globals": {"ns::table": {"shape": [4]}, "gain": {"value": 2}},
    "check": [{"n": 1}, {}],
}


@pytest.mark.parametrize("table", [AWKWARD, {"kernels": [AWKWARD, AWKWARD], "rtol": 0.5}])
def test_a_document_reads_back_and_its_comments_stay_comments(table):
    comments = ["from `a\ngrid = 1\x00`"]
    text = toml_writer.document(table, comments, line_each=("args", "globals"), sections="kernels")
    assert tomllib.loads(text) == table
    assert '\n    {name = "n"},\n' in text and "\nglobals.gain = {value = 2}\n" in text
