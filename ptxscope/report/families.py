"""Kernels in order of severity, with those that one edit reaches taken together."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from ptxscope.inputs.names import signature, template_name
from ptxscope.results import KernelDiff, KernelInfo

K = TypeVar("K", KernelDiff, KernelInfo)
Group: TypeAlias = list[KernelDiff]  # one kernel's entries, one for each architecture
Family: TypeAlias = list[Group]  # the first is the worst, and stands for the rest
_MOST_NAMES = 5
_LONGEST_NAME = 90


def by_kernel(entries: Sequence[K]) -> list[list[K]]:
    """Groups entries by kernel, with one for each architecture."""
    groups: dict[tuple[object, int], list[K]] = {}
    seen: Counter[tuple[object, str]] = Counter()
    for entry in entries:
        key = entry.input, signature(entry.symbol)
        groups.setdefault((key, seen[key, entry.arch]), []).append(entry)
        seen[key, entry.arch] += 1
    return list(groups.values())


def worst(group: Group) -> KernelDiff:
    return min(group, key=lambda entry: entry.severity)


def worst_first(entries: Sequence[KernelDiff], deciding: str | None = None) -> list[Group]:
    """Sorts kernels by severity, after the one that decided the outcome."""
    return sorted(by_kernel(entries), key=lambda g: (g[0].name != deciding, worst(g).severity))


def folded(groups: Sequence[Group]) -> list[Family]:
    """A kernel joins an earlier one that shows all of its edits, and all that is wrong with it."""
    families: list[tuple[set[object], Family]] = []
    for group in groups:
        edits = [(each, (each.path, each.line, each.side)) for k in group for each in k.edits]
        template = group[0].input, template_name(group[0].name)
        causes: set[object] = {place for each, place in edits if each.effects}
        news = {*(causes or [template]), *(each for entry in group for each in _news(entry))}
        if family := next((family for shown, family in families if news <= shown), None):
            family.append(group)
        else:
            families.append(({*news, template, *(place for _, place in edits)}, [group]))
    return [family for _, family in families]


def _news(entry: KernelDiff) -> list[object]:
    """Returns what another kernel must have too, to stand for this one."""
    outputs = entry.outputs
    news: list[object] = [*outputs.stricter, *(each.rule for each in entry.findings)]
    news += (each.kind for each in outputs.gaps)
    news += (each.verdict for each in entry.speed if each.gpu)
    news += (each.verdict for each in entry.estimates if each.verdict != "unclear")
    news += [entry.code] * (entry.code in ("added", "removed", "identical"))
    if outputs.is_wrong or outputs.is_fix:
        news.append((outputs.verdict, outputs.side, outputs.fault_kind, outputs.path, outputs.line))
    if entry.listings or entry.profiles:  # they were asked for
        news.append(entry.symbol)
    return news


def short(name: str) -> str:
    """Drops scopes within the template's arguments, then the middle."""
    head = template_name(name)
    if len(name) > _LONGEST_NAME:
        name = head + re.sub(r"(\w+::)+", "", name.removeprefix(head))
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[3 - half :]}"


def title(old: str | None, new: str) -> str:
    """Names a kernel on both sides.

    Of two long names, the old one gives only the part that differs.
    """
    if old is None or old == new:
        return short(new)
    if len(old + new) <= _LONGEST_NAME or template_name(old) != template_name(new):
        return f"{short(old)} -> {short(new)}"
    before, after = (Counter(re.findall(r"\w++(?!::)", name)) for name in (old, new))
    was, now = (", ".join(list(a - b)[:3]) or "..." for a, b in ((before, after), (after, before)))
    return f"{short(new)} ({was} -> {now})"


def some(names: Sequence[str], everything: bool = False) -> str:
    """Lists names in full if they are few, or else by template: `reduce (42), scan and 6 more`."""
    if len(whole := ", ".join(names)) <= _LONGEST_NAME or everything:
        return whole
    templates = Counter(map(template_name, names)).most_common(_MOST_NAMES)
    listed = ", ".join(f"{short(name)} ({n})" if n > 1 else short(name) for name, n in templates)
    rest = len(names) - sum(n for _, n in templates)
    return f"{listed} and {rest:,} more" if rest else listed
