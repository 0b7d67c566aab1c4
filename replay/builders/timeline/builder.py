"""The builder for inputs that recorded compute as well as communication, such as profiler traces."""

import dataclasses
from functools import cached_property

import numpy as np
import polars as pl

from commtrace.replay.breakdown import Breakdown, as_measured
from commtrace.replay.builders.contract import Forecast, Setup
from commtrace.replay.builders.timeline.recording import recording_of
from commtrace.replay.builders.transfers import RecordedTransfers, Repriced
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.recorded_kernels import Profile, classes_of, rescaled_s, time_ratios
from commtrace.replay.engine import run
from commtrace.replay.workload import Flags, Floats, Indices, Link, Route, Timeline, Transfers, Workload
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_percent
from commtrace.trace.calls import transfers
from commtrace.trace.exposure import recorded_exposure
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op

# NCCL's kernels spin while they wait, so times that overlap in a trace say little about who had the link.
_NO_SHARING = "as recorded"
# The share of a recording in which the host was busy, above which the GPUs mostly wait for it.
_HOST_BOUND = 0.85


class TimelineBuilder:
    name = "events"

    def __init__(self, trace: Trace, recorded: Setup, constants: Constants) -> None:
        self.recorded, self._constants, self._trace = recorded, constants, trace
        self.recording = recording = recording_of(trace)
        if recording.events.is_empty():
            raise InputError("the input has no timed events after start-up; record some training steps")
        self._transfers = RecordedTransfers(recording.calls, trace, recorded)
        self._shares_links = recorded.cluster.backend == "gloo" and recording.span_s is not None
        # Where a send is buffered, its receive has only to wait for it.
        modelled_s = pl.when(pl.col("op") == Op.RECV).then(0.0).otherwise(pl.Series(self._transfers.modelled.time_s))
        calls = recording.calls.with_columns(pl.col("time_s").fill_null(modelled_s))
        self._alone_s = _alone_s(calls) if self._shares_links else calls["time_s"].to_numpy()
        names = [activity.name for activity in recording.graph.activities]
        self._classes = classes_of(names)[recording.graph.activity[: recording.events.height]]
        self._profile = Profile.of(trace)
        self._route_keys, self._route = _route_keys(recording.calls, self._transfers.kind)
        # Ranks begin at different times and the GPU lags the host, so the events span a fraction more than their steps.
        step_s, self._counted_steps = recorded.facts.step_s, recorded.facts.steps or recording.events["step"].n_unique()
        self._steps = recording.span_s / step_s if step_s and recording.span_s else self._counted_steps
        self.unfitted_step_s = run(self.forecast(recorded).workload).step_s

    def forecast(self, target: Setup) -> Forecast:
        recording, prices = self.recording, self._transfers.on(target, self._alone_s)
        if self._shares_links:  # `_alone_s` took all of a transfer's time to be shared, so the replay must too.
            prices = prices._replace(latency_s=np.zeros_like(prices.wire_s), wire_s=prices.latency_s + prices.wire_s)
        ratio = time_ratios(self.recorded, target, self._constants, self._profile)[self._classes]
        kernels_s = rescaled_s(recording.events["duration_s"].fill_null(0).to_numpy(), ratio)
        sizes = recording.calls["size_bytes"].fill_null(0).to_numpy().astype(np.float64)
        movable: Flags = recording.calls["asynchronous"].to_numpy(writable=True)
        workload = Workload(
            recording.graph,
            np.concatenate([kernels_s, recording.host_s]),
            np.concatenate([recording.delay_s, np.zeros(len(recording.host_s))]),
            Transfers(prices.latency_s, prices.wire_s, sizes, self._route, movable, site_bytes=prices.site_bytes),
            self._routes(prices),
            steps=self._steps,
        )
        shorter_s, longer_s = self._other_readings(
            workload, prices, changes=bool((ratio != 1).any() or target.cluster != self.recorded.cluster)
        )
        warnings = tuple(self._transfers.warnings(np.where(self._alone_s > 0, self._alone_s, np.inf)))
        return Forecast(
            workload,
            shorter_s,
            longer_s,
            assumptions=self._assumptions(target, prices),
            warnings=warnings,
        )

    def breakdown_of(self, timeline: Timeline) -> Breakdown:
        split = as_measured(timeline, self._counted_steps)
        moved_s = min(max(self._lingering_s, -split.bubble_s), split.unexplained_s)
        return split._replace(bubble_s=split.bubble_s + moved_s, unexplained_s=split.unexplained_s - moved_s)

    @cached_property
    def _lingering_s(self) -> float:
        """Members of a call may leave it at different times. A replay has that as a gap, and a recording as waiting."""
        events, comm = self.recording.events, recorded_exposure(self._trace, transfers(self._trace).collect()).comm
        if comm["wait_ns"].count() == 0:
            return 0.0
        waits_ns = comm.join(events.select("step").unique(), on="step", nulls_equal=True)["exposed_wait_ns"]
        replayed = as_measured(run(self.forecast(self.recorded).workload), self._counted_steps)
        return float(waits_ns.sum()) / 1e9 / events["rank"].n_unique() / self._counted_steps - replayed.bubble_s

    def _routes(self, prices: Repriced) -> list[Route]:
        lane = None if self._shares_links else _NO_SHARING
        return [
            Route(
                prices.groups[kind].name,
                Link.NETWORK if self._shares_links else prices.links[kind],
                senders,
                prices.groups[kind].members,
                lane=lane,
            )
            for kind, senders in self._route_keys
        ]

    def _other_readings(self, workload: Workload, prices: Repriced, changes: bool) -> tuple[float, float]:
        """Unexplained time in transfers may be the network's, or waiting that goes as the other ranks' kernels do.

        The host, too, may have been waiting on the GPU where the trace does not show it.
        """
        if not changes:
            return 0.0, 0.0
        step_s, count = run(workload).step_s, self.recording.events.height
        if_network_s = run(_with_wire(workload, prices.wire_s + prices.if_network_s)).step_s
        pace = workload.duration_s[:count].sum() / max(self.recording.events["duration_s"].sum(), 1e-30)
        if_waiting = self._without_host(_with_wire(workload, prices.wire_s + prices.unexplained_s * (pace - 1)))
        steps_s = (step_s, if_network_s, run(if_waiting).step_s * self._host_correction)
        return step_s - min(steps_s), max(steps_s) - step_s

    def _without_host(self, workload: Workload) -> Workload:
        """Every gap stays as long as it was, however soon the work before it ends."""
        no_delay_s, host_s = np.zeros((2, len(self.recording.host_s)))
        host_s[-1:] = self.recording.idle_s
        duration_s = np.concatenate([workload.duration_s[: self.recording.events.height], host_s])
        return dataclasses.replace(
            workload, duration_s=duration_s, delay_s=np.concatenate([self.recording.gap_s, no_delay_s])
        )

    @cached_property
    def _host_correction(self) -> float:
        """Makes the reading without a host agree with the other on the unchanged run."""
        without_s = run(self._without_host(self.forecast(self.recorded).workload)).step_s
        return self.unfitted_step_s / without_s if without_s else 1.0

    def _assumptions(self, target: Setup, prices: Repriced) -> tuple[str, ...]:
        lines, seen, gpus = [], self.recording.events["rank"].n_unique(), self.recorded.facts.gpus
        if gpus and seen < gpus:
            lines.append(f"{seen} of {gpus} ranks were recorded; the others are modelled on them.")
        if self.recording.calls["time_s"].has_nulls():
            lines.append("The input does not time its collectives; they are priced from their sizes.")
        if self.recorded.facts.step_s is None and self._steps == 1:
            lines.append("The input marks no steps, so the whole recording counts as one.")
        if self.recording.host_s.sum() > _HOST_BOUND * seen * (self.recording.span_s or 0):
            lines.append(
                "The host sets this run's pace, so hardware gains it little. The profiler slows the host, too."
            )
        if not target.same_gpu(self.recorded):
            lines.append("Kernels scale by class (matmul, attention, memory); the host keeps its recorded pace.")
        if target.facts.precision != self.recorded.facts.precision:
            lines.append("Matmuls change as those of a usual layer do, with their casts; transfers keep their sizes.")
        if (share := prices.unexplained_s.sum() / max(self._alone_s.sum(), 1e-30)) > 0.05:
            lines.append(
                f"{format_percent(share)} of the time in collectives is more than their transfers explain, most likely "
                "waiting; it stays as recorded."
            )
        return tuple(lines)


def _with_wire(workload: Workload, wire_s: Floats) -> Workload:
    return dataclasses.replace(
        workload, transfers=dataclasses.replace(workload.transfers, wire_s=np.maximum(wire_s, 0))
    )


def _route_keys(calls: pl.DataFrame, kind: Indices) -> tuple[list[tuple[int, tuple[int, ...]]], Indices]:
    """The distinct pairs of a kind of transfer and its recorded members, and each transfer's pair."""
    keys = calls.select("senders", kind=kind, members=pl.col("senders").hash())
    keys = keys.with_columns(route=pl.struct("kind", "members").rank("dense").cast(pl.Int32) - 1)
    distinct = keys.unique("route").sort("route").select("kind", "senders")
    return [(kind, tuple(senders)) for kind, senders in distinct.iter_rows()], keys["route"].to_numpy(writable=True)


def _alone_s(calls: pl.DataFrame) -> Floats:
    """Each transfer's time had it not shared its rank's link equally with those that overlapped it."""
    alone_s = calls["time_s"].to_numpy(writable=True)
    for on_rank in calls.explode("senders").partition_by("senders"):
        begin_s, transfer = on_rank["met_s"].to_numpy(), on_rank["transfer"].to_numpy()
        end_s = begin_s + on_rank["time_s"].to_numpy()
        edges_s = np.unique(np.concatenate([begin_s, end_s]))
        active = np.sort(begin_s).searchsorted(edges_s, "right") - np.sort(end_s).searchsorted(edges_s, "right")
        served_s = np.concatenate([[0.0], np.cumsum(np.diff(edges_s) / np.maximum(active[:-1], 1))])
        own_s = served_s[edges_s.searchsorted(end_s)] - served_s[edges_s.searchsorted(begin_s)]
        alone_s[transfer] = np.minimum(alone_s[transfer], own_s)
    return alone_s
