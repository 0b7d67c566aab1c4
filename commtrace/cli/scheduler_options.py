"""The options that choose and tune a collective scheduler."""

import click

from commtrace.cli.options import Command, decorated
from commtrace.replay.schedulers import ADMISSIONS, ALL, DEFAULT, ORDERINGS, SCHEDULER_NAMES, WEIGHTINGS


def scheduler_options(command: Command) -> Command:
    """Passes the keyword arguments of the public functions."""
    names_help = f"{', '.join(SCHEDULER_NAMES)}; or {ALL}, to compare them."
    options = [
        click.option(
            "--scheduler", metavar="NAME", default=DEFAULT, show_default=True, callback=_spelled, help=names_help
        ),
        click.option(
            "--chunk-size", "chunk_bytes", metavar="SIZE", help="Split asynchronous collectives, as in 32MiB."
        ),
        click.option("--ordering", metavar="|".join(ORDERINGS), help="Order of a job's asynchronous collectives."),
        click.option("--admission", metavar="|".join(ADMISSIONS), help="Whether a chunk waits for idle links."),
        click.option("--weighting", metavar="NAME", help=f"Sincronia's weights: {', '.join(WEIGHTINGS)}."),
        click.option("--compression", is_flag=True, help="Compress all but the top priority to a quarter. Lossy."),
    ]
    return decorated(command, options)


def _spelled(context: click.Context, parameter: click.Parameter, name: str) -> str:
    return name.lower().replace("_", "-")
