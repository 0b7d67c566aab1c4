from typing import Any

import click

from commtrace import api
from commtrace.cli.options import catalog_options, cluster_option, fact_options, prints_result
from commtrace.runtime.result import Result
from commtrace.trace.facts import HARDWARE_FACTS


@click.command()
@click.argument("op")
@click.argument("sizes", metavar="SIZE...", nargs=-1, required=True)
@fact_options("facts", HARDWARE_FACTS)
@cluster_option
@catalog_options
@prints_result
def collective(**options: Any) -> Result:
    """Predict how long one collective takes.

    OP is all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce, gather, scatter, send_recv or
    barrier. A SIZE is the whole buffer, as in nccl-tests: bytes, or with a unit.

    Example: commtrace collective all_reduce 64MiB 1GiB --gpu h100 --gpus 64
    """
    return api.collective(**options)
