"""From one run's records to its Trace."""

import re
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.megatron.arguments import Arguments
from commtrace.parsers.formats.megatron.configs import configured_arguments, nemo_config
from commtrace.parsers.formats.megatron.nemo_steps import nemo_lines, nemo_steps
from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.formats.megatron.settings import gradient_bytes, implied_facts, padded_vocab, stated_facts
from commtrace.parsers.formats.megatron.startup import announced_layout, gloo_ranks, machine, measurements
from commtrace.parsers.formats.megatron.steps import iterations, steps_of
from commtrace.parsers.formats.megatron.timers import timers_of
from commtrace.parsers.formats.megatron.unmodelled import unmodelled
from commtrace.parsers.io.shapes import by_key, number, numbers_of, of_kind
from commtrace.parsers.io.sources import Source
from commtrace.parsers.step_marks import steps_table
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Role
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.mesh import mesh_of

_NO_STEPS = "No iteration lines: the last rank prints them, so add the last node's log, or lower --log-interval."
_NO_TIMERS = "Megatron's --timing-log-level 1 times the gradient reduction, and level 2 the pipeline as well."
_DEEPSPEED = (
    "DeepSpeed carries out its data-parallel traffic in buckets, and ZeRO-1 and 2 reduce by all_reduce or reduce; "
    "its comms_logger shows those calls and their times."
)
_NO_TP_TIMER = "Tensor-parallel traffic has no timer; a PyTorch profiler trace measures it, and the overlap."


def build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    lines = iterations(records)
    arguments = arguments_of(records, lines)
    facts = _facts(records, arguments)
    steps = _steps(records, lines, arguments)
    timers = timers_of(records, facts.pp, barriers=arguments.text("barrier_with_L1_time") != "False")
    if steps.is_empty() and timers.is_empty() and not (facts.tp or (facts.layers and facts.hidden)):
        return None
    batches = steps["batch"].drop_nulls()
    facts = facts.overlay(
        facts_from_log(Origin.MEASURED, framework=_framework(records, arguments, lines), global_batch=batches.last())
    )
    return Trace.of(
        facts,
        steps=steps,
        ranks=_ranks(records, facts),
        timers=_after_warm_up(timers, steps),
        warnings=_warnings(batches),
        hints=_hints(arguments, facts, steps, timers),
    )


def arguments_of(records: pl.DataFrame, lines: pl.DataFrame) -> Arguments:
    if printed := by_key(records, Record.ARGUMENT):
        return Arguments(printed)
    return Arguments(configured_arguments(records, next(iter(lines["batch"].tail(1)), None)), is_config=True)


def _steps(records: pl.DataFrame, lines: pl.DataFrame, arguments: Arguments) -> pl.DataFrame:
    begins = bool(arguments) or len(of_kind(records, Record.GROUP, Record.MILESTONE, Record.MEMORY)) > 0
    if len(lines) or (of_nemo := nemo_lines(records)).is_empty():
        return steps_of(lines, arguments.count("log_interval"), begins)
    window = nemo_config(records).get("exp_manager.step_timing_kwargs.buffer_size", "")
    steps = nemo_steps(of_nemo, int(window) if re.fullmatch("[1-9][0-9]{0,3}", window) else None)
    return steps_table(steps, begins)


def _facts(records: pl.DataFrame, arguments: Arguments) -> Facts:
    facts = announced_layout(records).overlay(stated_facts(arguments)).overlay(measurements(records))
    if arguments.is_config and arguments.count("vocab_size"):  # It overrides the tokenizer's, which NeMo prints too.
        facts = facts.learn(Origin.MEASURED, vocab=padded_vocab(arguments, facts))
    # A dump is sorted by name, so one that has these was cut at neither end.
    if facts.hidden and (arguments.is_config or arguments.has("world_size") or arguments.has("zero_stage")):
        facts = implied_facts(arguments, facts).overlay(facts)
    if facts.tp == facts.pp == 1:
        facts = facts.fill(Origin.DERIVED, gpus=gloo_ranks(records))
    if not (facts.global_batch or arguments.has("micro_batch_size")) and facts.gpus and facts.tp and facts.micro_batch:
        # Version 1 does not accumulate gradients.
        facts = facts.overlay(facts_from_log(Origin.DERIVED, global_batch=facts.micro_batch * facts.gpus // facts.tp))
    facts = facts.learn(Origin.MEASURED, unmodelled=", ".join(unmodelled(records, arguments, facts)) or None)
    return facts.overlay(machine(records, facts.gpus)).overlay(_logged_buckets(records, facts))


def _stage_params(records: pl.DataFrame, pp: int) -> pl.DataFrame:
    """The count that most ranks of each `stage` print. A line that was cut short has a smaller one."""
    stage = number(pl.col("key"))
    return (
        of_kind(records, Record.PARAMS)
        .select(stage=stage.fill_null(0) if pp == 1 else stage, params=number(pl.col("value")))
        .filter(pl.col("stage") < pp, pl.col("params") > 0)
        .group_by("stage")
        .agg(pl.col("params").mode().max())
        .sort("stage")
        .cast(pl.Int64)
    )


def _ranks(records: pl.DataFrame, facts: Facts) -> pl.DataFrame | None:
    """The first rank of each stage that printed its parameter count."""
    try:
        stride = mesh_of(facts).axis(Role.PP).stride
    except InputError:
        return None
    return _stage_params(records, facts.pp).with_columns(rank=pl.col("stage") * stride) if facts.pp else None


def _logged_buckets(records: pl.DataFrame, facts: Facts) -> Facts:
    """Buckets hold whole parameters, so their real mean size is above the setting."""
    counts, params = set(numbers_of(records, Record.BUCKETS)) - {0}, _stage_params(records, 1)["params"]
    if not (facts.overlap_dp and facts.pp == 1 and not facts.experts and len(counts) == 1 and len(params)):
        return Facts()
    total_bytes = params[0] * gradient_bytes(facts)
    return facts_from_log(Origin.DERIVED, bucket_bytes=-(-total_bytes // counts.pop()))


def _framework(records: pl.DataFrame, arguments: Arguments, lines: pl.DataFrame) -> str | None:
    line = lines["value"][0] if len(lines) else ""
    if arguments.is_neox or line.startswith("samples/sec"):
        return "gpt-neox"
    if len(of_kind(records, Record.BRIDGE, Record.BRIDGE_CONFIG)) or (
        arguments and len(of_kind(records, Record.BRIDGE_BLOCK))
    ):
        return "megatron-bridge"
    if len(of_kind(records, Record.NEMO_STEP, Record.NEMO_RECORD, Record.NEMO_CONFIG, Record.GROUP)):
        return "nemo"
    if arguments.uses_deepspeed or (not arguments and ("consumed tokens" in line or "consumed_tokens" in line)):
        return "megatron-deepspeed"
    if not (arguments or line):
        return None
    # The line's timestamp came with core 0.6, and Transformer Engine has been the default since.
    core = arguments.text("transformer_impl") == "transformer_engine" if arguments else line.startswith("[")
    return "megatron-core" if core else "megatron-lm"


def _after_warm_up(timers: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Early timers hold the start-up, and core 0.16's second block adds the first iteration again."""
    early = pl.col("step").cast(pl.Int64).is_in(steps.filter("warmup")["step"].implode()).fill_null(False)
    steady = timers.filter(~early)
    return timers if steady.is_empty() else steady


def _warnings(batches: pl.Series) -> list[str]:
    if batches.n_unique() <= 1:
        return []
    return [
        f"The global batch changes from {batches[0]} to {batches[-1]} in this log; the step time and derived "
        f"collectives are those of a batch of {batches[-1]}."
    ]


def _hints(arguments: Arguments, facts: Facts, steps: pl.DataFrame, timers: pl.DataFrame) -> list[str]:
    hints = {
        _NO_STEPS: steps.is_empty(),
        _NO_TIMERS: timers.is_empty()
        and not arguments.uses_deepspeed
        and facts.framework not in ("nemo", "megatron-bridge"),
        _DEEPSPEED: arguments.uses_deepspeed and (facts.gpus or 1) > (facts.tp or 1) * (facts.pp or 1),
        _NO_TP_TIMER: (facts.tp or 1) > 1,
    }
    return [hint for hint, applies in hints.items() if applies]
