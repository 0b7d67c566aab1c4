"""Options that several commands share. Each decorator hands the command one argument, ready to use."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from commtrace import api
from commtrace.runtime.errors import UsageError
from commtrace.trace.facts import flag_of, spell
from commtrace.trace.vocabulary import fact_value, terms

Command = Callable[..., None]
PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
page_option = click.option("-o", "--output", type=PATH, metavar="FILE.html", help="Draw it on one offline page.")
cluster_option = click.option("--cluster", type=PATH, help="Hardware facts from a file, as `calibrate` writes it.")
dask_option = click.option("--dask", metavar="ADDRESS", help="Work on this Dask scheduler, not in local processes.")


def decorated(command: Command, decorators: Iterable[Callable[[Command], Command]]) -> Command:
    return functools.reduce(lambda function, decorate: decorate(function), reversed(list(decorators)), command)


def catalog_options(command: Command) -> Command:
    """Passes `catalog`."""

    @functools.wraps(command)
    def with_catalog(catalog: Path | None, price: tuple[str, ...], **others: Any) -> None:
        command(catalog=api.hardware(catalog, prices=dict(map(_quote, price))), **others)

    catalog_help = "A TOML file of your own GPUs, fabrics and prices."
    options = [
        click.option("--catalog", type=PATH, envvar="COMMTRACE_CATALOG", show_envvar=True, help=catalog_help),
        click.option("--price", multiple=True, metavar="GPU=USD", help="Your own price per GPU hour. Repeatable."),
    ]
    return decorated(with_catalog, options)


def _quote(text: str) -> tuple[str, float]:
    gpu, _, usd = text.partition("=")
    try:
        return gpu, float(usd.removeprefix("$"))
    except ValueError:
        raise UsageError(f"--price {text}: write GPU=USD, as in h100-sxm=2.50") from None


def trace_options(command: Command) -> Command:
    """Reads the INPUT arguments, and passes `trace` and `catalog`."""

    @functools.wraps(command)
    def with_trace(
        inputs: tuple[Path, ...],
        assume: tuple[str, ...],
        run: int | None,
        comm_kernel: tuple[str, ...],
        dask: str | None,
        **others: Any,
    ) -> None:
        trace = api.load(inputs, assume=assume, run=run, comm_kernels=comm_kernel, catalog=others["catalog"], dask=dask)
        command(trace=trace, **others)

    assume_help = "The run as it was recorded: a fact, a run description or a config file. Repeatable."
    kernel_help = "Count GPU kernels with such names as communication. Repeatable."
    options: list[Callable[[Command], Command]] = [
        click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH),
        click.option("--assume", multiple=True, metavar="KEY=VALUE|FILE", help=assume_help),
        click.option("--run", type=click.IntRange(min=1), help="Which of a file's runs to read.  [default: the last]"),
        click.option("--comm-kernel", multiple=True, metavar="REGEX", help=kernel_help),
        dask_option,
        catalog_options,
    ]
    return decorated(with_trace, options)


def fact_options(argument: str, names: Iterable[str]) -> Callable[[Command], Command]:
    """A flag for each named fact. Passes those that were given as the mapping `argument`."""
    chosen = [terms()[name] for name in names]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_facts(**others: Any) -> None:
            texts = {term.name: others.pop(term.name) for term in chosen}
            facts = {name: fact_value(name, text) for name, text in texts.items() if text is not None}
            command(**{argument: facts}, **others)

        options = (
            click.option(flag_of(term.name), metavar="|".join(map(spell, term.choices)) or "X", help=term.description)
            for term in chosen
        )
        return decorated(with_facts, options)

    return decorate


what_if_options = fact_options("what_if", (term.name for term in terms().values() if term.what_if))
