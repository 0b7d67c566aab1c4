from pathlib import Path
from typing import Any

import click

from commtrace import api
from commtrace.cli.options import PATH, catalog_options, cluster_option, json_option, page_option
from commtrace.cli.terminal import print_json, print_warnings
from commtrace.runtime.units import parse_fraction

_FACT = "KEY=VALUE|FILE"


@click.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH, required=False)
@click.option("--assume", multiple=True, metavar=_FACT, help="Both runs as they were recorded. Repeatable.")
@click.option("--assume-a", multiple=True, metavar=_FACT, help="The same for A alone.")
@click.option("--assume-b", multiple=True, metavar=_FACT, help="The same for B alone.")
@click.option("--steps-a", metavar="FIRST:LAST", help="Only these steps of A.")
@click.option("--steps-b", metavar="FIRST:LAST", help="Only these steps of B, or of A if there is no B.")
@click.option("--fail-over", metavar="5%", help="Exit with 1 if B is slower by more than this, beyond the noise.")
@click.option("--predict", is_flag=True, help="Also replay A under B's facts, and give the error.")
@cluster_option
@catalog_options
@page_option
@json_option
def compare(a: Path, b: Path | None, fail_over: str | None, as_json: bool, **options: Any) -> None:
    """Say what changed between two runs, or between two ranges of steps of one.

    A and B are each a file or a folder.

    Example: commtrace compare good.log slow.log --fail-over 5%
    """
    from commtrace.cli.views.compare import show_comparison

    comparison = api.compare(a, b, fail_over=None if fail_over is None else parse_fraction(fail_over), **options)
    if as_json:
        print_json(comparison)
    else:
        show_comparison(comparison)
    print_warnings(comparison.warnings)
    if comparison.failed:
        raise click.exceptions.Exit(1)
