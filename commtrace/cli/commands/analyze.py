from typing import Any

import click

from commtrace import api
from commtrace.cli.options import cluster_option, prints_result, trace_options
from commtrace.runtime.result import Result


@click.command()
@trace_options
@cluster_option
@click.option("--fail-on", multiple=True, metavar="KIND,...", help="Exit with 3 on a finding of these kinds, or `any`.")
@prints_result
def analyze(**options: Any) -> Result:
    """Say where the step goes and what is wrong: overlap, bandwidth, stragglers, hangs.

    Example: commtrace analyze traces/ --cluster cluster.toml
    """
    return api.analyze(**options)
