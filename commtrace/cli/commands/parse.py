from typing import Any

import click

from commtrace import api
from commtrace.cli.options import (
    json_option,
    output_options,
    print_result,
    trace_options,
)


@click.command()
@trace_options
@output_options("Save the Trace as Parquet; every command reads it.", "DIR")
@click.option("--all", "all_rows", is_flag=True, help="List every size, however many there are.")
@json_option
def parse(all_rows: bool, as_json: bool, **options: Any) -> None:
    """List the collectives by group, operation and size.

    Example: commtrace parse run.log
    """
    from commtrace.cli.views.parse import show_parsed

    parsed = api.parse(**options)
    print_result(parsed, lambda result: show_parsed(result, all_rows), as_json, parsed.trace.warnings)
