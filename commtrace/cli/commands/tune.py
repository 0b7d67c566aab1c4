from typing import Any

import click

from commtrace import api
from commtrace.cli.options import cluster_option, output_options, prints_result, trace_options
from commtrace.runtime.result import Result


@click.command()
@trace_options
@click.option("--numerics", is_flag=True, help="Also try what changes the results: fp8 and quantised traffic.")
@cluster_option
@output_options("Write your DeepSpeed config with the changes made, or else the arguments.", "FILE")
@prints_result
def tune(**options: Any) -> Result:
    """Find the settings that make this job quicker on the cluster that it has.

    Example: commtrace tune run.log --assume ds_config.json -o tuned.json
    """
    return api.tune(**options)
