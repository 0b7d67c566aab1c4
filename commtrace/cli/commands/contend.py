from typing import Any

import click

from commtrace import api
from commtrace.cli.options import PATH, catalog_options, page_options, prints_result
from commtrace.cli.scheduler_options import scheduler_options
from commtrace.runtime.result import Result


@click.command()
@click.argument("jobs", metavar="JOBS.toml", type=PATH)
@scheduler_options
@click.option("--unfold", is_flag=True, help="Replay every rank, not one for all that are alike. Slower.")
@catalog_options
@page_options
@prints_result
def contend(**options: Any) -> Result:
    """Replay several jobs on one network, under a collective scheduler.

    JOBS.toml describes the cluster, and gives each job an input, an arrival time, its steps and a placement.

    Example: commtrace contend sample_logs/contention/jobs.toml --scheduler all
    """
    return api.contend(**options)
