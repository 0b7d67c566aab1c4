"""Options that several commands share. Each is named as the library's argument that it becomes."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from commtrace.report.pages import document_of
from commtrace.report.terminal import print_document, print_warnings
from commtrace.runtime.errors import UsageError
from commtrace.runtime.output import is_standard_output
from commtrace.runtime.redaction import with_texts
from commtrace.runtime.result import Result
from commtrace.runtime.words import printable
from commtrace.trace.facts import flag_of, spell
from commtrace.trace.vocabulary import fact_value, terms

Command = Callable[..., None]
PATH = click.Path(path_type=Path, readable=False)
RUN = click.IntRange(min=1)
ASSUMED = "KEY=VALUE|FILE"

cluster_option = click.option("--cluster", type=PATH, help="Hardware facts from a file, as `calibrate` writes it.")
dask_option = click.option("--dask", metavar="ADDRESS", help="Work on this Dask scheduler, not in local processes.")


def decorated(command: Command, decorators: Iterable[Callable[[Command], Command]]) -> Command:
    return functools.reduce(lambda function, decorate: decorate(function), reversed(list(decorators)), command)


def prints_result(command: Callable[..., Result]) -> Command:
    """Adds --all and --json. Where a written file goes to standard output, nothing else does."""

    @functools.wraps(command)
    def printing(as_json: bool, everything: bool, **others: Any) -> None:
        if as_json and _writes_to_standard_output():
            raise UsageError("--json cannot share standard output; give -o a path")
        result = command(**others)
        if as_json:
            print_json(result.to_json())
        elif not _writes_to_standard_output():
            print_document(document_of(result), everything)
            if (output := others.get("output")) and result.command != "export":
                click.echo(f"\nWrote {printable(str(output))}.")
        print_warnings(getattr(result, "warnings", ()))
        if status := result.exit_status:
            raise click.exceptions.Exit(status)

    options = [
        click.option("--all", "everything", is_flag=True, help="Print every row and table, not only the main ones."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    ]
    return decorated(printing, options)


def print_json(record: object) -> None:
    """NaN and infinity become null."""
    try:
        encoded = msgspec.json.encode(record)
    except UnicodeEncodeError:  # A file's name that is not UTF-8.
        encoded = msgspec.json.encode(with_texts(record, printable))
    click.echo(msgspec.json.format(encoded))


def _writes_to_standard_output() -> bool:
    given = click.get_current_context().params
    return any(is_standard_output(given.get(name)) for name in ("output", "save_space"))


catalog_option = click.option(
    "--catalog",
    type=PATH,
    envvar="COMMTRACE_CATALOG",
    show_envvar=True,
    help="A TOML file of your own GPUs, fabrics and prices.",
)


def catalog_options(command: Command) -> Command:
    """Passes `catalog` and `prices`."""
    price_help = "Your own price per GPU hour. Repeatable."
    price_option = click.option(
        "--price", "prices", multiple=True, metavar="GPU=USD", callback=_quotes, help=price_help
    )
    return decorated(command, [catalog_option, price_option])


def _quotes(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise UsageError(f"--price {wrong[0]}: write GPU=USD, as in h100-sxm=2.50")
    return dict(text.partition("=")[::2] for text in texts)


assume_option = click.option(
    "--assume",
    multiple=True,
    metavar=ASSUMED,
    help="The run as it was recorded: a fact, a run description or a config file. Repeatable.",
)
kernel_option = click.option(
    "--comm-kernel",
    "comm_kernels",
    multiple=True,
    metavar="REGEX",
    help="Count GPU kernels with such names as communication. Repeatable.",
)


def reading_options(command: Command) -> Command:
    """Passes what `api.load` takes beside the inputs, and `prices`."""
    run_help = "Which of several runs to read, from the oldest.  [default: the latest attempt that has steps]"
    run_option = click.option("--run", type=RUN, help=run_help)
    return decorated(command, [assume_option, run_option, kernel_option, dask_option, catalog_options])


def trace_options(command: Command) -> Command:
    """Passes `inputs` too."""
    inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
    return decorated(command, [inputs, reading_options])


def job_options(command: Command) -> Command:
    """As `trace_options`, for a command that a model's name will do for."""
    return decorated(command, [click.argument("inputs", metavar="[INPUT...]", nargs=-1, type=PATH), reading_options])


def output_options(help: str, metavar: str, required: bool = False) -> Callable[[Command], Command]:
    """Passes `output` and `anonymize`."""
    options = [
        click.option("-o", "--output", type=PATH, metavar=metavar, required=required, help=help),
        click.option("--anonymize", is_flag=True, help="Replace the names of hosts and files."),
    ]
    return lambda command: decorated(command, options)


page_options = output_options("Draw it on one offline page.", "FILE.html")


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
