"""Turns a rule from the tables into an action on registers; and the moves, which need no rule."""

import functools
from collections.abc import Sequence

import numpy as np

from ptxscope.cpu import conversions, floats, integers, logic
from ptxscope.cpu.formats import TYPES, UNSIGNED, Array, bits, dtype_of, pack
from ptxscope.cpu.opcodes import Opcode, Rule, moving, ones_where
from ptxscope.cpu.state import Action, Operands, State, Value, items
from ptxscope.ptx.model import Operand

_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry")


def decode(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action | None:
    targets = list(items(operands[0])) if operands else []
    sources = list(operands[1:])
    if op.name == "mov":
        sources = list(items(sources[0]))
        rule = _move(op, len(targets), len(sources))
    elif op.name == "cvta":  # every space already lies in the generic one
        op.take("to")
        op.need(*_SPACES)
        rule = moving(Rule(lambda a: a, [op.type(["u32", "u64"])], op.types), 1)
    elif op.name == "createpolicy":
        op.left, sources = [], []
        rule = Rule(lambda: np.zeros(1, np.uint64), [], ["b64"])
    else:
        is_float = any(kind in floats.TYPES for kind in op.types)
        table = {
            **(floats.TABLE if is_float else integers.TABLE),
            **logic.TABLE,
            **conversions.TABLE,
        }
        if op.name not in table:
            return None
        rule = table[op.name](op)
        if ".cc" in op.text:
            targets.append(integers.CARRY)
        if op.name in ("addc", "subc", "madc"):
            sources.append(integers.CARRY)
    if len(sources) != len(rule.sources) or len(targets) > len(rule.results):
        raise op.unknown()
    return _apply(rule, targets, sources, make)


def _move(op: Opcode, targets: int, sources: int) -> Rule:
    kind = op.type(TYPES)
    size = dtype_of(kind).itemsize // max(targets, sources)
    part = f"b{8 * size}"
    if targets == sources == 1:
        return moving(Rule(lambda a: a, [kind], [kind]), 1)
    if sources > 1:
        return moving(Rule(pack, [part] * sources, [kind]), sources)

    def unpack(whole: Array) -> tuple[Array, ...]:
        return tuple((bits(whole) >> 8 * size * n).astype(UNSIGNED[size]) for n in range(targets))

    return Rule(unpack, [kind], [part] * targets, lambda _, masks: np.stack(unpack(masks[0])))


def _apply(rule: Rule, targets: list[Operand], sources: list[Operand], make: Operands) -> Action:
    readers = [make.reader(each, kind) for each, kind in zip(sources, rule.sources, strict=True)]
    writers = [make.writer(each) for each in targets]

    def action(state: State) -> None:
        values = [read(state) for read in readers]
        results = rule.compute(*[value.data for value in values])
        results = results if isinstance(results, tuple) else (results,)
        poisons: Sequence[Array | None] = [None] * len(results)
        if any(value.poison is not None for value in values):
            poisons = _spread(rule, values, results)
        for write, result, poison in zip(writers, results, poisons, strict=False):
            write(state, result, poison)
        if rule.flops:
            state.tally.flops[rule.flops[0]] += rule.flops[1] * state.lanes.count

    return action


def _spread(rule: Rule, values: list[Value], results: Sequence[Array]) -> list[Array]:
    masks = [np.zeros(1, bits(v.data).dtype) if v.poison is None else v.poison for v in values]
    if rule.spread:
        return list(np.atleast_2d(rule.spread([value.data for value in values], masks)))
    spoilt = functools.reduce(np.logical_or, (mask != 0 for mask in masks))
    return [ones_where(spoilt, result.dtype) for result in results]
