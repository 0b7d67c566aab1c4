from typing import Any

import click

from commtrace import api
from commtrace.cli.options import (
    cluster_option,
    json_option,
    print_result,
    trace_options,
)


@click.command()
@trace_options
@cluster_option
@click.option("--all", "all_rows", is_flag=True, help="List every rank and size, not only the main ones.")
@json_option
def analyze(all_rows: bool, as_json: bool, **options: Any) -> None:
    """Say where the step goes and what is wrong: overlap, bandwidth, stragglers, hangs.

    Example: commtrace analyze traces/ --cluster cluster.toml
    """
    from commtrace.cli.views.analyze import show_diagnosis

    diagnosis = api.analyze(**options)
    print_result(diagnosis, lambda result: show_diagnosis(result, all_rows), as_json, diagnosis.warnings)
