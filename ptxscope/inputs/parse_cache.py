"""Parses PTX through the cache. For a small module, loading the parser is most of the cost."""

import functools
import os
import pickle
import sys
from collections.abc import Iterable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from ptxscope.ptx import parser
from ptxscope.ptx.model import Module
from ptxscope.toolchain import cache

_LARGEST_KEPT = 200_000  # characters; past this, storing a module takes longer than loading Lark
_POLL_SECONDS = 0.3  # less than any compile takes, and more than asking nvcc for its version


def parsed(text: str, name: str, use_cache: bool) -> Module:
    if not use_cache or len(text) > _LARGEST_KEPT:
        return parser.parse_ptx(text, name)
    key = cache.digest(_parser_digest(), text)
    if saved := cache.load(key, bytes):
        return pickle.loads(saved)
    module = parser.parse_ptx(text, name)
    cache.store(key, pickle.dumps(module))
    return module


def load_parser_during(builds: Iterable[Future[Any]]) -> None:
    """Loads the parser while a compiler runs. If none runs, the modules are likely cached."""
    while builds := wait(builds, _POLL_SECONDS).not_done:
        if _has_child_process():
            parser.load_parser()
            return


def _has_child_process() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # neither waits nor reaps
    except ChildProcessError:
        return False
    return True


@functools.cache
def _parser_digest() -> str:
    """A digest of the parser's code and grammar, so that no entry outlives its types."""
    files = sorted(Path(parser.__file__).parent.glob("*.py"))
    return cache.digest(sys.version, parser.grammar(True), *(each.read_bytes() for each in files))
