import json
from pathlib import Path
from typing import Any

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, items_in, load
from commtrace.api._sharing import Sharing
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.parsers.assume.items import deepspeed_config_in
from commtrace.planning.tuning import Tuning, tuning_of
from commtrace.replay.replayer import Replayer
from commtrace.runtime.errors import UsageError
from commtrace.runtime.output import text_kind
from commtrace.training.launch import launcher_of, nested

# JSON has no comments, so odd white space tells this file from a config of the user's own, which is never replaced.
_OPENING, _HEADING = "{\t \t \t \t", "# Tuned by `commtrace tune`"
_CONFIG, _ARGUMENTS = (
    text_kind("a config that `tune` wrote", _OPENING),
    text_kind("arguments that `tune` wrote", _HEADING),
)


def tune(
    inputs: Inputs,
    *,
    numerics: bool = False,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Tuning:
    """The settings that make this job quicker on its own cluster. `numerics` also tries those that change results.

    `output` gets the DeepSpeed config that is among `assume`, with the changes made; or else the arguments to change.
    """
    known, items = hardware(catalog, prices=prices), items_in(assume)
    trace = load(inputs, assume=items or assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    config = deepspeed_config_in(items)
    if output and config is None and launcher_of(trace.facts).config:
        raise UsageError("-o writes your DeepSpeed config back with the changes; give it with --assume ds_config.json")
    sharing = Sharing(anonymize, [trace], [cluster, catalog])
    file = sharing.output(output, _ARGUMENTS if config is None else _CONFIG) if output else None
    replayer = Replayer(
        sharing.trace(trace) if anonymize else trace, known, read_cluster_file(cluster) if cluster else None
    )
    tuning = tuning_of(replayer, numerics)
    if file:
        file.write_text(_arguments_text(tuning) if config is None else _config_text(tuning, config))
    return sharing.result(tuning)


def _config_text(tuning: Tuning, config: dict[str, Any]) -> str:
    return _OPENING + json.dumps(nested(tuning.config, config), indent=2, ensure_ascii=False).removeprefix("{") + "\n"


def _arguments_text(tuning: Tuning) -> str:
    exports = (f"# export {name}={value}" for name, value in tuning.environment.items())
    return "\n".join([_HEADING, *(f"# Remove {text}" for text in tuning.remove), *exports, *tuning.add, ""])
