from pathlib import Path
from typing import TYPE_CHECKING

import click

from commtrace import api
from commtrace.cli.options import cluster_option, json_option, trace_options
from commtrace.cli.terminal import print_json, print_warnings
from commtrace.hardware.catalog import Catalog

if TYPE_CHECKING:
    from commtrace.trace.model import Trace


@click.command()
@trace_options
@cluster_option
@click.option("--all", "all_rows", is_flag=True, help="List every rank and size, not only the main ones.")
@json_option
def analyze(trace: "Trace", cluster: Path | None, catalog: Catalog, all_rows: bool, as_json: bool) -> None:
    """Say where the step goes and what is wrong: overlap, bandwidth, stragglers, hangs.

    Example: commtrace analyze traces/ --cluster cluster.toml
    """
    from commtrace.cli.views.analyze import show_diagnosis

    diagnosis = api.analyze(trace, cluster=cluster, catalog=catalog)
    if as_json:
        print_json(diagnosis)
    else:
        show_diagnosis(diagnosis, all_rows)
    print_warnings(diagnosis.warnings)
