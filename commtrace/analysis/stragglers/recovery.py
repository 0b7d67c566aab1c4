"""What the stragglers cost: the recorded run replayed as it was, and with all ranks alike.

The measure is that of Lin et al., "Understanding Stragglers in Large Model Training Using What-if Analysis"
(arXiv 2505.05713), with two changes for kernel traces. Operations are alike if they share their name and their place
in the step, since one kernel runs at many sizes. And where the host's launches were recorded, its delays count too.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from commtrace.replay.builders.timeline.recording import Recording, recording_of
from commtrace.replay.engine import run
from commtrace.replay.workload import Floats, Indices, Link, Route, Transfers, Workload
from commtrace.trace.model import Trace

_PLACE = ["name", "op", "group_name", "nth"]
_DELAYS = ("delay_s", "host_s")
# A delay this many times the median, and this much more, is a pause and not jitter.
_PAUSE_TIMES, _PAUSE_S = 10, 0.01
_UNSHARED = Route("recorded", Link.NETWORK, (0,), (0,), lane="recorded")


class Recovery:
    def __init__(self, trace: Trace, suspects: Collection[int]) -> None:
        self._recording = recording = recording_of(trace)
        events = recording.events.with_columns(nth=pl.int_range(pl.len()).over("rank", "step", *_PLACE[:-1]))
        self._launched = _launched(recording)
        host_s = np.zeros(events.height)
        host_s[self._launched] = recording.host_s[: len(self._launched)]
        has_host = events["launch_s"].count() > 0
        self._events = events = events.select(
            *_PLACE,
            "rank",
            "transfer",
            "size_bytes",
            duration_s=pl.col("duration_s").fill_null(0),
            delay_s=recording.delay_s * has_host,
            host_s=host_s,
        )
        self._idle_s = recording.host_s[len(self._launched) :] * has_host
        self._ideal = events.select(
            pl.col("duration_s").mean().over(_PLACE), *(_usual_delay(name, suspects) for name in _DELAYS)
        )
        self._time_s = recording.calls["time_s"].fill_null(0).to_numpy()
        places = events.drop_nulls("transfer").unique("transfer", keep="first").sort("transfer")
        typical_s = pl.col("time_s").median().over(*_PLACE, "size_bytes")
        self._ideal_time_s = places.with_columns(time_s=self._time_s).select(typical_s).to_series().to_numpy()
        self._recorded_s = self._makespan_s(self._events, self._time_s)
        self._ideal_s = self._makespan_s(self._ideal, self._ideal_time_s)

    @property
    def slowdown(self) -> float | None:
        return self._over_ideal(self._recorded_s)

    def slowdown_from(self, ranks: Collection[int]) -> float | None:
        """With the recorded times of these ranks put back into the ideal run."""
        kept = self._events["rank"].is_in(list(ranks))
        mixed = pl.DataFrame([self._events[name].zip_with(kept, self._ideal[name]) for name in self._ideal.columns])
        return self._over_ideal(min(self._recorded_s, self._makespan_s(mixed, self._ideal_time_s)))

    @property
    def passing_slowdown(self) -> float:
        """The factor that is due to ranks' differing from one step to the next, and not all along."""
        lasting = self._events.select(pl.col(self._ideal.columns).mean().over("rank", *_PLACE))
        lasting_s = self._makespan_s(lasting, self._ideal_time_s)
        return max(1.0, self._makespan_s(self._events, self._ideal_time_s) / lasting_s) if lasting_s else 1.0

    @property
    def free_speedup(self) -> float | None:
        """Of the recorded run, with instant transfers. None where next to nothing would be left."""
        free_s = self._makespan_s(self._events, np.zeros_like(self._time_s))
        return self._recorded_s / free_s if free_s > 0.02 * self._recorded_s else None

    def _over_ideal(self, makespan_s: float) -> float | None:
        return max(1.0, makespan_s / self._ideal_s) if self._ideal_s else None

    def _makespan_s(self, events: pl.DataFrame, time_s: Floats) -> float:
        host_s = np.concatenate([events["host_s"].to_numpy()[self._launched], self._idle_s])
        count = len(time_s)
        transfers = Transfers(
            time_s.copy(), np.zeros(count), np.zeros(count), np.zeros(count, np.int32), np.zeros(count, np.bool_)
        )
        duration_s = np.concatenate([events["duration_s"].to_numpy(), host_s])
        delay_s = np.concatenate([events["delay_s"].to_numpy(), np.zeros(len(host_s))])
        return run(Workload(self._recording.graph, duration_s, delay_s, transfers, [_UNSHARED])).makespan_s


def _usual_delay(name: str, suspects: Collection[int]) -> pl.Expr:
    """Compute is shared out evenly, but a suspect's delays and sudden pauses are not work that others must take on."""
    delay_s, sound = pl.col(name), ~pl.col("rank").is_in(list(suspects))
    usual = delay_s.filter(sound)
    return usual.filter(usual <= _PAUSE_TIMES * usual.median() + _PAUSE_S).mean().over(_PLACE).fill_null(delay_s)


def _launched(recording: Recording) -> Indices:
    """The event that each of the host's operations launches."""
    graph, events = recording.graph, recording.events.height
    launches = (graph.before >= events) & (graph.after < events)
    return graph.after[launches][np.argsort(graph.before[launches])]
