"""Edits to a template of kernel source, such as Mako's or an f-string, that no render shows."""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ptxscope.compare.blame import located
from ptxscope.compare.host import differences, library
from ptxscope.inputs.sources import Place, Sources, uncommented
from ptxscope.outputs.observations import Observation, missing
from ptxscope.recording.commands import Recording
from ptxscope.recording.runs import Runs
from ptxscope.review.edited_files import Files
from ptxscope.support.python import parse_python

_REMEDY = "add a test that renders an instance which it changes"
_SUFFIXES = (".mako", ".jinja", ".jinja2", ".j2", ".tmpl", ".template", ".tpl", ".cu.in")
_MARKUP = re.compile(r"^\s*%\s*(?:if|for)\b.*:\s*$|\{%.*%\}|\$\{\w.*\}", re.MULTILINE)
_COMMENT = re.compile(r"(?m:^\s*##.*$)|(?s:<%doc>.*?</%doc>|\{#.*?#\})")
# Mako's and Jinja's, `str.format`'s, `%`'s and `string.Template`'s.
_PLACEHOLDER = re.compile(
    r"\$\{([^{}]*)\}|\{\{([^{};]*)\}\}|\{([^\s{};][^{};]*|)\}|%\((\w+)\)\w|%[sdfg]\b|\$(\w+)|\{%.*?%\}"
)
_CONTROL = re.compile(
    r"(?:%|\{%[-+]?)\s*((?:el)?if|else|for|set|macro|end\w*)\b\s*(.*?)\s*(?::|[-+]?%\})?"
)
_PYTHON_BLOCK = re.compile(r"<%!?\s.*?%>", re.DOTALL)
_C_STRING = re.compile(r'R"(\w*)\((.*?)\)\1"|"((?:[^"\\\n]|\\.)*)"', re.DOTALL)
_WORD = re.compile(r"[A-Za-z_]\w*")
_FEWEST_TELLING = 20  # characters in a line that shows which file it was rendered from


class _Line(NamedTuple):
    number: int
    text: str
    is_code: bool = False  # of the template's own language

    @property
    def key(self) -> str:
        return "".join(self.text.split())

    @property
    def control(self) -> re.Match[str] | None:
        return _CONTROL.fullmatch(self.text)

    @property
    def expressions(self) -> list[str]:
        if self.control:
            return [self.control[2]]
        return [e[e.lastindex or 0].strip() for e in _PLACEHOLDER.finditer(self.text)]

    @property
    def fixed(self) -> list[str]:
        """The parts that every render has, in their order."""
        if self.control:
            return [self.control[1]]
        return [_plain(each) for each in _PLACEHOLDER.sub("\0", self.text).split("\0")]

    def is_among(self, rendered: Iterable[str]) -> bool:
        # The groups are atomic, or a line with many placeholders would backtrack for hours.
        pattern = "".join(f"(?>.*?{re.escape(each)})" for each in self.fixed)
        return any(map(re.compile(pattern).match, rendered))


def _plain(text: str) -> str:
    """Without spaces, and without the characters that a template may have to double."""
    return re.sub(r"[\s{}%\\]", "", text)


def find(runs: Sequence[Runs], files: Files) -> Iterator[Observation]:
    templates = [
        (a, b, _lines(a, files.old.get(a, "")), _lines(b, files.new.get(b, "")))
        for a, b in files.edited
    ]
    if not (templates := [each for each in templates if each[2] and each[3]]):
        return
    own = {path for each in templates for path in each[:2]}
    old = _rendered((each.old for each in runs if each.old), own)
    new = _rendered((each.new for each in runs), own)
    for old_path, new_path, before, after in templates:
        telling = (e for e in after if len(e.key) >= _FEWEST_TELLING and not e.expressions)
        if not (new_path in files.reviewed or any(_plain(e.text) in new for e in telling)):
            continue
        for line, is_new in _unshown(before, after, old, new):
            path, texts = (new_path, files.new) if is_new else (old_path, files.old)
            at = located(
                Sources({new_path: texts[path]}),
                Place(new_path, line.number),
                "new" if is_new else "old",
            )
            where = f"{at['file']}:{line.number}{' (old)' * (not is_new)}"
            message = f"the edit at {where} changes no source that the command compiles"
            yield missing("never-compiled", message, _REMEDY, **at)


def _rendered(recordings: Iterable[Recording], templates: Collection[str]) -> Counter[str]:
    """The lines of all that was compiled."""
    texts: set[str] = set()
    for each in recordings:
        builds = {k.build for family in each.recorder.families for k in family.kernels}
        texts.update(each.compiled)
        texts.update(
            t for b in builds for path, t in b.sources.texts.items() if path not in templates
        )
    lines = (line for text in texts for line in uncommented("", text).split("\n"))
    return Counter(_plain(each) for each in lines if each.strip() and not each.startswith("#line"))


def _lines(path: str, text: str) -> list[_Line]:
    """Those of a template, or of the source in a program's strings. Other files have none."""
    if path.endswith(".py"):
        pieces = list(_python_strings(text))
    elif path.endswith(_SUFFIXES) or (
        re.search("__global__|__device__", text) and _MARKUP.search(uncommented("", text))
    ):
        pieces = [(1, text)]
    else:
        pieces = list(_c_strings(uncommented("", text))) if "nvrtc" in text else []
    found = []
    for first, piece in pieces:
        code = uncommented("", _COMMENT.sub(lambda match: "\n" * match[0].count("\n"), piece))
        blocks = [
            (code.count("\n", 0, e.start()), code.count("\n", 0, e.end()))
            for e in _PYTHON_BLOCK.finditer(code)
        ]
        for number, line in enumerate(code.split("\n")):
            is_code = any(a <= number <= b for a, b in blocks) or line.lstrip().startswith(
                ("<%", "</%")
            )
            line = uncommented(".py", line) if is_code else line
            if re.search(r"\w", line):
                found.append(_Line(first + number, line.strip(), is_code))
    return found


def _python_strings(text: str) -> Iterator[tuple[int, str]]:
    """Yields each string that looks like source, with its first line."""
    if not re.search("__global__|__device__|SourceModule|RawKernel|nvrtc", text):
        return
    try:
        queue = [parse_python(text)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    found = []
    for node in queue:
        if isinstance(node, ast.Constant | ast.JoinedStr):
            parts = getattr(node, "values", [node])
            own = "".join(
                str(e.value) if isinstance(e, ast.Constant) else f"${{{ast.unparse(e.value)}}}"
                for e in parts
            )
            found += [(node.lineno, own)] * library.is_source(own)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            queue += ast.iter_child_nodes(node)
    yield from sorted(found)


def _c_strings(text: str) -> Iterator[tuple[int, str]]:
    for each in _C_STRING.finditer(text):
        own = each[2] or (each[3] or "").replace("\\n", "\n").replace('\\"', '"')
        if library.is_source(own):
            yield text.count("\n", 0, each.start()) + 1, own


def _unshown(
    before: list[_Line], after: list[_Line], old: Counter[str], new: Counter[str]
) -> Iterator[tuple[_Line, bool]]:
    """Yields the first line of each edit that made no difference to what was compiled."""
    keys = [each.key for each in before], [each.key for each in after]
    edits = [
        e
        for e in difflib.SequenceMatcher(None, *keys, autojunk=False).get_opcodes()
        if e[0] != "equal"
    ]
    words = [
        list(dict.fromkeys(_WORD.findall(" ".join(e.text for e in side))))
        for side in (before, after)
    ]
    gone, come = ([e for e in own if e not in other] for own, other in (words, words[::-1]))
    renamed = dict(zip(gone, come, strict=True)) if len(gone) == len(come) else {}
    lost, gained = old - new, new - old
    removed = {key for _, a, b, _, _ in edits for key in keys[0][a:b]}
    moved = removed & {key for *_, c, d in edits for key in keys[1][c:d]}

    def is_shown(
        lines: list[_Line], index: int, rendered: Counter[str], changed: Counter[str]
    ) -> bool:
        line = lines[index]
        if line.control and line.control[1] in ("if", "elif"):
            return any(each.is_among(lost + gained) for each in _governed(lines, index))
        if line.control or line.is_code:
            return bool(lost or gained)
        return line.is_among(rendered if line.key in moved else changed)

    for _, a, b, c, d in edits:
        was = [
            n for n in range(a, b) if not any(_is_alike(before[n], e, renamed) for e in after[c:d])
        ]
        now = [
            n for n in range(c, d) if not any(_is_alike(e, after[n], renamed) for e in before[a:b])
        ]
        unshown = [(after[n], True) for n in now if not is_shown(after, n, new, gained)]
        unshown += [
            (before[n], False) for n in was[len(now) :] if not is_shown(before, n, old, lost)
        ]
        yield from unshown[:1]


def _governed(lines: Sequence[_Line], index: int) -> Iterator[_Line]:
    """The text between a condition and its end."""
    depth = 0
    for each in lines[index + 1 :]:
        word = each.control[1] if each.control else ""
        depth += (word in ("if", "for", "macro")) - word.startswith("end")
        if depth < 0:
            return
        if not word and any(each.fixed):
            yield each


def _is_alike(old: _Line, new: _Line, renamed: dict[str, str]) -> bool:
    """Whether two lines render the same in every instance, or differ only by a name."""
    old = old._replace(
        text=_WORD.sub(
            lambda word: renamed.get(word[0], word[0]) if not _is_output(old, word) else word[0],
            old.text,
        )
    )
    if old.key == new.key:
        return True
    is_comparable = old.fixed == new.fixed and len(old.expressions) == len(new.expressions)
    pairs = zip(old.expressions, new.expressions, strict=False)
    return is_comparable and not old.is_code and all(differences.are_same_python(*e) for e in pairs)


def _is_output(line: _Line, word: re.Match[str]) -> bool:
    """Whether a word is rendered as it stands."""
    inside = (e.start() <= word.start() < e.end() for e in _PLACEHOLDER.finditer(line.text))
    return not (line.control or line.is_code or any(inside))
