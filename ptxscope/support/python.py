"""Parses Python from any thread."""

import ast
import threading
from typing import Any

# Python 3.11 counts a tree's depth in state that threads share, and fails if two parse at once.
_PARSING = threading.Lock()


def parse_python(source: str | bytes, mode: str = "exec") -> Any:
    with _PARSING:
        return ast.parse(source, mode=mode)
