"""Reasons to doubt a figure of a DeepSpeed log, and what to turn on to learn more."""

from collections.abc import Iterator

import polars as pl

from commtrace.parsers.formats.deepspeed.events import PRINTED_PER_RANK
from commtrace.parsers.formats.deepspeed.log import Log
from commtrace.parsers.formats.deepspeed.records import Record
from commtrace.parsers.formats.deepspeed.steps import Steps
from commtrace.parsers.formats.deepspeed.summary import Summary
from commtrace.parsers.formats.deepspeed.times import VERSIONS_WITH_TOTALS
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code, Note
from commtrace.trace.operations import Op, Role
from commtrace.trace.schema import Phase

# Ranks never arrive exactly together, so less than this share of waiting is not worth a remark.
_NOTABLE_WAITING = 0.1


def warnings(log: Log, steps: Steps, trace: Trace, known: Facts) -> Iterator[str | Note]:
    yield from _about_times(log)
    if log.summary and not log.summary_holds_totals:
        yield from _about_waiting(log.summary)
    if not trace.events.is_empty():
        yield from _about_groups(trace, known)
    if not (thinned := log.others.filter(pl.col("repeats") > 1)).is_empty():
        yield f"The log has many steps, so from about line {thinned['line'][0]:,} they are averaged in hundreds."
    if (
        steps.marker is None
        and (micro_ms := log.others.filter(record=Record.MICRO_TIMERS)["printed_ms"].drop_nulls()).len()
    ):
        yield (
            f"The timers are of {len(micro_ms):,} micro-batches, which take {format_seconds(sum(micro_ms) / 1e3)}, "
            "with no optimizer step among them, so the step is unknown; give the lines up to one that has `step:`."
        )
    elif steps.marker == Record.CALL:
        yield "The log marks too few steps, so their ends were read from the optimizer's own all-reduces."
    elif steps.marker == Record.STEP_TIMERS and not steps.on_the_clock:
        yield "A step is the sum of the fwd, bwd and step timers here, which leaves out loading the data."


def _about_times(log: Log) -> Iterator[str]:
    if log.running_totals:
        yield (
            f"The times only ever rise, as DeepSpeed {VERSIONS_WITH_TOTALS} print running totals; "
            "each call's own time was taken as the rise since the last of its name."
        )
    elif log.summary_holds_totals:
        yield (
            f"The summary adds up running totals, a fault of DeepSpeed {VERSIONS_WITH_TOTALS}, so its times were "
            'left out. Upgrade, or set "verbose": true, whose lines can be repaired.'
        )
    elif log.summary_holds_totals is None:
        yield (
            f"If this is DeepSpeed {VERSIONS_WITH_TOTALS}, the summary adds up running totals and all its times are "
            "too long; the log does not give its version."
        )
    if negative := log.calls.filter(pl.col("time_ms") < 0).height:
        yield f"The log has negative times ({negative:,} of them), which were left out."
    if log.summary and log.summary.negative_totals:
        yield "The summary has negative totals; for those rows, the count times the printed average was taken."
    if rolled := log.calls.drop_nulls("rolled_ms")["repeats"].sum():
        yield (
            f"The log is long: {log.calls['rolled_ms'].null_count():,} calls from its start, its end and samples "
            f"between are kept one by one. The other {rolled:,} are counted by operation, size and time."
        )


def _about_waiting(summary: Summary) -> Iterator[Note]:
    waiting_ms, transfer_ms = max(0, summary.waiting_ms or 0), summary.transfer_ms or 0
    if transfer_ms > 0 and (share := waiting_ms / (waiting_ms + transfer_ms)) >= _NOTABLE_WAITING:
        yield Note(
            f"By DeepSpeed's straggler table, rank 0 spent {format_percent(share)} of its time in training's calls "
            f"({format_seconds(waiting_ms / 1000)}) waiting for other ranks.",
            code=Code.WAITING,
            share=share,
        )


def _about_groups(trace: Trace, known: Facts) -> Iterator[str]:
    ops = set(trace.events.filter(pl.col("phase") == Phase.TRAINING)["op"].unique())
    if known.gpus is None and known.dp is None:
        lost = "bus bandwidths and the sizes of all-gathers" if ops & set(PRINTED_PER_RANK) else "bus bandwidths"
        yield f"The log does not show how many ranks there were, so {lost} are unknown; add --assume gpus=N."
    elif ops & {Op.SEND, Op.RECV} and (known.pp or 1) == 1:
        yield (
            "The job sends between ranks, but the log does not show its pipeline, so groups and all-gathers read too "
            "large; add --assume pp=N."
        )
    if Op.ALL_TO_ALL in ops and (known.ep or 1) == (known.cp or 1) == 1 and not known.quantized_gradients:
        yield "All-to-alls were taken to span all replicas; if the job has experts, add --assume ep=N."
    if (known.ep or 1) > 1 and trace.groups.filter(name=Role.DP)["size"].n_unique() == 1:
        yield "The experts' gradients and weights could not be told from the others', so their groups read too large."


def hints(log: Log, trace: Trace, known: Facts) -> Iterator[str]:
    if trace.events.is_empty():
        yield (
            'For the time of each collective, add "comms_logger": {"enabled": true, "verbose": true, "debug": true} '
            "to the DeepSpeed config for a short run; it makes every call block."
        )
        return
    if log.calls.is_empty():
        yield 'For each call\'s own time and order, set "verbose": true in comms_logger, and "log_level": "info".'
    if trace.steps.is_empty() and known.step_s is None:
        yield 'For step times, set "wall_clock_breakdown": true in the config, or add --assume step_s=SECONDS.'
    divided = any((size or 1) > 1 for size in (known.tp, known.pp, known.ep, known.cp))
    if divided and trace.events["caller"].count() == 0 and log.calls["members"].count() == 0:
        yield 'To tell the groups apart more surely, set "debug": true in comms_logger, which prints each caller.'
    if known.zero == 3 and not (known.backend or known.gpu) and known.precision in (None, "fp32"):
        yield "If this ran on CPUs, add --assume backend=gloo: ZeRO-3's all-gathers then log only the time to start."
    yield "The logger makes each call block and sees only rank 0; overlap and stragglers need a PyTorch profiler trace."
