from typing import TYPE_CHECKING, Any, get_args

import click

from commtrace import api
from commtrace.cli.options import (
    cluster_option,
    json_option,
    output_options,
    print_result,
    trace_options,
    what_if_options,
)
from commtrace.cli.terminal import print_text
from commtrace.export import ExportFormat
from commtrace.runtime.units import format_seconds

if TYPE_CHECKING:
    from commtrace.api._export import Exported


@click.command()
@trace_options
@click.option(
    "--to", required=True, type=click.Choice(get_args(ExportFormat), case_sensitive=False), help="The format to write."
)
@output_options("A file, - for standard output, or for Chakra a folder.", "PATH", required=True)
@click.option("--replayed", is_flag=True, help="Export the replay, not the recording. Any what-if flag implies it.")
@cluster_option
@json_option
@what_if_options
def export(as_json: bool, **options: Any) -> None:
    """Write the run for Perfetto, ASTRA-sim or a spreadsheet.

    Example: commtrace export run.log --gpus 128 --to perfetto -o step.json
    """
    exported = api.export(**options)
    print_result(exported, _show, as_json, exported.warnings)


def _show(done: "Exported") -> None:
    run = "the recorded run" if done.step_s is None else f"a replay of {format_seconds(done.step_s)} a step"
    files = f", in {done.files:,} files" if done.files > 1 else ""
    print_text(f"Wrote {done.path}: {done.events:,} events of {run}{files}.")
