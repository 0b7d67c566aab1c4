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
@output_options("The cluster file to write, for --cluster.", "CLUSTER.toml")
@json_option
def calibrate(as_json: bool, **options: Any) -> None:
    """Fit the collective model to your own cluster.

    INPUT is the output of nccl-tests, best from one node and from four or more, or timed traces of every rank.

    Example: commtrace calibrate nccl-tests/ --assume node_gbps=3200 -o ours.toml
    """
    from commtrace.cli.views.calibrate import show_fit

    fit = api.calibrate(**options)
    print_result(fit, lambda result: show_fit(result, options["output"]), as_json, fit.warnings)
