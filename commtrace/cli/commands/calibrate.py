from pathlib import Path
from typing import TYPE_CHECKING

import click

from commtrace import api
from commtrace.cli.options import PATH, json_option, trace_options
from commtrace.cli.terminal import print_json, print_warnings
from commtrace.hardware.catalog import Catalog

if TYPE_CHECKING:
    from commtrace.trace.model import Trace


@click.command()
@trace_options
@click.option("-o", "--output", type=PATH, metavar="CLUSTER.toml", help="The cluster file to write, for --cluster.")
@json_option
def calibrate(trace: "Trace", output: Path | None, catalog: Catalog, as_json: bool) -> None:
    """Fit the collective model to your own cluster.

    INPUT is the output of nccl-tests, best from one node and from four or more, or timed traces of every rank.

    Example: commtrace calibrate nccl-tests/ --assume node_gbps=3200 -o ours.toml
    """
    from commtrace.cli.views.calibrate import show_fit

    fit = api.calibrate(trace, catalog=catalog, output=output)
    if as_json:
        print_json(fit)
    else:
        show_fit(fit, output)
    print_warnings(fit.warnings)
