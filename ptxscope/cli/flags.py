"""Flags that mean the same in every command that has them."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ptxscope.cli import destinations
from ptxscope.errors import PtxscopeError

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)


class Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        destinations.check(ctx.params)
        return super().invoke(ctx)


class CompilingCommand(Command):
    """Passes whatever follows `--` to the command as `flags`, for nvcc."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.NoSuchOption as error:
            word = next((arg for arg in args if arg.startswith(error.option_name)), "")
            hint = "Write --arch." if word.startswith("-arch") else "Flags for nvcc go after `--`."
            message = f"No such option {word or error.option_name!r}. {hint}"
            raise click.NoSuchOption(word, message, error.possibilities, ctx) from None
        ctx.params["flags"] = args[cut + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- NVCC_FLAGS]"]


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _threads(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}([,x]\d{1,9}){0,2}", text):
        raise ValueError(f"{text!r} is no block size; write 256, or 32,8")
    return math.prod(map(int, re.split("[,x]", text)))


def _report_path(
    _context: click.Context, option: click.Parameter, path: Path | None
) -> Path | None:
    """Checks -o before the work, whose result would otherwise be lost."""
    if path is None or str(path) == "-":
        return None
    if os.path.isdir(path):
        raise PtxscopeError(f"{path}: is a folder; give {option.opts[0]} a file")
    return path


def output(*more_formats: str) -> Callable[[F], F]:
    formats = ("text", "json", "markdown", "html", *more_formats)
    return _together(
        click.option(
            "--format",
            "form",
            type=click.Choice(formats, case_sensitive=False),
            help="Default: by the ending of -o, else text.",
        ),
        click.option(
            "-o",
            "--output",
            type=PATH,
            callback=_report_path,
            metavar="FILE",
            help="Write the result here.",
        ),
    )


def also_as(name: str, what: str) -> Callable[[F], F]:
    """A second file from the same run, for a CI system to read beside the report."""
    return click.option(
        f"--{name}", type=PATH, callback=_report_path, metavar="FILE", help=f"Also write {what}."
    )


compiling = _together(
    click.option(
        "--arch",
        multiple=True,
        metavar="sm_80,sm_90",
        help="Default: the local GPUs', else what the input holds, else sm_80.",
    ),
    click.option("--kernel", multiple=True, metavar="GLOB", help="Only the kernels that match."),
    click.option("-I", "include", multiple=True, metavar="DIR", help="An include folder."),
    click.option("-D", "define", multiple=True, metavar="NAME=VALUE", help="A macro."),
    click.option(
        "-p", "compile_commands", type=PATH, metavar="DIR", help="Where compile_commands.json is."
    ),
    click.option("--triton-python", metavar="PYTHON", help="Whose Triton and PyTorch to use."),
    click.option("--no-cache", "cache", flag_value=False, default=True, help="Compile afresh."),
    click.option(
        "-j", "--jobs", type=int, metavar="N", help="Compiles at once. Default: all cores."
    ),
)

gating = click.option(
    "--fail-on", multiple=True, metavar="A,B", help="Exit with 1 if a gate trips."
)

launch = click.option(
    "--launch", type=PATH, metavar="FILE", help="Default: the one beside the input."
)
everything = click.option("--all", "everything", is_flag=True, help="Fold and cut nothing.")
describing = _together(
    launch,
    click.option("--block", type=_threads, metavar="N|X,Y", help="The block size for occupancy."),
    click.option("--show", multiple=True, metavar="ptx|sass", help="Print the listing too."),
    everything,
    gating,
)

sides = _together(
    click.option("--against", metavar="REV", help="Take the old side from this git revision."),
    click.option("--old-nvcc", metavar="PATH", help="The old side's compiler."),
    click.option("--new-nvcc", metavar="PATH", help="The new side's."),
    click.option("--old-flags", metavar="FLAGS", help="nvcc flags for the old side alone."),
    click.option("--new-flags", metavar="FLAGS", help="And for the new side."),
)

recording = _together(
    click.option(
        "--run", metavar="COMMAND", help="Take the launches from it. {} is each side's input."
    ),
    click.option("--run-timeout", type=float, metavar="SECONDS", help="For it. Default: none."),
    click.option(
        "--max-recorded", type=int, metavar="MB", help="Of inputs, for each side. Default: 1024."
    ),
)

benchmarking = click.option(
    "--bench", metavar="COMMAND", help="Time or estimate its launches, at their real sizes."
)

device = click.option(
    "--device", metavar="NAME|FILE", help="For the estimate and the roofline; see `devices`."
)
estimating = click.option(
    "--no-estimate",
    "estimate",
    flag_value=False,
    default=True,
    help="Skip the counters and the estimate.",
)

emulating = _together(
    click.option("--search", type=int, metavar="N", help="More inputs to try. Default: 120."),
    click.option("--max-steps", type=float, metavar="N", help="For one CPU run. Default: 4e9."),
    click.option("--max-memory", type=int, metavar="MB", help="For one CPU run. Default: 2048."),
    click.option("--seed", type=int, metavar="N", help="Seeds the inputs. Default: 0."),
)

running = _together(
    click.option("--static", is_flag=True, help="Run nothing."),
    click.option("--gpu", multiple=True, metavar="0,2", help="Default: every visible GPU."),
    device,
    click.option("--cpu", is_flag=True, help="Compare outputs on the CPU, even with a GPU."),
    emulating,
    click.option("--l2", metavar="cold|warm", help="The cache before each sample. Default: cold."),
    click.option(
        "--margin", type=float, metavar="PCT", help="The least change in time. Default: 1."
    ),
    click.option("--max-time", type=float, metavar="SECONDS", help="For one timing. Default: 20."),
    click.option(
        "--timeout", type=float, metavar="SECONDS", help="For a hung kernel. Default: 60."
    ),
)
