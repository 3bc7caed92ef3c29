"""The cache of parsed modules, which a warm static diff rests on."""

import pytest

from ptxscope.inputs import parse_cache
from ptxscope.ptx import parser
from tests.release.commands import project


def test_a_module_comes_back_whole_and_unshared_with_no_parser(monkeypatch):
    text = (project("0.1.0") / "kernels.ptx").read_text()
    first = parse_cache.parsed(text, "k.ptx", use_cache=True)
    monkeypatch.setattr(parser, "parse_ptx", lambda *_: pytest.fail("parsed again"))
    second = parse_cache.parsed(text, "k.ptx", use_cache=True)
    assert second == first and second is not first
    for other, use_cache in ((text + " ", True), (text, False)):
        with pytest.raises(pytest.fail.Exception):
            parse_cache.parsed(other, "k.ptx", use_cache)
