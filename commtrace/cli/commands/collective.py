from pathlib import Path

import click

from commtrace import api
from commtrace.cli.options import catalog_options, cluster_option, fact_options, json_option
from commtrace.cli.terminal import print_json, print_warnings
from commtrace.hardware.catalog import Catalog
from commtrace.trace.facts import HARDWARE_FACTS


@click.command()
@click.argument("op")
@click.argument("sizes", metavar="SIZE...", nargs=-1, required=True)
@fact_options("facts", HARDWARE_FACTS)
@cluster_option
@catalog_options
@json_option
def collective(
    op: str, sizes: tuple[str, ...], facts: dict[str, object], cluster: Path | None, catalog: Catalog, as_json: bool
) -> None:
    """Predict how long one collective takes.

    OP is all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce, gather, scatter, send_recv or
    barrier. A SIZE is the whole buffer, as in nccl-tests: bytes, or with a unit.

    Example: commtrace collective all_reduce 64MiB 1GiB --gpu h100 --gpus 64
    """
    from commtrace.cli.views.collective import show_collective

    times = api.collective(op, sizes, facts, cluster=cluster, catalog=catalog)
    if as_json:
        print_json(times)
    else:
        show_collective(times)
    print_warnings(times.warnings)
