"""Parameters are named from the text that a kernel was compiled from."""

import pytest

from ptxscope.inputs.sources import Place, Sources


@pytest.mark.parametrize("placeholder", ["${type}", "{{ type }}"])
def test_a_text_template_keeps_its_names(placeholder):
    sources = Sources({"k.mako": f"__global__ void k(const {placeholder}* x, int n) {{}}\n"})
    (pointer, first), second = sources.declarations(Place("k.mako", 1), "k")
    assert pointer.endswith("*") and (first, second) == ("x", ("int", "n"))
