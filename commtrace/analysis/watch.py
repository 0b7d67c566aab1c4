"""A running job, judged step by step. A step's alert never depends on later ones, or on how the log was cut."""

import contextlib
import itertools
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import polars as pl

from commtrace.analysis.diagnose import diagnose
from commtrace.analysis.phases import causes_between
from commtrace.analysis.results import PhaseChange
from commtrace.analysis.run import Run
from commtrace.analysis.wording import change_text
from commtrace.hardware.catalog import Catalog
from commtrace.parsers.combine.complete import complete
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.io.growing_log import KEPT_STEPS, GrowingLog, Progress
from commtrace.runtime.errors import CommtraceError, InputError
from commtrace.runtime.units import format_seconds
from commtrace.trace.model import Trace
from commtrace.trace.phases import LASTING_ROWS, LASTING_STEPS, ROWS_BEFORE, Cause, RunPhase, band_of
from commtrace.trace.schema import Kind, TimerKind, Timing

Alert = Literal["slower", "stall", "silent", "hang"]

# Judgements. A stall takes this many times the usual step. Silence lasts this many lines' time, and so many seconds.
_STALL = 2.0
_SILENT_LINES, _LEAST_SILENCE_S = 5, 3.0
_FEWEST_USUAL = 5
# Of the median of the last steps over its best so far: a slowdown that crept in, or that spares some steps.
_DRIFT = 1.25


class Update(msgspec.Struct, frozen=True, kw_only=True):
    """A step that has ended, or silence or a hang after the step named. None is unknown."""

    step: int | None
    step_s: float | None = None
    comm_share: float | None = None
    alert: Alert | None = None
    message: str | None = None
    failed: bool = False  # Its alert is one of `fail_on`, so it is the last.


class _Row(NamedTuple):
    number: int
    steps: int
    batch: int | None
    duration_s: float


class Watcher:
    def __init__(
        self, name: str, options: ReadOptions, catalog: Catalog, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._name, self._options, self._catalog, self._clock = name, options, catalog, clock
        self._usual: deque[_Row] = deque(maxlen=KEPT_STEPS)
        self._slow: list[_Row] = []  # The last steps, while they are too few to be a change.
        self._recent: deque[_Row] = deque(maxlen=ROWS_BEFORE)  # Slow or not.
        self._quickest: list[_Row] = []  # What `_recent` held when its median was lowest.
        self._last_step: int | None = None
        self._silent_at_s, self._heard_s, self._has_hung = math.inf, 0.0, False

    def updates(self, contents: Iterable[bytes]) -> Iterator[Update]:
        log = GrowingLog(self._name, self._options)
        for content in contents:
            for progress in log.read(content):
                yield from self._steps(progress)
                yield from self._hang(progress.trace)
            if self._clock() > self._silent_at_s:
                self._silent_at_s, quiet = math.inf, format_seconds(self._clock() - self._heard_s)
                yield Update(step=self._last_step, alert="silent", message=f"No step for {quiet}.")
        if self._last_step is None and not self._has_hung:
            raise InputError(f"{self._name}: ended without a step; `commtrace parse` says what it holds")

    def _steps(self, progress: Progress) -> Iterator[Update]:
        if progress.restarted:
            self._slow, self._has_hung = [], False
        comm_s = _comm_s(progress.trace) if len(progress.ended) else {}
        columns = ("step", "warmup", *_Row._fields)
        for step, is_warm_up, *values in progress.ended.select(columns).iter_rows():
            row = _Row(*values)
            share = min(1.0, comm_s[step] / row.duration_s) if row.duration_s and step in comm_s else None
            found = self._judged(row, row.number - step, progress.trace) if row.duration_s and not is_warm_up else None
            alert, message = found or (None, None)
            self._last_step = row.number
            yield Update(step=row.number, step_s=row.duration_s, comm_share=share, alert=alert, message=message)
        if len(progress.ended) and (lines := [*self._usual, *self._slow][-ROWS_BEFORE:]):
            line_s, self._heard_s = statistics.median(row.duration_s * row.steps for row in lines), self._clock()
            self._silent_at_s = self._heard_s + max(_LEAST_SILENCE_S, _SILENT_LINES * line_s)

    def _judged(self, row: _Row, moved_by: int, trace: Trace) -> tuple[Alert, str] | None:
        if self._usual and row.batch not in (None, self._usual[-1].batch):
            self._start_from([])
        self._recent.append(row)
        if len(self._usual) < _FEWEST_USUAL:
            self._usual.append(row)
            return None
        usual = list(self._usual)
        usual_s = _median_s(usual[-ROWS_BEFORE:])
        band = band_of(
            statistics.median(abs(math.log(a.duration_s / b.duration_s)) for a, b in itertools.pairwise(usual))
        )
        if row.duration_s <= band * usual_s:
            self._usual.append(row)
            self._slow = []
            return self._drifted(band, moved_by, trace)
        slow = self._slow = [*self._slow, row]
        if len(slow) >= LASTING_ROWS and sum(each.steps for each in slow) >= LASTING_STEPS:
            return self._slower(usual[-ROWS_BEFORE:], slow, moved_by, trace)
        if [each for each in slow if each.duration_s > max(_STALL, band**2) * usual_s] == [row]:
            return "stall", f"It took {format_seconds(row.duration_s)}, where {format_seconds(usual_s)} is usual."
        return None

    def _drifted(self, band: float, moved_by: int, trace: Trace) -> tuple[Alert, str] | None:
        if len(recent := list(self._recent)) < ROWS_BEFORE:
            return None
        self._quickest = min(self._quickest or recent, recent, key=_median_s)
        if _median_s(recent) > max(_DRIFT, band) * _median_s(self._quickest):
            return self._slower(self._quickest, recent, moved_by, trace)
        return None

    def _slower(self, before: list[_Row], slow: list[_Row], moved_by: int, trace: Trace) -> tuple[Alert, str]:
        causes_s = {}
        with contextlib.suppress(CommtraceError):
            causes_s = causes_between(self._run(trace), _phase(before, moved_by), _phase(slow, moved_by))
        self._start_from(slow)
        text = change_text(PhaseChange(_phase(before), _phase(slow), causes_s))
        return "slower", text if causes_s else f"{text} The log does not show why."

    def _start_from(self, rows: list[_Row]) -> None:
        self._usual, self._recent = deque(rows, maxlen=KEPT_STEPS), deque(rows, maxlen=ROWS_BEFORE)
        self._slow, self._quickest = [], []

    def _hang(self, trace: Trace) -> Iterator[Update]:
        """Only the watchdog's word counts: ranks of a running job are always at different calls."""
        if not self._has_hung and (len(trace.counters) or trace.events["finished"].eq(False).any()):
            self._has_hung, self._silent_at_s, message = True, math.inf, "The NCCL watchdog timed out."
            with contextlib.suppress(CommtraceError):
                message = next(
                    (one.message for one in diagnose(self._run(trace)).findings if one.kind == "hang"), message
                )
            yield Update(step=self._last_step, alert="hang", message=message)

    def _run(self, trace: Trace) -> Run:
        return Run(complete(trace, self._options.assumed, self._catalog), self._catalog)


def _median_s(rows: Sequence[_Row]) -> float:
    return statistics.median(row.duration_s for row in rows)


def _phase(rows: Sequence[_Row], moved_by: int = 0) -> RunPhase:
    return RunPhase(
        cause=Cause.SLOWER,
        first_step=rows[0].number - moved_by,
        last_step=rows[-1].number - moved_by,
        steps=sum(row.steps for row in rows),
        began=None,
        global_batch=rows[0].batch,
        median_s=_median_s(rows),
    )


def _comm_s(trace: Trace) -> dict[int, float]:
    """The mean rank's time in each step's calls, or else in its timers of communication."""
    calls = trace.events.filter(pl.col("kind") == Kind.COMM, pl.col("timing") != Timing.ENQUEUE)
    if len(calls := calls.drop_nulls(["step", "duration_ns"])):
        total_s = (pl.col("duration_ns") * pl.col("calls")).sum() / 1e9 / pl.col("rank").n_unique()
        covered = trace.steps.group_by("step").agg(pl.col("steps").max())
        by_step = calls.group_by("step").agg(total_s=total_s).join(covered, on="step")
        return dict(by_step.select("step", pl.col("total_s") / pl.col("steps")).rows())
    timers = trace.timers.filter(kind=TimerKind.COMM).drop_nulls(["step", "max_s"])
    middle_s = (pl.col("max_s") + pl.col("min_s").fill_null(pl.col("max_s"))) / 2
    return dict(timers.group_by("step").agg(middle_s.sum()).rows())
