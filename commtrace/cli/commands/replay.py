from typing import Any

import click

from commtrace import api
from commtrace.cli.options import cluster_option, job_options, prints_result, what_if_options
from commtrace.cli.scheduler_options import scheduler_options
from commtrace.runtime.result import Result


@click.command()
@job_options
@cluster_option
@scheduler_options
@what_if_options
@prints_result
def replay(**options: Any) -> Result:
    """Predict the step and its cost on other hardware, another layout or another scheduler.

    --assume describes the run as it was recorded. The flags from --gpu on describe it as it would be. With no log,
    --model or a Hugging Face config.json will do.

    Example: commtrace replay run.log --assume gpu=a100 --gpu h100 --gpus 128
    """
    return api.replay(**options)
