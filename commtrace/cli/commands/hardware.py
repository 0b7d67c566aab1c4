from typing import Any

import click

from commtrace import api
from commtrace.cli.options import (
    catalog_options,
    json_option,
    print_result,
)
from commtrace.cli.views.hardware import show_catalog


@click.command()
@catalog_options
@json_option
def hardware(as_json: bool, **options: Any) -> None:
    """List the known GPUs, networks and prices.

    --json gives every figure with its source and date.
    """
    print_result(api.hardware(**options), show_catalog, as_json, ())
