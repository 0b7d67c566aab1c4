"""One run's records, sorted into what they say."""

import dataclasses
import functools

import polars as pl

from commtrace.parsers.formats.deepspeed.events import with_names
from commtrace.parsers.formats.deepspeed.records import DECIMAL, Record, is_record
from commtrace.parsers.formats.deepspeed.runs import Startup, startup_of
from commtrace.parsers.formats.deepspeed.settings import Settings, count, settings_in, version_of
from commtrace.parsers.formats.deepspeed.steps import with_step_stamps
from commtrace.parsers.formats.deepspeed.summary import Summary, calls_only_in, steps_counted, summary_of
from commtrace.parsers.formats.deepspeed.times import are_running_totals, own_ms, prints_totals, without_unknown_firsts
from commtrace.trace.operations import Op

# Calls outside the timed phases, such as those of evaluation, can add this much to a summary's time.
_UNTIMED_FACTOR = 1.5
# As many parameter groups, or buckets, of one size as a job may have without any other reduction.
_MOST_PER_MICRO_BATCH = 16
_MOST_SETTING_LINES = 20_000
# Other programs print lines like these too.
_AMBIGUOUS = (Record.EPOCH, Record.MICRO_STEP, Record.TABLE_LABEL, Record.TABLE_ROW, Record.SETTING, Record.OVERFLOW)


@dataclasses.dataclass(frozen=True)
class Log:
    calls: pl.DataFrame  # With `name`, `caller`, `op` and each one's own `time_ms`.
    others: pl.DataFrame
    settings: Settings
    startup: Startup
    summary: Summary | None  # Its rows have names too.
    running_totals: bool

    @property
    def is_deepspeed(self) -> bool:
        """Importing DeepSpeed prints its accelerator, also in a job that never uses it."""
        telling = not self.others.filter(~is_record(*_AMBIGUOUS)).is_empty()
        return telling or not self.calls.is_empty() or bool(self.summary or self.settings.keys() - {"accelerator"})

    @property
    def is_pipelined(self) -> bool:
        return "last_rank" in self.settings or (self.others["record"] == Record.PIPELINE_STEP).any()

    @property
    def micro_batches(self) -> int | None:
        """From the config dump, or else from the timers, which print once for each and once for the step."""
        micro, whole = (
            self.others.filter(is_record(kind))["repeats"].sum() for kind in (Record.MICRO_TIMERS, Record.STEP_TIMERS)
        )
        counted = int(micro) // int(whole) if whole and not self.is_pipelined else None
        return count(self.settings, "gradient_accumulation_steps") or counted or None

    @functools.cached_property
    def summary_holds_totals(self) -> bool | None:
        """Whether the summary's times are sums of running totals. None where the log cannot tell."""
        if self.summary is None or self.calls.height > 2:
            return self.running_totals
        if (by_version := prints_totals(version_of(self.settings))) is not None:
            return by_version
        timers = self.others.filter(is_record(Record.STEP_TIMERS))
        if timers["text"].str.contains("log_dist]", literal=True).any():  # Timer lines lost their prefix in 0.18.0.
            return False
        timed = int(timers["repeats"].sum())
        share = timed / (self.steps_beyond_excerpt(timed) or timed or 1)
        rows = self.summary.rows.with_columns(pl.col("total_ms") * share)
        return None if self.is_pipelined else _exceeds_timers(rows, self.others)

    def steps_beyond_excerpt(self, shown: int) -> int | None:
        """The steps that the summary covers, where lines are missing and they are more than those `shown`."""
        if self.summary is None:
            return None
        has_start = self.startup.seen or not self.others.filter(is_record(Record.LAUNCH, Record.OPENING)).is_empty()
        least = self._least_steps(self.summary)
        if (has_start and least <= shown) or not (counted := steps_counted(self.summary, shown, least)):
            return None
        if not self.calls.is_empty():
            return None if calls_only_in(self.summary, self.calls).is_empty() else counted
        # Even the rarest call may come several times a step, but then a whole number of times.
        most_per_step = _MOST_PER_MICRO_BATCH * (self.micro_batches or 1) if counted % shown == 0 else 2
        return counted if counted > most_per_step * shown else None

    def _least_steps(self, summary: Summary) -> float:
        """Those that the summary's calls need for their time, as no step holds much more than its own."""
        step_ms = self.others.filter(is_record(Record.STEP_TIMERS))["printed_ms"].median()
        if (
            not isinstance(step_ms, float)
            or step_ms <= 0
            or self.running_totals
            or prints_totals(version_of(self.settings))
        ):
            return 0.0
        training = summary.rows.filter(~pl.col("op").is_in([Op.BROADCAST, Op.BARRIER]))
        return float(training["total_ms"].sum()) / (_UNTIMED_FACTOR * step_ms)


def _exceeds_timers(rows: pl.DataFrame, others: pl.DataFrame) -> bool | None:
    """Calls cannot take longer than the phases that they are made in. The sum of n totals is n/2 times too long."""

    def total_ms(*ops: Op) -> float:
        return float(rows.filter(pl.col("op").is_in(ops))["total_ms"].sum())

    timers = others.filter(is_record(Record.STEP_TIMERS))
    steps_ms = (timers["printed_ms"] * timers["repeats"]).drop_nulls()
    gathers_ms = others["text"].str.extract(rf"optimizer_allgather: ({DECIMAL})").drop_nulls().cast(pl.Float64)
    calls_ms = total_ms(Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER, Op.ALL_GATHER)
    if 0 < _UNTIMED_FACTOR * float(steps_ms.sum()) < calls_ms:
        return True
    fits_gathers = gathers_ms.len() >= 4 and 0 < total_ms(Op.ALL_GATHER) <= gathers_ms.sum()
    return False if fits_gathers or (steps_ms.len() >= 100 and calls_ms < steps_ms.sum()) else None


def log_of(records: pl.DataFrame) -> Log:
    calls, others = records.filter(is_record(Record.CALL)), records.filter(~is_record(Record.CALL))
    stating = others.filter(is_record(Record.OPENING, Record.READY, Record.SETTING))["text"]
    settings = settings_in(stating.unique(maintain_order=True).head(_MOST_SETTING_LINES))
    startup = startup_of(records)
    running_totals = calls.height > 1 and are_running_totals(calls, version_of(settings))
    others = with_step_stamps(others, calls, "at")
    calls = with_names(calls.drop("text", "step").with_columns(time_ms=own_ms(running_totals)))
    if running_totals and not startup.seen:
        calls = without_unknown_firsts(calls)
    if summary := summary_of(others):
        summary = dataclasses.replace(summary, rows=with_names(summary.rows))
    return Log(calls, others, settings, startup, summary, running_totals)
