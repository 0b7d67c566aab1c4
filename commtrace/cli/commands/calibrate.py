from typing import Any

import click

from commtrace import api
from commtrace.cli.options import output_options, prints_result, trace_options
from commtrace.runtime.result import Result


@click.command()
@trace_options
@output_options("The cluster file to write, for --cluster.", "CLUSTER.toml")
@prints_result
def calibrate(**options: Any) -> Result:
    """Fit the collective model to your own cluster.

    INPUT is the output of nccl-tests, best from one node and from four or more, or timed traces of every rank.

    Example: commtrace calibrate nccl-tests/ --assume node_gbps=3200 -o ours.toml
    """
    return api.calibrate(**options)
