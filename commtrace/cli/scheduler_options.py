"""The options that choose and tune a collective scheduler."""

import functools
from typing import Any

import click

from commtrace.cli.options import Command, decorated
from commtrace.replay.schedulers import ADMISSIONS, ALL, DEFAULT, ORDERINGS, SCHEDULER_NAMES, WEIGHTINGS, Options
from commtrace.runtime.units import parse_size_bytes


def scheduler_options(command: Command) -> Command:
    """Passes `scheduling`: keyword arguments for the public functions."""

    @functools.wraps(command)
    def with_scheduling(scheduler: str, chunk_size: str | None, **others: Any) -> None:
        others["chunk_bytes"] = None if chunk_size is None else parse_size_bytes(chunk_size)
        scheduling = {name: others.pop(name) for name in Options._fields}
        command(scheduling=scheduling | {"scheduler": scheduler.lower().replace("_", "-")}, **others)

    names_help = f"{', '.join(SCHEDULER_NAMES)}; or {ALL}, to compare them."
    options = [
        click.option("--scheduler", metavar="NAME", default=DEFAULT, show_default=True, help=names_help),
        click.option("--chunk-size", metavar="SIZE", help="Split asynchronous collectives, as in 32MiB."),
        click.option("--ordering", metavar="|".join(ORDERINGS), help="Order of a job's asynchronous collectives."),
        click.option("--admission", metavar="|".join(ADMISSIONS), help="Whether a chunk waits for idle links."),
        click.option("--weighting", metavar="NAME", help=f"Sincronia's weights: {', '.join(WEIGHTINGS)}."),
        click.option("--compression", is_flag=True, help="Compress all but the top priority to a quarter. Lossy."),
    ]
    return decorated(with_scheduling, options)
