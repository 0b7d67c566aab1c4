"""Timing one candidate with the replay engine. A trial knows nothing of prices or of the amount of work."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np

from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import SCHEDULER, Candidate, Fleet, dp_of, fleet_of
from commtrace.replay import engine, schedulers
from commtrace.replay.prediction import Prediction
from commtrace.replay.replayer import Engine, Replay, Replayer
from commtrace.runtime.errors import InputError


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """Times are per step. Each tuple has one entry per share of the candidate's fleet."""

    step_s: float = 0.0
    step_low_s: float = 0.0
    step_high_s: float = 0.0
    stall_s: float = 0.0
    compute_s: tuple[float, ...] = ()
    comm_s: tuple[float, ...] = ()  # Exposed.
    work: tuple[float, ...] = ()  # The share of the batch that it sees.
    memory_bytes: float | None = None
    refusal: str | None = None  # Why there is no prediction.


class Timer:
    def __init__(self, replayer: Replayer, recorded: Recorded, uneven_batches: bool) -> None:
        self._replayer, self._recorded, self._uneven_batches = replayer, recorded, uneven_batches

    def trial(self, candidate: Candidate) -> Trial:
        fleet = fleet_of(candidate["gpu"])
        try:
            if fleet.across == "replicas":
                return self._across_replicas(candidate, fleet)
            replay = self._replay(candidate)
            prediction = self._replayer.figures_of(replay)
        except InputError as error:
            return Trial(refusal=str(error))
        return _across_stages(replay, prediction, fleet) if fleet.across else _trial_of([prediction], [1.0])

    def predict(self, candidate: Candidate) -> Prediction:
        """For its assumptions and warnings. Across replicas, the type with the slowest network stands for all."""
        fleet = fleet_of(candidate["gpu"])
        gpu = self._slowest_node(fleet) if fleet.across == "replicas" else candidate["gpu"]
        return self._replayer.prediction_of(self._replay({**candidate, "gpu": gpu}))

    def _replay(self, candidate: Candidate, **more: Any) -> Replay:
        fleet, run = fleet_of(candidate["gpu"]), _engine(candidate.get(SCHEDULER, schedulers.DEFAULT))
        if fleet.across != "stages":
            return self._replayer.replay(self._recorded.what_if(candidate, **more), run)
        stage_gpus = fleet.stage_gpus(self._recorded.complete(candidate)["pp"])
        return self._replayer.replay(self._recorded.what_if(candidate, gpu=self._slowest_node(fleet)), run, stage_gpus)

    def _slowest_node(self, fleet: Fleet) -> str:
        """The type whose node and network the whole mix is held to."""
        gpus = (self._recorded.catalog.gpus[name] for name in fleet.types)
        return min(gpus, key=lambda gpu: (self._node_gbps(gpu.name) / gpu.gpus_per_node, gpu.scale_up_gb_per_s)).name

    def _node_gbps(self, gpu: str) -> float:
        recorded = self._replayer.recorded.cluster
        return recorded.node_gbps if gpu == self._recorded.gpu.name else self._recorded.catalog.gpus[gpu].node_gbps

    def _across_replicas(self, candidate: Candidate, fleet: Fleet) -> Trial:
        """Each share is timed as if all replicas were like it, on the slowest network. The slowest sets the pace."""
        values = self._recorded.complete(candidate)
        node_gbps = candidate.get("node_gbps") or self._node_gbps(self._slowest_node(fleet))

        @cache
        def predict(gpu: str, batch: int | None) -> Prediction:
            replay = self._replay({**candidate, "gpu": gpu}, node_gbps=node_gbps, global_batch=batch)
            return self._replayer.figures_of(replay)

        batch, shares = values.get("global_batch"), len(fleet.shares)
        even = [predict(gpu, batch) for gpu in fleet.shares]
        trial = _trial_of(even, [1 / shares] * shares)
        # An interleaved pipeline takes its micro-batches in rounds of pp.
        unit = dp_of(values) * values.get("micro_batch", 1) * (values["pp"] if values["vpp"] > 1 else 1)
        if not (self._uneven_batches and batch) or batch % unit:
            return trial
        counts = split_by_capacity(shares * batch // unit, [prediction.step_s for prediction in even])
        uneven = [predict(gpu, count * unit) for gpu, count in zip(fleet.shares, counts, strict=True)]
        split = _trial_of(uneven, [count / sum(counts) for count in counts])
        # Only the even split has passed the memory check.
        return (
            split if split.step_s < trial.step_s and (split.memory_bytes or 0) <= (trial.memory_bytes or 0) else trial
        )


def split_by_capacity(units: int, paces: Sequence[float]) -> list[int]:
    """Whole units, at least one each, so that the last to finish does so as early as can be."""
    finishes = sorted((count * pace, share) for share, pace in enumerate(paces) for count in range(2, units + 1))
    extra = Counter(share for _, share in finishes[: units - len(paces)])
    return [1 + extra[share] for share in range(len(paces))]


@cache
def _engine(scheduler: str) -> Engine:
    return engine.run if scheduler == schedulers.DEFAULT else schedulers.engine_for(scheduler)


def _trial_of(shares: Sequence[Prediction], work: Sequence[float]) -> Trial:
    needs = [share.memory.needed_bytes for share in shares if share.memory]
    step_s = max(share.step_s for share in shares)
    return Trial(
        step_s=step_s,
        step_low_s=step_s * min(share.step_low_s / share.step_s for share in shares),
        step_high_s=step_s * max(share.step_high_s / share.step_s for share in shares),
        stall_s=shares[0].stall_s,
        compute_s=tuple(share.compute_s for share in shares),
        comm_s=tuple(share.exposed_comm_s for share in shares),
        work=tuple(work),
        memory_bytes=max(needs, default=None),
    )


def _across_stages(replay: Replay, prediction: Prediction, fleet: Fleet) -> Trial:
    workload, shares = replay.forecast.workload, len(fleet.shares)
    # The workload has one rank per stage, and unexplained time is among its durations.
    stage_s = np.bincount(workload.graph.rank, workload.duration_s) - prediction.unexplained_s
    compute_s = stage_s.reshape(shares, -1).mean(axis=1).tolist()
    return msgspec.structs.replace(
        _trial_of([prediction], [1.0] * shares),
        compute_s=tuple(compute_s),
        comm_s=tuple(max(0.0, min(prediction.exposed_comm_s, prediction.step_s - busy_s)) for busy_s in compute_s),
    )
