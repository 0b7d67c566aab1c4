from typing import Any

import click

from commtrace import api
from commtrace.cli.options import output_options, prints_result, trace_options
from commtrace.runtime.result import Result


@click.command()
@trace_options
@output_options("Save the Trace as Parquet; every command reads it.", "DIR")
@prints_result
def parse(**options: Any) -> Result:
    """List the collectives by group, operation and size.

    Example: commtrace parse run.log
    """
    return api.parse(**options)
