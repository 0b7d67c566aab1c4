from typing import Any

import click

from commtrace import api
from commtrace.cli.options import (
    PATH,
    assume_option,
    catalog_options,
    cluster_option,
    dask_option,
    kernel_option,
    output_options,
    prints_result,
)
from commtrace.runtime.result import Result


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@assume_option
@kernel_option
@dask_option
@catalog_options
@cluster_option
@output_options("Write a page or a table, by its ending: .html, .csv or .parquet.", "FILE")
@prints_result
def fleet(**options: Any) -> Result:
    """Say which of many jobs lose the most, and which hosts are slow again and again.

    Example: commtrace fleet logs/ -o fleet.html
    """
    return api.fleet(**options)
