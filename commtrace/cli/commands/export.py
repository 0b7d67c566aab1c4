from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from commtrace import api
from commtrace.cli.options import PATH, cluster_option, json_option, trace_options, what_if_options
from commtrace.cli.terminal import print_json, print_text, print_warnings
from commtrace.export import ExportFormat
from commtrace.hardware.catalog import Catalog
from commtrace.runtime.errors import UsageError
from commtrace.runtime.units import format_seconds

if TYPE_CHECKING:
    from commtrace.trace.model import Trace

_STDOUT = Path("/dev/stdout")


@click.command()
@trace_options
@click.option(
    "--to", required=True, type=click.Choice(get_args(ExportFormat), case_sensitive=False), help="The format to write."
)
@click.option("-o", "--output", required=True, type=PATH, help="A file, - for standard output, or for Chakra a folder.")
@click.option("--replayed", is_flag=True, help="Export the replay, not the recording. Any what-if flag implies it.")
@cluster_option
@json_option
@what_if_options
def export(
    trace: "Trace",
    to: ExportFormat,
    output: Path,
    replayed: bool,
    what_if: dict[str, object],
    cluster: Path | None,
    catalog: Catalog,
    as_json: bool,
) -> None:
    """Write the run for Perfetto, ASTRA-sim or a spreadsheet.

    Example: commtrace export run.log --gpus 128 --to perfetto -o step.json
    """
    piped = output in (Path("-"), _STDOUT)
    if piped and (as_json or to == "chakra"):
        raise UsageError(f"{'--json' if as_json else 'a Chakra export'} cannot share standard output; give -o a path")
    output = _STDOUT if piped else output
    done = api.export(trace, what_if, to=to, replayed=replayed, cluster=cluster, catalog=catalog, output=output)
    if as_json:
        print_json(done)
    elif not piped:
        run = "the recorded run" if done.step_s is None else f"a replay of {format_seconds(done.step_s)} a step"
        files = f", in {done.files:,} files" if done.files > 1 else ""
        print_text(f"Wrote {done.path}: {done.events:,} events of {run}{files}.")
    print_warnings(done.warnings)
