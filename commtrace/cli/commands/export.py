from typing import Any, get_args

import click

from commtrace import api
from commtrace.cli.options import cluster_option, output_options, prints_result, trace_options, what_if_options
from commtrace.export import ExportFormat
from commtrace.runtime.result import Result


@click.command()
@trace_options
@click.option(
    "--to", required=True, type=click.Choice(get_args(ExportFormat), case_sensitive=False), help="The format to write."
)
@output_options("A file, - for standard output, or for Chakra a folder.", "PATH", required=True)
@click.option("--replayed", is_flag=True, help="Export the replay, not the recording. Any what-if flag implies it.")
@cluster_option
@what_if_options
@prints_result
def export(**options: Any) -> Result:
    """Write the run for Perfetto, ASTRA-sim or a spreadsheet.

    Example: commtrace export run.log --gpus 128 --to perfetto -o step.json
    """
    return api.export(**options)
