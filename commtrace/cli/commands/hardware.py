from typing import Any

import click

from commtrace import api
from commtrace.cli.options import catalog_options, prints_result
from commtrace.runtime.result import Result


@click.command()
@catalog_options
@prints_result
def hardware(**options: Any) -> Result:
    """List the known GPUs, networks and prices.

    --json gives every figure with its source and date.
    """
    return api.hardware(**options)
