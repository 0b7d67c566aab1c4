from typing import Any, get_args

import click

from commtrace import api
from commtrace.cli.options import PATH, dask_option, page_options, prints_result
from commtrace.runtime.result import Result
from commtrace.search.optimisers import optimiser_names
from commtrace.search.space import Neighbours

_ALGORITHM_HELP = (
    f"One of {', '.join(optimiser_names())}; settings may follow, as in ils:improvement=best. Repeatable.  "
    "[default: all but bayesian, and racing only if stochastic]"
)
_BUDGET_HELP = "Evaluations allowed to each run. Repeatable.  [default: 25, 50, 100, 200, 400]"


@click.group()
def search() -> None:
    """Study a fully evaluated space and its optimisers.

    CACHE is a Kernel Tuner cache, or a space saved by `plan`.
    """


@search.command()
@click.argument("caches", metavar="CACHE...", nargs=-1, required=True, type=PATH)
@click.option("--algorithm", "algorithms", multiple=True, metavar="NAME", help=_ALGORITHM_HELP)
@click.option("--budget", "budgets", multiple=True, metavar="N,...", help=_BUDGET_HELP)
@click.option("--runs", default=20, type=click.IntRange(min=1), metavar="N", help="Runs of each.  [default: 20]")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same figures.")
@click.option("--stochastic", is_flag=True, help="Draw one of a point's samples at each call, not their mean.")
@click.option("--free-infeasible", is_flag=True, help="Charge no budget for absent points, as `plan` does.")
@click.option("--sweep", is_flag=True, help="First find each algorithm's best settings for each budget.")
@dask_option
@page_options
@prints_result
def bench(algorithms: tuple[str, ...], budgets: tuple[str, ...], **options: Any) -> Result:
    """Compare optimisers by how close they get within a budget.

    Example: commtrace search bench cache.json --algorithm ils --algorithm random
    """
    # After a colon, commas separate one algorithm's settings.
    names = [name for text in algorithms for name in ([text] if ":" in text else text.split(","))]
    counts = [count for text in budgets for count in text.split(",")]
    return api.search_bench(algorithms=names, budgets=counts, **options)


@search.command()
@click.argument("cache", type=PATH)
@click.option(
    "--neighbours",
    type=click.Choice(get_args(Neighbours)),
    default="adjacent",
    show_default=True,
    help="Whether a parameter moves to the next value, or to any.",
)
@click.option("--valid-only", is_flag=True, help="Leave failed and absent points out of the graph.")
@page_options
@prints_result
def landscape(**options: Any) -> Result:
    """Show the local minima, and how likely a search is to end in a good one.

    Example: commtrace search landscape cache.json
    """
    return api.search_landscape(**options)
