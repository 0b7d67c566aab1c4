"""The run's facts: those that the log states, and those that its traffic shows."""

import polars as pl

from commtrace.parsers.dtypes import element_bytes
from commtrace.parsers.formats.deepspeed.groups import QUANTISED_CALLS, Inference
from commtrace.parsers.formats.deepspeed.log import Log
from commtrace.parsers.formats.deepspeed.records import Record, is_record
from commtrace.parsers.formats.deepspeed.settings import (
    Settings,
    config_facts,
    count,
    gradient_element_bytes,
)
from commtrace.parsers.formats.deepspeed.sizes import bytes_per_step
from commtrace.parsers.formats.deepspeed.steps import SCALAR_BYTES
from commtrace.parsers.formats.deepspeed.world import layout_facts, world_sizes_from_bandwidths
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Op
from commtrace.trace.schema import Phase
from commtrace.trace.steps import step_stats
from commtrace.trace.vocabulary import facts_from_log


def stated_facts(log: Log, assumed: Facts, of_megatron: Facts) -> Facts:
    """What Megatron, on top of DeepSpeed, may know better is `derived`, so that its word wins."""
    settings = log.settings
    tables = [log.calls, log.summary.rows] if log.summary else [log.calls]
    fitting = min(filter(None, map(world_sizes_from_bandwidths, tables)), key=len, default=range(0))
    sends = any(table["op"].is_in(POINT_TO_POINT).any() for table in tables)
    layout = layout_facts(settings, fitting, of_megatron.overlay(assumed), pipelined=log.is_pipelined or sends)
    facts = config_facts(settings, Origin.MEASURED).overlay(layout)
    measured = facts_from_log(
        Origin.MEASURED,
        backend=settings.get("backend"),
        params=count(settings, "params"),
        peak_memory_bytes=_peak_memory_bytes(log),
        comms_logger=True if log.summary or not log.calls.is_empty() else None,
    )
    derived = facts_from_log(
        Origin.DERIVED,
        framework="deepspeed",
        backend="gloo" if settings.get("accelerator") == "cpu" else None,
        fabric="ethernet" if "sockets" in settings else None,
        startup_s=_startup_s(log),
        params=round(float(settings["billions"]) * 1e9) if "billions" in settings and facts.tp == 1 else None,
        global_batch=facts.global_batch,
        # The pipeline engine reduces only after its last backward pass, whatever `overlap_comm` says.
        overlap_dp=False if log.is_pipelined else None,
        # Autocast, or a framework's own casts, do not show in the config.
        precision=facts.precision if facts.precision == "fp32" else None,
    )
    return facts.overlay(derived).overlay(measured)


def _peak_memory_bytes(log: Log) -> int | None:
    """From `MaxMemAllocated=9.4GB`. The figures of start-up leave the activations out."""
    peak_bytes = log.others.filter(is_record(Record.THROUGHPUT))["printed_bytes"].max()
    return peak_bytes if isinstance(peak_bytes, int) else None


def _startup_s(log: Log) -> float | None:
    launches = log.others.filter(is_record(Record.LAUNCH) | pl.col("text").str.contains("WORLD INFO DICT"))
    opened_ms = launches["stamp_ms"].min()
    return (log.startup.end_ms - opened_ms) / 1000 if log.startup.end_ms and isinstance(opened_ms, int) else None


def with_traffic_facts(facts: Facts, calls: pl.DataFrame) -> Facts:
    """Only ZeRO-3 both gathers and reduce-scatters, unless the layers do so for sequence parallelism."""
    stock = calls.filter(pl.col("phase") == Phase.TRAINING, pl.col("members").is_null())
    sharded = {Op.ALL_GATHER, Op.REDUCE_SCATTER} <= set(stock["op"].unique())
    return facts.fill(Origin.DERIVED, zero=3 if sharded and (facts.tp or 1) == 1 else None)


def params_of(replicas: pl.DataFrame, trace: Trace, inference: Inference, settings: Settings) -> int | None:
    """From the data-parallel events: a step gathers every weight once, or else reduces its gradient."""
    facts, layout, op = inference.facts, inference.layout, pl.col("op")
    # Rank 0 sees one stage and one slice, and the others hold other shares of the embeddings.
    if layout is None or layout.tp * layout.pp > 1:
        return None
    gradient_bytes = gradient_element_bytes(settings, facts.precision)
    if facts.zero == 3:
        moved = op == Op.REDUCE_SCATTER
        bytes_per_param = gradient_bytes and inference.micro_batches and gradient_bytes * inference.micro_batches
    elif facts.zero == 0:
        moved, bytes_per_param = op == Op.ALL_REDUCE, gradient_bytes
    else:
        moved, bytes_per_param = op == Op.ALL_GATHER, element_bytes(facts.precision or "")
    events = replicas.filter(moved, pl.col("size_bytes") > SCALAR_BYTES)
    if facts.quantized_gradients and gradient_bytes:
        if (replicas["calls"] > 1).any():  # A summary does not tell values from scales.
            return None
        events = pl.concat([events, _as_unquantised(replicas, gradient_bytes)])
    if layout.ep > 1:
        of_experts = trace.groups.filter(name="dp", size=layout.expert_dp)["group"]
        if of_experts.is_empty():
            return None
        copies = pl.when(pl.col("group").is_in(of_experts.implode())).then(layout.ep).otherwise(1)
        events = events.with_columns(pl.col("size_bytes") * copies)
    moved_bytes = bytes_per_step(events, trace.steps, facts.steps or step_stats(trace).count)
    return facts_from_log(
        Origin.DERIVED, params=moved_bytes and bytes_per_param and round(moved_bytes / bytes_per_param)
    ).params


def _as_unquantised(replicas: pl.DataFrame, gradient_bytes: int) -> pl.DataFrame:
    """The first of a gradient's all-to-alls holds all its values, two to a byte."""
    values = replicas.filter(pl.col("op") == Op.ALL_TO_ALL).gather_every(QUANTISED_CALLS)
    return values.with_columns(pl.col("size_bytes") * 2 * gradient_bytes)
