from typing import Any

import click

from commtrace import api
from commtrace.cli.options import (
    Command,
    cluster_option,
    decorated,
    fact_options,
    job_options,
    page_options,
    prints_result,
)
from commtrace.planning.space.candidate import SWEPT
from commtrace.runtime.result import Result
from commtrace.trace.facts import flag_of
from commtrace.trace.vocabulary import terms


def _swept_options(command: Command) -> Command:
    return decorated(
        command, (click.option(flag_of(name), metavar="LIST", help=terms()[name].description) for name in SWEPT)
    )


@click.command()
@_swept_options
@click.option("--switch-ports", metavar="N", help="Ports of a switch.  [default: 64]")
@click.option("--port-gbps", metavar="X", help="The rate of one port.  [default: 400]")
@click.option("--switch-usd", metavar="USD", help="Your price for a switch.")
@click.option("--link-usd", metavar="USD", help="Your price for a link, with its optics.")
@click.option("--life", metavar="TIME", help="Over which the network is written off.  [default: 1825d]")
@job_options
@cluster_option
@page_options
@fact_options("what_if", (name for name, term in terms().items() if term.what_if and name not in SWEPT))
@prints_result
def network(what_if: dict[str, Any], **options: Any) -> Result:
    """Find the least network that a job needs, and what a better one is worth.

    Example: commtrace network run.log --assume gpu=h100 --gpus 1024 --node-gbps 400,800,1600,3200
    """
    lists = {name: options.pop(name) for name in SWEPT}
    return api.network(what_if=what_if | lists, **options)
