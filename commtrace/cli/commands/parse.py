from pathlib import Path
from typing import TYPE_CHECKING

import click

from commtrace import api
from commtrace.cli.options import PATH, json_option, trace_options
from commtrace.cli.terminal import print_json, print_warnings

if TYPE_CHECKING:
    from commtrace.trace.model import Trace


@click.command()
@trace_options
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Save the Trace as Parquet; every command reads it.")
@click.option("--all", "all_rows", is_flag=True, help="List every size, however many there are.")
@json_option
def parse(trace: "Trace", output: Path | None, all_rows: bool, as_json: bool, **_: object) -> None:
    """List the collectives by group, operation and size.

    Example: commtrace parse run.log
    """
    from commtrace.cli.views.parse import show_parsed

    parsed = api.parse(trace, output=output)
    if as_json:
        print_json(parsed)
    else:
        show_parsed(parsed, all_rows)
    print_warnings(parsed.trace.warnings)
