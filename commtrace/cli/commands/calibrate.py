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
    """Fit the models to your own links and GPUs.

    INPUT is the output of nccl-tests, best from one node and from four or more, or timed traces of every rank. A
    profiler trace with record_shapes=True, even of one GPU, gives that GPU's kernel rates.

    Example: commtrace calibrate nccl-tests/ --assume node_gbps=3200 -o ours.toml
    """
    return api.calibrate(**options)
