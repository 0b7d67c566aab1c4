from typing import Any

import click

from commtrace import api
from commtrace.cli.options import (
    PATH,
    catalog_options,
    json_option,
    page_options,
    print_result,
)
from commtrace.cli.scheduler_options import scheduler_options


@click.command()
@click.argument("jobs", metavar="JOBS.toml", type=PATH)
@scheduler_options
@click.option("--unfold", is_flag=True, help="Replay every rank, not one for all that are alike. Slower.")
@catalog_options
@page_options
@json_option
def contend(as_json: bool, **options: Any) -> None:
    """Replay several jobs on one network, under a collective scheduler.

    JOBS.toml describes the cluster, and gives each job an input, an arrival time, its steps and a placement.

    Example: commtrace contend sample_logs/contention/jobs.toml --scheduler all
    """
    from commtrace.cli.views.contend import show_contention

    contention = api.contend(**options)
    print_result(contention, show_contention, as_json, contention.warnings)
