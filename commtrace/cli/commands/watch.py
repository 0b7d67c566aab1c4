import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click
import msgspec

from commtrace import api
from commtrace.cli.options import PATH, assume_option, catalog_option
from commtrace.runtime.result import FOUND_STATUS

if TYPE_CHECKING:
    from commtrace.analysis.watch import Update


@click.command()
@click.argument("log", type=PATH)
@click.option("--follow/--no-follow", default=True, help="Wait for more at the end of a file.  [default: follow]")
@click.option(
    "--fail-on", multiple=True, metavar="ALERT,...", help="Exit with 3 on slower, stall, silent, hang or any."
)
@assume_option
@catalog_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object on a line for each step.")
def watch(as_json: bool, **options: Any) -> None:
    """Follow a running job's log, and alert on a slowdown, a stall, a hang or silence.

    Example: commtrace watch train.log --fail-on slower,hang
    """
    with _shown(as_json) as show:
        for update in api.watch(**options):
            show(update)
            if update.failed:
                raise click.exceptions.Exit(FOUND_STATUS)


@contextlib.contextmanager
def _shown(as_json: bool) -> Iterator[Callable[["Update"], None]]:
    from commtrace.report.live import line_of, live_view

    if as_json:
        yield lambda update: click.echo(msgspec.json.encode(update))
    elif sys.stdout.isatty():
        with live_view() as show:
            yield show
    else:
        yield lambda update: click.echo(line_of(update))
