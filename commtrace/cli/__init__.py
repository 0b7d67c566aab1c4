"""The `commtrace` command. Each module of `commands` reads its options, calls `commtrace.api` and prints its result."""

import atexit
import gc
import importlib
import os
import pkgutil
import signal
import sys
from typing import Any, NoReturn

import click

from commtrace import __version__
from commtrace.cli import commands
from commtrace.runtime.errors import CommtraceError
from commtrace.runtime.garbage import rare_collections
from commtrace.runtime.threads import limit_threads
from commtrace.runtime.words import printable

QUESTIONS = {
    "What happened, and what is wrong": ("parse", "analyze", "compare", "report", "fleet", "watch"),
    "What would be quicker, and what to rent or buy": ("tune", "replay", "plan", "network", "contend"),
    "What the hardware delivers": ("hardware", "collective", "calibrate"),
    "For other tools and studies": ("export", "search"),
}
_SIGPIPE = 13  # Windows has no name for it.


class _Commands(click.Group):
    """Imports only the command that runs, and turns the user's errors into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for question, names in QUESTIONS.items():
            found = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(question):
                formatter.write_dl(
                    [(f"{name:10}", command.get_short_help_str(120)) for name, command in found if command]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except CommtraceError as error:
            _fail(str(error), error.exit_status)
        except BrokenPipeError:  # The reader has all that it wants, as `head` does.
            _fail(None, 128 + _SIGPIPE)
        except OSError as error:
            # Every file is opened with its name at hand, so a failure without one is most likely of standard output.
            _fail(f"{error.filename or 'standard output'}: {error.strerror or error}", 1)


def _fail(message: str | None, status: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and report that too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if message:
        click.echo(f"Error: {printable(message)}", err=True)
    raise click.exceptions.Exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="commtrace")
def main() -> None:
    """Read the logs of a distributed training run, and replay it on other hardware, layouts and schedulers."""


def run() -> None:
    """The program. It sets what holds for a whole process, which `main` leaves alone."""
    limit_threads(sys.argv[1:])
    # As an exception, a scheduler's signal stops the workers and removes what is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    atexit.register(gc.freeze)  # Python would walk every object once more as it exits.
    try:
        with rare_collections():
            main(prog_name="commtrace")
    except OSError as error:  # Of --help and --version, which are printed before any command is invoked.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"Error: standard output: {error.strerror}")
