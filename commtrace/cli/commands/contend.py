from pathlib import Path
from typing import Any

import click

from commtrace import api
from commtrace.cli.options import PATH, catalog_options, json_option, page_option
from commtrace.cli.scheduler_options import scheduler_options
from commtrace.cli.terminal import print_json, print_warnings
from commtrace.hardware.catalog import Catalog


@click.command()
@click.argument("jobs", metavar="JOBS.toml", type=PATH)
@scheduler_options
@click.option("--unfold", is_flag=True, help="Replay every rank, not one for all that are alike. Slower.")
@catalog_options
@page_option
@json_option
def contend(
    jobs: Path, scheduling: dict[str, Any], unfold: bool, output: Path | None, catalog: Catalog, as_json: bool
) -> None:
    """Replay several jobs on one network, under a collective scheduler.

    JOBS.toml describes the cluster, and gives each job an input, an arrival time, its steps and a placement.

    Example: commtrace contend sample_logs/contention/jobs.toml --scheduler all
    """
    from commtrace.cli.views.contend import show_contention

    contention = api.contend(jobs, **scheduling, unfold=unfold, output=output, catalog=catalog)
    if as_json:
        print_json(contention)
    else:
        show_contention(contention)
    print_warnings(contention.warnings)
