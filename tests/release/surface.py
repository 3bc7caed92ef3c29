"""Prints the exports of whichever ptxscope is imported, their fields, and its flags."""

import inspect
import json
import typing

import click

import ptxscope
from ptxscope.cli import commands
from ptxscope.gate.fail_on import GATES


def of_function(function):
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    return [f"argument {each.name}" for each in parameters if each.kind != each.VAR_KEYWORD] + [
        f"position {number} {name}" for number, name in enumerate(positional)
    ]


def of_class(kind):
    """Its fields, and each word that one may hold."""
    hints = typing.get_type_hints(kind)
    words = [f"{name} = {word}" for name, hint in hints.items() for word in _words(hint)]
    return sorted({*(name for name in hints if not name.startswith("_")), *words})


def _words(hint):
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [word for each in typing.get_args(hint) for word in _words(each)]


def of_command(command):
    found = []
    for each in command.params:
        if isinstance(each, click.Option) and not each.hidden:
            choices = getattr(each.type, "choices", None) or ["" if each.is_flag else "VALUE"]
            flags = each.opts + each.secondary_opts
            found += (f"{flag} {choice}".strip() for flag in flags for choice in choices)
    return found


def surface():
    found = {"ptxscope": ptxscope.__all__, "--fail-on": list(GATES)}
    for name in ptxscope.__all__:
        if inspect.isfunction(export := getattr(ptxscope, name)):
            found[f"{name}()"] = of_function(export)
        else:
            found[name] = of_class(export)
    return found | {
        f"ptxscope {name}": of_command(each) for name, each in commands.commands.items()
    }


if __name__ == "__main__":
    print(json.dumps(surface()))
