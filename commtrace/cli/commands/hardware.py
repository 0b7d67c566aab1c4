import click

from commtrace.cli.options import catalog_options, json_option
from commtrace.cli.terminal import print_json
from commtrace.cli.views.hardware import show_catalog
from commtrace.hardware.catalog import Catalog


@click.command()
@catalog_options
@json_option
def hardware(catalog: Catalog, as_json: bool) -> None:
    """List the known GPUs, networks and prices.

    --json gives every figure with its source and date.
    """
    if as_json:
        print_json(catalog)
    else:
        show_catalog(catalog)
