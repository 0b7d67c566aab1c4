"""Programs written against a release keep working: every line of public_surface.txt must stay true.

After adding to the surface, run this file and add its new lines there. Never remove one.
"""

import dataclasses
import inspect
import typing
from pathlib import Path

import click
import msgspec

from commtrace import api
from commtrace.cli import main
from commtrace.planning.question import Question
from commtrace.planning.space.candidate import SCHEDULER
from commtrace.trace.facts import FACT_NAMES
from commtrace.trace.model import Trace

PINNED = Path(__file__).with_name("public_surface.txt")


def flags(command, path="commtrace"):
    yield from (f"{path} {flag}" for option in command.params for flag in option.opts if flag.startswith("-"))
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from flags(command.get_command(None, name), f"{path} {name}")


def arguments(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        how = "keyword" if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else place
        yield f"api.{name}({how}: {parameter.name}{'' if parameter.default is parameter.empty else ', optional'})"


def fields(annotation, seen):
    """Of a returned record and of those inside it. They are the JSON keys, too."""
    for inner in typing.get_args(annotation):
        yield from fields(inner, seen)
    is_record = isinstance(annotation, type) and (
        issubclass(annotation, msgspec.Struct) or dataclasses.is_dataclass(annotation)
    )
    if is_record and annotation not in seen:
        seen.add(annotation)
        hints = typing.get_type_hints(annotation)
        for name, inner in (hint for hint in hints.items() if typing.get_origin(hint[1]) is not typing.ClassVar):
            yield f"{annotation.__name__}.{name}"
            yield from fields(inner, seen)


def surface():
    lines, seen = set(flags(main)), {Trace}
    for name in api.__all__:
        lines.add(f"api.{name}")
        if inspect.isfunction(function := getattr(api, name)):
            lines |= {*arguments(name, function), *fields(typing.get_type_hints(function)["return"], seen)}
    return lines


def test_nothing_that_was_released_is_gone():
    assert set(PINNED.read_text().splitlines()) - surface() == set()


def test_nothing_becomes_public_unnoticed():
    assert surface() - set(PINNED.read_text().splitlines()) == set()


def commands(group=main, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from commands(command, f"{name}_") if isinstance(command, click.Group) else [(prefix + name, command)]


def test_each_function_takes_what_its_command_takes():
    only_for_printing, through_others = {"as_json", "all_rows", "everything"}, {"vary", SCHEDULER, *FACT_NAMES}
    for name, command in commands():
        taken = {
            *inspect.signature(getattr(api, name)).parameters,
            *(Question.__struct_fields__ if name == "plan" else ()),
        }
        assert {option.name for option in command.params} - only_for_printing - through_others <= taken, name


def test_parse_keeps_its_json_keys(cli, samples):
    result = cli.json("parse", samples / "deepspeed" / "synthetic_zero3_64gpu.log")
    assert result.keys() >= {"run", "origins", "steps", "collectives", "inputs", "warnings", "hints"}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
