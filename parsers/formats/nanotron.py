"""nanotron's log: its config as Python prints it, and a line for each logged step."""

import math
import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from commtrace.parsers.assume.architectures import model_facts
from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.dtypes import precision_of
from commtrace.parsers.io.shapes import (
    Body,
    Shape,
    latest_of,
    markers_of,
    number,
    numbers_of,
    of_kind,
    records_in,
    starts_after,
)
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, marked_job
from commtrace.parsers.step_marks import seconds_of, steps_table
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from_log

_CONFIG, _START, _STEP, _MEMORY = "config", "start", "step", "memory"
_SHAPES = (
    # Config(general=GeneralArgs(project='debug',     and on, one field a line, each perhaps after the logger's prefix
    Shape(
        _CONFIG, ("Config(general=",), r"\bConfig\(general=", body=Body(r"\s\w+=\S", r"Building model|Model Config:")
    ),
    # [Start training] datetime: ... | mbs: 2 | grad_accum: 4 | global_batch_size: 128 | sequence_length: 2048 | ...
    Shape(_START, ("[Start training]",), r"\[Start training\] (?<value>datetime: .*mbs: .*)"),
    # 05/06/2025 18:00:04 [INFO|DP=0|PP=0|TP=0]: iteration: 7 / 90 | ... | elapsed_time_per_iteration_ms: 4.2K | ...
    Shape(
        _STEP,
        ("iteration_ms: ",),
        r"^(?<value>.*iteration: (?<key>[0-9]{1,12}) / [0-9]+ \|.*elapsed_time_per_iteration_ms: .*)",
    ),
    Shape(_MEMORY, ("Peak allocated",), r"Memory usage: [0-9.]+MiB\. Peak allocated:? (?<value>[0-9.]+)MiB"),
)
_SCALES = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9, "T": 1e12}
# Of a ratio of numbers that have three digits each.
_ROUNDING = 0.012
_FIELDS = {
    "dp": "dp",
    "tp": "tp",
    "pp": "pp",
    "cp": "context_parallel_size",
    "ep": "expert_parallel_size",
    "zero": "zero_stage",
    "seq": "sequence_length",
    "micro_batch": "micro_batch_size",
    "fp32_gradients": "accumulate_grad_in_fp32",
}


def _figure(name: str) -> pl.Expr:
    parts = pl.col("value").str.extract_groups(rf"\| {name}: ([0-9.]+)([KMGBT]?) \|").struct
    return number(parts[0]) * parts[1].replace_strict(_SCALES, default=None)


def _steps(records: pl.DataFrame) -> pl.DataFrame:
    """A line gives the time of its own step alone, however many lie between lines."""
    lines = of_kind(records, _STEP).select(
        step=pl.col("key").cast(pl.Int64),
        end_s=seconds_of(pl.col("value").str.extract(r"[0-9/]{10} [0-9:]{8}", 0), "%m/%d/%Y %T"),
        duration_s=_figure("elapsed_time_per_iteration_ms") / 1e3,
        tokens=_figure("tokens_per_sec") * _figure("elapsed_time_per_iteration_ms") / 1e3,
        gpus=_figure("tokens_per_sec") / _figure("tokens_per_sec_per_gpu"),
        batch=_figure("global_batch_size"),
    )
    lines = lines.drop_nulls("duration_s").unique("step", keep="last").sort("step")
    return lines.with_columns(steps=pl.col("step").diff().fill_null(1))


def _round_count(near: float | None) -> int | None:
    """The roundest count that three digits allow, since sizes are mostly products of twos and threes."""
    if not near or not 0.5 < near < 2**24:
        return None
    candidates = (2**power * round(near / 2**power) for power in range(int(math.log2(near)) + 1, -1, -1))
    return next((count for count in candidates if abs(count / near - 1) <= _ROUNDING), None)


def _facts_in_steps(steps: pl.DataFrame) -> Facts:
    """Later versions count the batch in tokens."""
    gpus, tokens, batch = steps.select(pl.col("gpus", "tokens").median(), pl.col("batch").last()).row(0)
    seq = _round_count(tokens / batch) if tokens and batch else None
    sequences = batch if batch and batch < _SCALES["K"] else _round_count(batch)
    work = {} if seq == 1 else {"seq": seq, "global_batch": sequences}
    return facts_from_log(Origin.DERIVED, gpus=_round_count(gpus), **work)


def _stated_facts(records: pl.DataFrame) -> Facts:
    text = latest_of(records, _CONFIG)
    printed = dict(reversed(re.findall(r"(\w+)=<?([\w.]+)(?=[,):])", text)))
    facts = facts_from_log(Origin.MEASURED, **{fact: printed.get(field) for fact, field in _FIELDS.items()})
    if "hidden_size" in printed and re.search(r"(?:Llama|Qwen2)Config\(", text) and "num_experts" not in printed:
        shape = model_facts({name: _typed(value) for name, value in printed.items()} | {"model_type": "llama"})
        facts = facts.learn(Origin.MEASURED, **shape.known())
    started = dict(re.findall(r"(\w+): ([0-9]+) \|", latest_of(records, _START)))
    tp_mode, recomputes = printed.get("tp_mode"), printed.get("recompute_layer")
    return facts.overlay(
        facts_from_log(
            Origin.MEASURED,
            framework="nanotron",
            gpus=facts.dp and facts.dp * (facts.tp or 1) * (facts.pp or 1) * (facts.cp or 1),
            precision=precision_of(printed.get("dtype")),
            sequence_parallel=tp_mode and tp_mode.endswith("REDUCE_SCATTER"),
            recompute=recomputes and ("full" if recomputes == "True" else "none"),
            pipeline_schedule="gpipe" if "AllForwardAllBackward" in text else None,
            micro_batch=started.get("mbs"),
            global_batch=started.get("global_batch_size"),
            seq=started.get("sequence_length"),
            peak_memory_bytes=round(max(numbers_of(records, _MEMORY), default=0) * 2**20),
        )
    )


def _typed(text: str) -> Any:
    return (
        int(text)
        if text.isdecimal() and len(text) < 16
        else {"True": True, "False": False, "None": None}.get(text, text)
    )


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    if of_kind(records, _CONFIG, _START, _STEP).is_empty():
        return None
    steps = _steps(records)
    facts = _facts_in_steps(steps).overlay(_stated_facts(records))
    hints = [] if facts.tp else ["nanotron prints its layout and model as it starts; give the log from its first line."]
    if steps.select((pl.col("batch") / pl.col("tokens") > 1 - 2 * _ROUNDING).any()).item():
        steps = steps.drop("batch")  # It counts tokens, to three digits.
    return Trace.of(facts, steps=steps_table(steps, begins=len(of_kind(records, _START)) > 0), hints=hints)


def _clues(records: pl.DataFrame) -> Clues | None:
    if of_kind(records, _CONFIG, _START, _STEP).is_empty():
        return None
    return marked_job(FORMAT.name, _stated_facts(records), _steps(records), begins=len(of_kind(records, _CONFIG)) > 0)


FORMAT: LogFormat = LogFormat(
    "nanotron log",
    lambda block: records_in(block, _SHAPES),
    _build,
    _clues,
    lambda records: starts_after(records, (_CONFIG, _START), _STEP),
    markers=markers_of(_SHAPES),
    states_layout=True,
)
