"""`init`: a first launch file for the kernels of one input."""

import contextlib
import fnmatch

from msgspec.structs import replace

from ptxscope.errors import PtxscopeError
from ptxscope.inputs import triton, triton_draft
from ptxscope.inputs.arguments import Opener
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.load import Input
from ptxscope.inputs.targets import target_of
from ptxscope.launch import draft
from ptxscope.launch.spec import LaunchSpec
from ptxscope.options import Options
from ptxscope.outputs.guessing.guesser import Guesser
from ptxscope.outputs.guessing.tight_launches import OVERSIZED
from ptxscope.review import subjects
from ptxscope.support.words import suggestion

_COMMENTS = (
    "A draft: check the grid, the shapes and the values.",
    "`check` lists the shapes at which outputs are compared, and `time` those that are timed.",
)


def draft_launch(text: str, options: Options) -> str:
    with contextlib.closing(Opener(options.compiling)) as opener:
        source = opener.input(opener.named(text), "new")
        drafts = (
            _for_triton(source, options) if source.kind == "triton" else _compiled(source, options)
        )
    return draft.to_toml(drafts, _COMMENTS)


def _compiled(source: Input, options: Options) -> list[LaunchSpec]:
    kernels = source.load(subjects.architectures([source], options, [])[0])
    found = subjects.chosen(
        [subjects.Subject(None, k) for k in kernels], options.kernel, [source.path]
    )
    wanted = [each.kernel for each in found if each.kernel.machine.parameters or options.kernel]
    return [
        _guessed(kernel) or draft.from_signature(target_of(kernel))
        for kernel in wanted or [each.kernel for each in found]
    ]


def _guessed(kernel: Kernel) -> LaunchSpec | None:
    """The launch that `diff` would guess, with a shape to time: as large a grid as it allows."""
    if not (launch := Guesser().guess(kernel)):
        return None
    shape = launch.check_shapes[0]
    is_sized = not any(each.shape == [OVERSIZED] or each.fields for each in launch.args)
    if isinstance(launch.grid, list) and all(isinstance(n, int) for n in launch.grid):
        return replace(launch, time=[shape] if shape else [])  # a fixed grid covers no more
    large = shape
    if len(shape) == 1:
        large = dict.fromkeys(shape, 1 << (16 if "blocks" in shape else 24))
    elif launch.grid == ["blocks"]:
        large = shape | {"blocks": 1 << 16}
    elif len(shape) <= 4:  # tiles: the blocks and the sizes grow together
        large = {name: value * (64 if len(shape) < 4 else 16) for name, value in shape.items()}
    return replace(launch, time=[large if is_sized else shape])


def _for_triton(source: Input, options: Options) -> list[LaunchSpec]:
    defined = triton.functions(source.path)
    names = triton.entry_points(source.path)
    if patterns := [source.kernel] if source.kernel else options.kernel:
        names = [name for name in defined if any(fnmatch.fnmatchcase(name, p) for p in patterns)]
        if not names:
            hint = suggestion(patterns[0], defined)
            raise PtxscopeError(f"{source.path}: no kernel matches {patterns[0]!r}; {hint}")
    return [triton_draft.draft(defined[name]) for name in names]
