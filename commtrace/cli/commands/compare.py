from typing import Any

import click

from commtrace import api
from commtrace.cli.options import ASSUMED, PATH, RUN, cluster_option, page_options, prints_result, reading_options
from commtrace.runtime.result import Result


@click.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH, required=False)
@reading_options
@click.option("--assume-a", multiple=True, metavar=ASSUMED, help="As --assume, for A alone.")
@click.option("--assume-b", multiple=True, metavar=ASSUMED, help="As --assume, for B alone.")
@click.option("--run-a", type=RUN, help="As --run, for A alone.")
@click.option("--run-b", type=RUN, help="As --run, for B alone, or for A if there is no B.")
@click.option("--steps-a", metavar="FIRST:LAST", help="Only these steps of A.")
@click.option("--steps-b", metavar="FIRST:LAST", help="Only these steps of B, or of A if there is no B.")
@click.option("--fail-over", metavar="5%", help="Exit with 1 if a token takes this much longer in B, beyond the noise.")
@click.option("--predict", is_flag=True, help="Also replay A under B's facts, and give the error.")
@cluster_option
@page_options
@prints_result
def compare(**options: Any) -> Result:
    """Say what changed between two runs, or between two ranges of steps of one.

    A and B are each a file or a folder.

    Example: commtrace compare good.log slow.log --fail-over 5%
    """
    return api.compare(**options)
