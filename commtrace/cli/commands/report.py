from pathlib import Path
from typing import TYPE_CHECKING

import click

from commtrace import api
from commtrace.cli.options import cluster_option, json_option, page_option, trace_options, what_if_options
from commtrace.cli.terminal import print_json, print_text, print_warnings
from commtrace.hardware.catalog import Catalog
from commtrace.runtime.errors import UsageError

if TYPE_CHECKING:
    from commtrace.trace.model import Trace


@click.command()
@page_option
@click.option("--anonymize", is_flag=True, help="Replace the names of hosts and files.")
@trace_options
@cluster_option
@json_option
@what_if_options
def report(
    trace: "Trace",
    output: Path | None,
    anonymize: bool,
    what_if: dict[str, object],
    cluster: Path | None,
    catalog: Catalog,
    as_json: bool,
) -> None:
    """Put the diagnosis, the what-ifs and the costs on one offline page.

    --assume describes the run as it was recorded. The flags from --gpu on describe it as it would be.

    Example: commtrace report run.log --assume gpu=a100 --gpu h100 -o report.html
    """
    from commtrace.report.sections.summary import verdict

    if not (output or as_json):
        raise UsageError("there is nowhere to put the report; add -o report.html, or --json for its figures")
    result = api.report(trace, what_if, output=output, anonymize=anonymize, cluster=cluster, catalog=catalog)
    if as_json:
        print_json(result)
    elif output and output.is_file():  # Otherwise the page itself may be on standard output.
        for sentence in (*verdict(result), f"Wrote {output}."):
            print_text(sentence)
    print_warnings(result.warnings)
