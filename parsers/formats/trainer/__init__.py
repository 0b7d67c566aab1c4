"""The log of Hugging Face's Trainer, and the progress bar that it shares with most hand-written loops."""

import contextlib
import json
from collections.abc import Hashable, Sequence

import polars as pl

from commtrace.parsers.assume.architectures import is_model_config, model_facts
from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.dtypes import precision_of
from commtrace.parsers.formats.trainer.bars import BAR, steps_in, training_bar
from commtrace.parsers.io.shapes import (
    JSON_BODY,
    Shape,
    by_key,
    latest_of,
    markers_of,
    of_kind,
    records_in,
    starts_after,
    values_of,
)
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, fact_claims
from commtrace.parsers.step_marks import steps_table
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from_log

NAME = "Trainer log or progress bar"
_MODEL, _BANNER, _SETTING, _PRECISION = "model", "banner", "setting", "precision"
_METRICS, _RUNTIME, _RESUMED = "metrics", "runtime", "resumed"
_SETTINGS = {
    "Instantaneous batch size per device": "micro_batch",
    "Total train batch size": "global_batch",
    "Gradient Accumulation steps": "accumulation_steps",
    "Total optimization steps": "total",
    "Number of trainable parameters": "trainable",
}
_SHAPES = (
    # Model config LlamaConfig {     and on, as JSON
    Shape(_MODEL, ("Config {",), r"\w+Config \{$", body=JSON_BODY),
    Shape(_BANNER, ("* Running training *",), r"\*\*\* Running training \*\*\*"),
    # [INFO|trainer.py:1203] 2025-01-01 10:00:00,000 >>   Instantaneous batch size per device = 4
    Shape(
        _SETTING,
        tuple(_SETTINGS),
        rf"(?<key>{'|'.join(_SETTINGS)})(?: \([^)]*\))? = (?<value>[0-9][0-9,]{{0,20}})(?:[^0-9,]|$)",
    ),
    Shape(_PRECISION, ("under default dtype",), r"model under default dtype (?<value>torch\.b?float16)"),
    # {'loss': 8.417, 'grad_norm': 1.907, 'learning_rate': 5e-05, 'epoch': 0.01}
    Shape(_METRICS, ("{'loss': ",), r"\{'loss': "),
    # {'train_runtime': 919.097, 'train_samples_per_second': 1.088, ...}. The values are quoted from version 5.
    Shape(
        _RUNTIME, ("{'train_runtime'",), r"\{'train_runtime': '?(?<value>[0-9]{1,9}(?:\.[0-9]+)?(?:e\+?[0-9]{1,2})?)'?,"
    ),
    Shape(_RESUMED, ("from global step",), r"Continuing training from global step (?<value>[0-9]{1,12})$"),
    BAR,
)
_MOST_CONFIGS = 16
_NO_BANNER = "A progress bar gives only the step; with log_level='info' the Trainer also prints its model and batch."
_FROM_RUNTIME = "The step is the run's time over its steps, so it includes the first step and any evaluation."


def _settings(records: pl.DataFrame) -> dict[str, int]:
    """The last, since `auto_find_batch_size` prints them for each try."""
    return {_SETTINGS[name]: int(text.replace(",", "")) for name, text in by_key(records, _SETTING, "last").items()}


def _model(records: pl.DataFrame) -> Facts:
    """The first that is a model's and that no other rank has torn."""
    for text in values_of(records, _MODEL).unique(maintain_order=True).head(_MOST_CONFIGS):
        with contextlib.suppress(ValueError, RecursionError):
            if is_model_config(config := json.loads("{" + text)):
                return Facts().learn(Origin.MEASURED, **model_facts(config).known())
    return Facts()


def _facts(records: pl.DataFrame) -> Facts:
    """The Trainer counts its data-parallel ranks as all there are."""
    if not (settings := _settings(records)):
        return Facts()
    facts, per_rank = _model(records), settings.get("micro_batch", 0) * settings.get("accumulation_steps", 0)
    dp, rest = divmod(settings.get("global_batch", 0), per_rank) if per_rank else (0, 0)
    batches = {name: settings.get(name) for name in ("micro_batch", "global_batch")}
    facts = facts.overlay(facts_from_log(Origin.MEASURED, **batches))
    if dtype := next(iter(values_of(records, _PRECISION)), None):  # Else the weights are fp32, under autocast.
        facts = facts.learn(Origin.DERIVED, precision=precision_of(dtype), fp32_gradients=False)
    facts = facts.overlay(facts_from_log(Origin.DERIVED, framework="transformers", gpus=None if rest else dp))
    # Far fewer than the 12 h^2 of each layer are adapters', or an output layer's.
    is_frozen = settings.get("trainable", 2**62) < (facts.layers or 0) * (facts.hidden or 0) ** 2
    return facts.learn(Origin.MEASURED, unmodelled="frozen weights (give lora_rank)" if is_frozen else None)


def _updates(records: pl.DataFrame) -> pl.DataFrame:
    return training_bar(
        of_kind(records, BAR.kind), _settings(records).get("total"), len(of_kind(records, _METRICS)) > 0
    )


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    facts, updates, total = _facts(records), _updates(records), _settings(records).get("total")
    if not facts.known() and len(updates) < 2:
        return None
    hints = [] if facts.known() or options.stated.framework else [_NO_BANNER]
    steps = steps_table(steps_in(updates), begins=bool(total)) if len(updates) else pl.DataFrame({"duration_ns": []})
    if steps["duration_ns"].count() or not (total and len(runtimes := values_of(records, _RUNTIME))):
        return Trace.of(facts, steps=steps, hints=hints)
    if (taken := total - int(latest_of(records, _RESUMED) or 0)) < 1:
        return Trace.of(facts)
    whole = pl.DataFrame({"step": [total], "steps": [taken], "duration_s": [float(runtimes[0]) / taken]})
    return Trace.of(facts, steps=steps_table(whole, begins=True), warnings=[_FROM_RUNTIME])


def _clues(records: pl.DataFrame) -> Clues | None:
    """Only the first rank draws the bar."""
    facts, has_steps = _facts(records), len(_updates(records)) > 1
    if not (facts.known() or has_steps):
        return None
    seats: dict[Hashable, None] = {NAME: None} if has_steps and facts.known() else {}
    return Clues(fact_claims(facts), seats=seats, begins=bool(seats), has_steps=has_steps)


def _run_starts(records: pl.DataFrame) -> list[int]:
    """A config is printed again whenever a checkpoint is saved, so a run starts with the last before its banner."""
    models, starts = of_kind(records, _MODEL)["line"], []
    for banner in starts_after(records, (_BANNER,), _METRICS):
        ended = of_kind(records, _METRICS).filter(pl.col("line") < banner)["line"][-1]
        starts.append(max(models.filter(models.is_between(ended, banner)), default=banner))
    return starts


FORMAT = LogFormat(
    NAME,
    lambda block: records_in(block, _SHAPES),
    _build,
    _clues,
    _run_starts,
    markers=markers_of(_SHAPES),
    resort=1,
)
