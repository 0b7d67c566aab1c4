from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from commtrace import api
from commtrace.cli.options import cluster_option, json_option, trace_options, what_if_options
from commtrace.cli.scheduler_options import scheduler_options
from commtrace.cli.terminal import print_json, print_warnings
from commtrace.hardware.catalog import Catalog

if TYPE_CHECKING:
    from commtrace.trace.model import Trace


@click.command()
@trace_options
@cluster_option
@scheduler_options
@json_option
@what_if_options
def replay(
    trace: "Trace",
    what_if: dict[str, object],
    scheduling: dict[str, Any],
    cluster: Path | None,
    catalog: Catalog,
    as_json: bool,
) -> None:
    """Predict the step and its cost on other hardware, another layout or another scheduler.

    --assume describes the run as it was recorded. The flags from --gpu on describe it as it would be.

    Example: commtrace replay run.log --assume gpu=a100 --gpu h100 --gpus 128
    """
    from commtrace.cli.views.replay import show_prediction

    prediction = api.replay(trace, what_if, cluster=cluster, catalog=catalog, **scheduling)
    if as_json:
        print_json(prediction)
    else:
        show_prediction(prediction)
    print_warnings(prediction.warnings)
