"""The settings of a dump that may change a step and that no fact holds, next year's among them."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from commtrace.parsers.formats.megatron.arguments import Arguments
from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.formats.megatron.settings import optimizer_name, recomputed_modules
from commtrace.parsers.io.shapes import by_key, of_kind
from commtrace.trace.facts import Facts
from commtrace.training.adapters.recompute import MODULES

_OFF = ("None", "False", "0", "0.0", "", "[]", "{}", "()", "none")
# GPT-NeoX ends a line with where its value came from.
_PROVENANCE = re.compile(r"\.*(?:default|updated)$")
# DeepSpeed's report of its operators has the layout of a dump, and may run into one.
_REPORT = re.compile(r"\[(?:OKAY|NO|YES|FAIL)\]|^\.\.")


def unmodelled(records: pl.DataFrame, arguments: Arguments, facts: Facts) -> list[str]:
    return sorted({*_values_without_a_model(arguments, facts), *_unknown_and_on(records)})


def _values_without_a_model(arguments: Arguments, facts: Facts) -> Iterator[str]:
    if optimizer_name(arguments) and not facts.optimizer:
        yield "optimizer"
    if facts.recompute == "selective" and set(recomputed_modules(arguments)) - set(MODULES):
        yield "recompute_modules"
    if (facts.cp or 1) > 1 and arguments.text("cp_comm_type") and not facts.cp_comm:
        yield "cp_comm_type"
    if facts.token_dispatcher == "deepep" and arguments.text("moe_flex_dispatcher_backend") == "ncclep":
        yield "moe_flex_dispatcher_backend"
    if arguments.text("pipeline_model_parallel_layout") and not facts.chunk_layers:
        yield "pipeline_model_parallel_layout"
    if facts.recompute == "full":
        splitting = ("partition_activations", "distribute_saved_activations", "distribute_checkpointed_activations")
        yield from filter(arguments.on, ("checkpoint_in_cpu", *(splitting if (facts.tp or 1) > 1 else ())))


def _unknown_and_on(records: pl.DataFrame) -> Iterator[str]:
    lines = of_kind(records, Record.DUMP, Record.ARGUMENT)["line"]
    if lines.is_empty():
        return
    last = next((end for end in of_kind(records, Record.DUMP_END)["line"] if end > lines[0]), lines[-1])
    known = _known()
    for name, printed in by_key(
        records.filter(pl.col("line").is_between(lines[0], last)), Record.OTHER_ARGUMENT
    ).items():
        value = _PROVENANCE.sub("", printed)
        is_harmless = name in known["harmless"] or any(
            f"_{word}_" in f"_{name.lower()}_" for word in known["harmless_words"]
        )
        if not (is_harmless or value in _OFF or value == known["usual"].get(name) or _REPORT.search(value)):
            yield name


@cache
def _known() -> dict[str, Any]:
    table = tomllib.loads(Path(__file__).with_name("arguments.toml").read_text(encoding="utf-8"))
    return table | {key: frozenset(table[key].split()) for key in ("harmless", "harmless_words")}
