from collections.abc import Callable
from typing import Any, get_args

import click

from commtrace import api
from commtrace.cli.options import PATH, Command, cluster_option, decorated, job_options, page_options, prints_result
from commtrace.planning.question import GRID_TRIALS, SEARCH_TRIALS, Mode, Objective, Pricing
from commtrace.planning.space.candidate import LAYOUT, SCHEDULER, Across
from commtrace.planning.space.choices import dimension_name
from commtrace.runtime.errors import UsageError
from commtrace.runtime.result import Result
from commtrace.trace.facts import SITE_FACTS, flag_of
from commtrace.trace.vocabulary import terms

_HARDWARE = ("gpu", "gpus", "fabric", "node_gbps", *SITE_FACTS)
_DIMENSIONS = ("model", "seq", *_HARDWARE, SCHEDULER, "global_batch", "precision", *LAYOUT)
_HELP = {"gpu": "GPU types, or all. a/b mixes two along the pipeline, a+b across replicas.", SCHEDULER: "Schedulers."}
_TRIALS_HELP = (
    f"The most replays; past it an optimiser chooses.  [default: {GRID_TRIALS} for all, else {SEARCH_TRIALS}]"
)


def _dimension_options(command: Command) -> Command:
    helps = {name: _HELP.get(name) or terms()[name].description for name in _DIMENSIONS}
    return decorated(command, (click.option(flag_of(name), metavar="VALUES", help=helps[name]) for name in helps))


def _choice(flag: str, kind: Any, text: str) -> Callable[[Command], Command]:
    return click.option(flag, metavar="|".join(get_args(kind)), help=text)


@click.command()
@click.option("--steps", metavar="N", help="The work, in steps of the recorded batch.")
@click.option("--tokens", metavar="N", help="The work, as in 300B.")
@click.option("--deadline", metavar="TIME", help="Find the cheapest plan that ends in time, as in 14d.")
@click.option("--budget", metavar="USD", help="Find the fastest plan within this cost, as in 250k.")
@_choice("--objective", Objective, "What to minimise within the limits.")
@_choice("--mode", Mode, "Everything, more replicas, other batches, or a list.  [default: grid]")
@click.option("--space", "file", type=PATH, help="A TOML file of dimensions and of any of these options.")
@click.option("--shortlist", type=PATH, help="A CSV of your own plans, with facts as its columns.")
@_dimension_options
@click.option("--vary", multiple=True, metavar="FACT=VALUES", help="Any other what-if fact as a dimension. Repeatable.")
@_choice("--mix", Across, "Also try each pair of the GPU types.")
@click.option("--uneven-batches", is_flag=True, default=None, help="Give faster replicas more of the batch.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave out, as in 'tp=8,pp>1'. Repeatable.")
@click.option("--headroom", metavar="SHARE", help="GPU memory to keep free.  [default: 10%]")
@click.option("--framework-limits/--no-framework-limits", default=None, help="Keep to what the framework accepts.")
@click.option("--prune-slower", is_flag=True, default=None, help="In a small space too, skip what cannot win.")
@_choice("--pricing", Pricing, "Terms of rental.  [default: on-demand]")
@click.option("--network-price", multiple=True, metavar="GBPS=USD", help="More per GPU hour for a faster network.")
@click.option("--eviction-interval", metavar="TIME", help="How long a spot node lasts.  [default: 7d]")
@click.option("--failure-interval", metavar="TIME", help="Between failures of 8 GPUs.  [default: 250d]")
@click.option("--checkpoint-time", metavar="TIME", help="For which a checkpoint stops the job.  [default: 30s]")
@click.option("--checkpoint-interval", metavar="TIME", help="Between checkpoints.  [default: the best]")
@click.option("--restart", metavar="TIME", help="After a stop.  [default: 10min, or a longer start-up]")
@click.option("--comm-power", metavar="SHARE", help="Draw while communicating, from idle to full.  [default: 30%]")
@click.option("--trials", metavar="N", help=_TRIALS_HELP)
@click.option("--time-limit", metavar="TIME", help="Stop then, with the best so far.")
@click.option("--optimiser", "--algorithm", metavar="NAME", help="Search with this one, as `search bench` names it.")
@click.option("--seed", type=int, help="Of the optimiser.  [default: 0]")
@click.option("--history", type=PATH, help="Write each trial to this CSV, and resume from it.")
@click.option("--save-space", type=PATH, help="Save the evaluated grid for `commtrace search`.")
@job_options
@cluster_option
@page_options
@prints_result
def plan(vary: tuple[str, ...], **options: Any) -> Result:
    """Find the best hardware and layout under a deadline or a budget.

    With neither, find the cheapest plan that is no slower than the recorded run. VALUES are `auto`, a list (1,2,4)
    or a range (64..512, or 64..512:64).

    With no log, --model or a Hugging Face config.json will do.

    Example: commtrace plan --model llama3-70b --tokens 1T --deadline 30d
    """
    space = {name: values for name in _DIMENSIONS if (values := options.pop(name)) is not None}
    for name, values in map(_varied, vary):
        if space.setdefault(name, values) != values:
            raise UsageError(f"{name} is given twice; list all its values once, as in {name}={space[name]},{values}")
    options |= {"space": space, **{name: options[name] or None for name in ("exclude", "network_price")}}
    return api.plan(**options)


def _varied(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not equals:
        raise UsageError(f"--vary {text}: write FACT=VALUES, as in overlap_tp=true,false")
    return dimension_name(name), values
