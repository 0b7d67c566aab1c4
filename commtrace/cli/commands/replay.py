from typing import Any

import click

from commtrace import api
from commtrace.cli.options import (
    cluster_option,
    json_option,
    print_result,
    trace_options,
    what_if_options,
)
from commtrace.cli.scheduler_options import scheduler_options


@click.command()
@trace_options
@cluster_option
@scheduler_options
@json_option
@what_if_options
def replay(as_json: bool, **options: Any) -> None:
    """Predict the step and its cost on other hardware, another layout or another scheduler.

    --assume describes the run as it was recorded. The flags from --gpu on describe it as it would be.

    Example: commtrace replay run.log --assume gpu=a100 --gpu h100 --gpus 128
    """
    from commtrace.cli.views.replay import show_prediction

    prediction = api.replay(**options)
    print_result(prediction, show_prediction, as_json, prediction.warnings)
