"""The `commtrace` command. Each module of `commands` reads its options, calls `commtrace.api` and prints a view."""

import importlib
import pkgutil
from typing import Any

import click

from commtrace import __version__
from commtrace.cli import commands
from commtrace.cli.terminal import printable
from commtrace.runtime.errors import CommtraceError


class _Commands(click.Group):
    """Imports only the command that runs, and turns the user's errors into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CommtraceError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="commtrace")
def main() -> None:
    """Read the logs of a distributed training run, and replay it on other hardware, layouts and schedulers."""
