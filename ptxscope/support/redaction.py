"""Keeps the secrets of a command line out of what is shown or stored."""

import re
from collections.abc import Sequence

HIDDEN = "***"
_VALUE = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\$\([^)]*\)|\\.|[^\s;&|'"])+"""
_SECRET = r"[\w.-]*(?:token|secret|passw(?:or)?d|passphrase|credentials?|auth|key)(?![a-z])"
_VARIABLE = r"(?:[A-Z_][A-Z0-9_]*)"
_NAME = rf"(?:{_VARIABLE}|(?i:{_SECRET}))="
_FLAG = rf"--(?i:{_SECRET})"
_NAMED = re.compile(rf"""(?<![\w.-])({_NAME}|{_FLAG}\s+(?!-)|(?i:bearer)\s+){_VALUE}""")
_QUOTED = re.compile(rf"""(['"])({_NAME})(?:(?!\1).)*\1""", re.DOTALL)
_URL_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")


def redacted(text: str) -> str:
    """Hides the values of `NAME=` and of flags such as `--api-key`, and a URL's user."""
    text = _QUOTED.sub(rf"\1\2{HIDDEN}\1", text)
    return _URL_USER.sub(HIDDEN, _NAMED.sub(rf"\1{HIDDEN}", text))


def redacted_words(words: Sequence[str]) -> tuple[str, ...]:
    """Redacts a command that is already split into words. A value runs to the end of its word."""

    def shown(before: str, word: str) -> str:
        if re.fullmatch(_FLAG, before) and not word.startswith("-"):
            return HIDDEN
        named = None if re.fullmatch(r"-\w*c", before) else re.match(_NAME, word)
        return named[0] + HIDDEN if named else redacted(word)

    return tuple(map(shown, ["", *words], words))
