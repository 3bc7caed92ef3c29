"""A verification as blocks: the outcome, what decided it, and the estimate."""

from collections.abc import Iterator

from ptxscope.report.document import (
    Block,
    Cell,
    Conclusion,
    Heading,
    Paragraph,
    Site,
    Span,
    Table,
    Verdicts,
)
from ptxscope.report.estimates import roughly
from ptxscope.report.families import short
from ptxscope.report.kernels import TONES, place_text, verdict, witness_text
from ptxscope.results import Outputs, Verification
from ptxscope.support.words import first_few, plural, show_shape

_MOST_DEMANDS = 3
_MOST_OPERATIONS = 8


def of_verification(result: Verification, everything: bool = False) -> Iterator[Block]:
    outputs = result.outputs
    yield Conclusion(verdict(result.outcome), _reason(outputs), _advice(outputs))
    where = f"against {result.reference}, on an emulated {result.device} ({result.arch})"
    yield Heading(f"verify: {result.candidate}", where)
    if rows := list(_rows(result, everything)):
        yield Verdicts(rows)
    if outputs.line:
        calls = [(Span("called from", "quiet"), place_text(e.path, e)) for e in outputs.calls]
        yield Site(f"{outputs.path}:{outputs.line}", outputs.source, calls)
    for each in outputs.gaps:
        remarks: list[tuple[Span, Cell]] = [
            (Span(each.kind, "warn"), each.message),
            (Span("remedy", "quiet"), each.remedy),
        ]
        yield Site(place_text(each.path, each), each.source, remarks)
    if len(result.kernels) > 1 or everything:
        kernels: list[list[Cell]] = [
            [short(k.name), k.limit or k.reason or "", f"{k.launches:,}", _time(k.estimated_us)]
            for k in result.kernels
        ]
        yield Table(kernels, ["kernel", "limited by", "launches", "modelled µs"], left=2)
    if everything:
        inputs: list[list[Cell]] = [
            [
                Span(i.outcome, TONES[i.outcome]),
                f"{show_shape(i.shape)} seed={i.seed}",
                i.probe or "",
            ]
            for i in result.inputs
        ]
        yield Table(inputs, ["outcome", "input", "data"], left=3)
    yield from map(Paragraph, result.notes)


def _advice(outputs: Outputs) -> str:
    if outputs.outcome == "failed":
        at = f"the fault at {outputs.path}:{outputs.line}" if outputs.line else "that"
        return f"do not use the candidate until {at} is mended"
    return f"to decide it: {outputs.gaps[0].remedy}" if outputs.gaps else ""


def _reason(outputs: Outputs) -> str:
    if outputs.verdict == "differ" and outputs.witness:
        return "; ".join(filter(None, [witness_text(outputs.witness), outputs.reason]))
    if outputs.outcome == "unknown":
        return outputs.gaps[0].message
    at = f" (at {outputs.caller})" if outputs.caller else ""
    return f"{outputs.reason}{at}"


def _time(microseconds: float | None) -> str:
    return "" if microseconds is None else roughly(microseconds)


def _rows(result: Verification, everything: bool) -> Iterator[list[Cell]]:
    if result.inputs:
        own, *searched = result.inputs
        sampled = ", in sampled blocks" if own.is_sampled else ""
        text = f"what get_inputs gives{sampled}" + (
            f": {show_shape(own.shape)}" if own.shape else ""
        )
        yield ["given", Span(own.outcome, TONES[own.outcome]), text]
        passed = sum(each.outcome == "passed" for each in searched)
        if searched and searched[-1].outcome == "failed":
            text = f"after {plural(passed, 'other input')} agreed"
            if searched[-1].shape != own.shape and searched[-1].probe is None:
                text += "; if this size cannot occur, have it raise, or give --keep-sizes"
            yield ["search", Span("failed", "bad"), text]
        elif open_ones := sum(each.outcome == "unknown" and bool(each.reason) for each in searched):
            text = f"{plural(passed, 'other input')} agreed, and {open_ones} could not be judged"
            yield ["search", Span("unknown", TONES["unknown"]), text]
        elif passed:
            yield ["search", Span("passed", "good"), f"{plural(passed, 'other input')} agreed"]
    if result.gradients:
        yield [
            "gradients",
            "compared",
            first_few(result.gradients, None if everything else _MOST_OPERATIONS),
        ]
    elif result.has_backward is False:
        yield [
            "gradients",
            "none",
            "it has no backward of its own, so it is checked for inference only",
        ]
    for demand in result.outputs.stricter[: None if everything else _MOST_DEMANDS]:
        yield ["stricter", "", f"it needs {demand}"]
    if result.estimated_us is not None:
        limit = max(result.kernels, key=lambda each: each.estimated_us or 0).limit
        text = f"modelled, not measured, for its own kernels; limited by {limit}"
        yield ["estimate", f"about {roughly(result.estimated_us)} µs", text]
    elif reason := next((each.reason for each in result.kernels if each.reason), None):
        yield ["estimate", "none", reason]
    if operations := result.pytorch_operations:
        names = first_few(operations, None if everything else _MOST_OPERATIONS)
        yield ["PyTorch", "", f"it also calls {names}, which the estimate leaves out"]
