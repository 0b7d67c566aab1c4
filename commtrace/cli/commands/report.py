from typing import Any

import click

from commtrace import api
from commtrace.cli.options import cluster_option, page_options, prints_result, trace_options, what_if_options
from commtrace.runtime.errors import UsageError
from commtrace.runtime.result import Result


@click.command()
@page_options
@trace_options
@cluster_option
@what_if_options
@prints_result
def report(**options: Any) -> Result:
    """Put the diagnosis, the what-ifs and the costs on one offline page.

    --assume describes the run as it was recorded. The flags from --gpu on describe it as it would be.

    Example: commtrace report run.log --assume gpu=a100 --gpu h100 -o report.html
    """
    if not (options["output"] or click.get_current_context().params["as_json"]):
        raise UsageError("there is nowhere to put the report; add -o report.html, or --json for its figures")
    return api.report(**options)
