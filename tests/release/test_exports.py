import re

import pytest

import ptxscope
from tests.support import ROOT

pytestmark = pytest.mark.quick


def test_the_api_reference_shows_every_export():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert set(ptxscope.__all__) - set(re.findall(r"`(\w+)[`(]", page)) == set()
