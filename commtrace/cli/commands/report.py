from typing import TYPE_CHECKING, Any

import click

from commtrace import api
from commtrace.cli.options import (
    cluster_option,
    json_option,
    page_options,
    print_result,
    trace_options,
    what_if_options,
)
from commtrace.cli.terminal import print_text
from commtrace.runtime.errors import UsageError

if TYPE_CHECKING:
    from commtrace.report.contents import Report


@click.command()
@page_options
@trace_options
@cluster_option
@json_option
@what_if_options
def report(as_json: bool, **options: Any) -> None:
    """Put the diagnosis, the what-ifs and the costs on one offline page.

    --assume describes the run as it was recorded. The flags from --gpu on describe it as it would be.

    Example: commtrace report run.log --assume gpu=a100 --gpu h100 -o report.html
    """
    if not (options["output"] or as_json):
        raise UsageError("there is nowhere to put the report; add -o report.html, or --json for its figures")
    result = api.report(**options)
    print_result(result, _show, as_json, result.warnings)


def _show(report: "Report") -> None:
    from commtrace.report.sections.summary import verdict

    for sentence in (*verdict(report), f"Wrote {report.path}."):
        print_text(sentence)
