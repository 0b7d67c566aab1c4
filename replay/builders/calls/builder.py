"""The builder for logs that time collectives but not compute, such as DeepSpeed's.

One rank stands for all. Its step alternates gaps and calls; with the logger off, the asynchronous calls move to
streams of their own.
"""

from functools import cache

import numpy as np
import polars as pl

from commtrace.replay.builders.calls.gaps import Gaps
from commtrace.replay.builders.calls.typical_steps import reduces_gradients, typical_steps
from commtrace.replay.builders.contract import Forecast, Setup, missing_facts_error
from commtrace.replay.builders.transfers import RecordedTransfers, Repriced
from commtrace.replay.compute import offload
from commtrace.replay.compute.constants import Constants
from commtrace.replay.workload import NO_TRANSFER, Activity, Flags, Floats, Graph, Route, Transfers, Work, Workload
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.trace.calls import UNKNOWN_GROUP
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, Role
from commtrace.training.build import check_batch
from commtrace.training.frameworks import framework_named
from commtrace.training.mesh import mesh_of

_MAIN, _GATHER, _REDUCE = range(3)
_LANES = ("main", "gather", "reduce")
_REPLICATED = (Role.DP.value, Role.WORLD.value, UNKNOWN_GROUP)
# How far off the model may be on calls that the log does not time, which moves time between them and the gaps.
_HIDDEN_UNCERTAINTY = 0.05


class CallsBuilder:
    name = "events"

    def __init__(self, trace: Trace, recorded: Setup, constants: Constants) -> None:
        if recorded.facts.step_s is None:
            raise missing_facts_error("a replay of this log", recorded.facts.lacks("step_s", "steps"))
        self.recorded, self._constants = recorded, constants
        self._calls = calls = typical_steps(trace)
        if calls.is_empty():
            raise InputError("the log times no collective after start-up; record some training steps")
        self._steps, self._count = calls["step"].n_unique(), calls["calls"].to_numpy()
        self._size_bytes = calls["size_bytes"].fill_null(0).to_numpy().astype(np.float64)
        replicated = pl.col("group_name").fill_null(UNKNOWN_GROUP).is_in(_REPLICATED)
        self._gathers = self._flags(replicated & (pl.col("op") == Op.ALL_GATHER))
        self._reduces = self._flags(replicated & reduces_gradients())
        self._transfers = RecordedTransfers(calls, trace, recorded)
        self._time_s, gap_s, self._warnings = self._split(recorded.facts.step_s)
        # Every parameter's gradient is reduced at least once a step, in two bytes or more.
        reduced_bytes = (self._size_bytes * self._count)[self._reduces].sum() / self._steps
        self._gaps = Gaps(gap_s, recorded, int(reduced_bytes / 2) or None, constants)
        modelled_s = float(self._transfers.modelled.time_s @ self._count) / self._steps
        self.unfitted_step_s = (
            modelled_s + self._gaps.on(recorded, 1.0).compute_s if self._gaps.flops_per_sequence else None
        )
        self._graph = cache(self._graph_of)

    def _flags(self, test: pl.Expr) -> Flags:
        return self._calls.select(test.fill_null(False)).to_series().to_numpy(writable=True)

    def _split(self, step_s: float) -> tuple[Floats, float, list[str]]:
        """Each call's time, and the step's time outside calls."""
        time_s, hidden = self._calls["time_s"].to_numpy(), self._flags(pl.col("enqueue_only"))
        warnings = self._transfers.warnings(np.where(hidden, np.inf, time_s))
        logged_s = float(time_s @ self._count) / self._steps
        if logged_s > step_s:
            warnings.append(
                f"The calls add up to {format_seconds(logged_s)} a step, more than the step itself, so they overlapped "
                "or include start-up; their times are scaled down to fit."
            )
            return time_s * step_s / logged_s, 0.0, warnings
        extra_s = np.maximum(0.0, self._transfers.modelled.time_s - time_s) * hidden
        if hidden_s := float(extra_s @ self._count) / self._steps:
            warnings.append(
                "The log times only the start of asynchronous calls, which look faster than the link. They are priced "
                "from their sizes, and that time is taken out of the gaps between calls."
            )
            time_s = time_s + extra_s * min(1.0, (step_s - logged_s) / hidden_s)
        return time_s, max(0.0, step_s - logged_s - hidden_s), warnings

    def forecast(self, target: Setup) -> Forecast:
        prices, batch_ratio = self._transfers.on(target, self._time_s), self._batch_ratio(target)
        gaps, count = self._gaps.on(target, batch_ratio), self._count * self._repeats(batch_ratio)
        lane = self._lanes(target)
        graph, lead = self._graph(lane.tobytes()), self._lead()
        beside_s = (
            float((prices.latency_s + prices.wire_s - prices.unexplained_s) @ (count * (lane != _MAIN))) / self._steps
        )
        compute_s = gaps.compute_s + self._constants.overlap_slowdown * min(beside_s, gaps.compute_s)
        duration_s = np.zeros(len(graph.stream))
        duration_s[graph.activity == 0], duration_s[graph.activity == 1] = lead * gaps.unexplained_s, lead * compute_s
        routes, route = np.unique(self._transfers.kind * len(_LANES) + lane, return_inverse=True)
        transfers = Transfers(
            prices.latency_s * count,
            prices.wire_s * count,
            self._size_bytes * count,
            route.astype(np.int32),
            lane != _MAIN,
            calls=count,
            site_bytes=prices.site_bytes * count,
        )
        workload = Workload(
            graph,
            duration_s,
            np.zeros(len(duration_s)),
            transfers,
            [_route(prices, *divmod(number, len(_LANES))) for number in routes.tolist()],
            stands_for={0: range(target.facts.gpus or 1)},
            steps=self._steps,
        )
        if_network_s = float(prices.if_network_s @ count) / self._steps
        hidden = self._flags(pl.col("enqueue_only"))
        hidden_shift_s = (prices.latency_s + prices.wire_s - self._time_s) @ (count * hidden) / self._steps
        uncertain_s = _HIDDEN_UNCERTAINTY * abs(float(hidden_shift_s))
        flops = self._gaps.flops_per_sequence
        return Forecast(
            workload,
            shorter_s=gaps.shorter_s + max(0.0, -if_network_s),
            longer_s=gaps.longer_s + max(0.0, if_network_s) + uncertain_s,
            flops_per_step=flops * target.facts.global_batch if flops and target.facts.global_batch else None,
            assumptions=self._assumptions(prices, overlapped=bool(lane.any())),
            warnings=tuple(self._warnings),
        )

    def _batch_ratio(self, target: Setup) -> float:
        """Of sequences per rank."""
        then, now = self.recorded.facts, target.facts
        if now.global_batch is None:
            return 1.0
        if then.global_batch is None:
            raise missing_facts_error("changing the batch", ["global_batch"])
        if (now.global_batch, now.gpus) != (then.global_batch, then.gpus):
            check_batch(now.global_batch, now.micro_batch or 1, mesh_of(now).dp)
        return now.global_batch / then.global_batch * (then.gpus or 1) / (now.gpus or 1)

    def _repeats(self, batch_ratio: float) -> Floats:
        """How the number of each call follows the batch. Replicas' traffic goes by the micro-batch, or by the step."""
        facts = self.recorded.facts
        replicas = (facts.gpus or 1) / ((facts.tp or 1) * (facts.pp or 1) * (facts.cp or 1))
        micro_batches = max(1.0, (facts.global_batch or 1) / (facts.micro_batch or 1) / replicas)
        each_micro_batch = (self._gathers & (facts.zero == 3)) | (self._reduces & ((facts.zero or 0) >= 2))
        model_parallel = self._flags(pl.col("group_name").is_in([Role.TP, Role.CP, Role.EP, Role.PP]))
        return np.where(
            model_parallel, batch_ratio, np.where(each_micro_batch, max(batch_ratio, 1 / micro_batches), 1.0)
        )

    def _lanes(self, target: Setup) -> np.ndarray:
        """The stream of each call. Only a run that was serialised by its logger has overlap to regain."""
        then, now = self.recorded.facts, target.facts
        lane = np.full(self._calls.height, _MAIN, np.int32)
        if now.comms_logger:
            return lane
        was_free = self._flags(pl.col("asynchronous")) & bool(then.comms_logger)
        for name, calls, side in (("overlap_gather", self._gathers, _GATHER), ("overlap_dp", self._reduces, _REDUCE)):
            asked = getattr(now, name)
            lane[calls & (was_free if asked == getattr(then, name) else bool(asked))] = side
        return lane

    def _closing(self) -> Flags:
        """Whether each call is the last of its step."""
        return self._flags(pl.col("step").ne_missing(pl.col("step").shift(-1)))

    def _lead(self) -> Floats:
        """Each gap's share of its step's gaps: one before every call, and one after a step's last."""
        left = self._calls.select((1 - pl.col("lead").sum().over("step")).clip(0)).to_series().to_numpy()
        closing = np.flatnonzero(self._closing())
        return np.insert(self._calls["lead"].to_numpy(), closing + 1, left[closing])

    def _graph_of(self, lanes: bytes) -> Graph:
        lane, closing = np.frombuffer(lanes, np.int32), self._closing()
        # A call takes three operations: the two parts of the gap before it, and itself. A step's last gap takes two.
        call = 3 * np.arange(len(lane)) + 2 * (np.cumsum(closing) - closing) + 2
        ops = call[-1] + 3
        stream, transfer, activity = (
            np.zeros(ops, np.int32),
            np.full(ops, NO_TRANSFER, np.int32),
            np.zeros(ops, np.int32),
        )
        kinds = (
            self._calls.select("group_name", "op").with_columns(kind=self._transfers.kind).unique("kind").sort("kind")
        )
        activity[call - 1] = activity[call[closing] + 2] = 1
        stream[call], transfer[call], activity[call] = lane, np.arange(len(lane)), 2 + self._transfers.kind
        activities = [Activity("unexplained", Work.HOST), Activity("compute", Work.COMPUTE)]
        activities += [Activity(op, Work.COMM, group, Op(op)) for group, op, _ in kinds.iter_rows()]

        # A gather is issued a prefetch window early, though not before its step, and the gap after it needs it.
        gathers, reduces = np.flatnonzero(lane == _GATHER), np.flatnonzero(lane == _REDUCE)
        usual_bytes = framework_named("deepspeed").zero3_defaults["prefetch_bytes"]
        gathered_bytes = np.cumsum((self._size_bytes * self._count)[gathers])
        window = gathered_bytes.searchsorted(gathered_bytes - (self.recorded.facts.prefetch_bytes or usual_bytes))
        opening = np.concatenate([[0], np.flatnonzero(closing) + 1])
        issued = gathers[np.maximum(0, np.minimum(window, np.arange(len(gathers)) - 1))]
        issued = np.maximum(issued, opening[opening.searchsorted(gathers, "right") - 1])
        # A reduction follows the gap that made its gradients. The next blocking call, or the step's end, needs it.
        waiters = np.sort(np.concatenate([call[lane == _MAIN], call[closing] + 1]))
        before = [call[issued] - 1, call[gathers], call[reduces] - 1, call[reduces]]
        after = [call[gathers], call[gathers] + 1, call[reduces], waiters[waiters.searchsorted(call[reduces])]]
        first, then = (np.concatenate(side, dtype=np.int32) for side in (before, after))
        return Graph(stream, transfer, activity, first, then, np.zeros(len(_LANES), np.int32), activities)

    def _assumptions(self, prices: Repriced, overlapped: bool) -> tuple[str, ...]:
        lines = ["One rank was recorded; the others are modelled on it.", self._gaps.described()]
        share = float(prices.unexplained_s @ self._count) / max(float(self._time_s @ self._count), 1e-30)
        if share > 0.05:
            lines.append(
                f"{format_percent(share)} of the time in collectives is more than their transfers explain, most likely "
                "waiting or the logger's own cost; it stays as recorded."
            )
        if self.recorded.facts.offload not in (None, "none"):
            lines.append(offload.ASSUMPTION)
        if overlapped:
            lines.append("Overlap is modelled, not measured: gathers are prefetched and reductions run beside compute.")
        return tuple(lines)


def _route(prices: Repriced, kind: int, lane: int) -> Route:
    group = prices.groups[kind]
    return Route(group.name, prices.links[kind], (0,), group.members, lane=_LANES[lane])
