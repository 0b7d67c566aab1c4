"""A time that a step cannot beat, from its layers' times alone: no graph is built, and nothing is replayed."""

import itertools
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from commtrace.hardware.cluster import Cluster
from commtrace.replay.builders.program.costs import Pricer
from commtrace.replay.builders.program.step import Scaling
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.roofline import beside_host_s
from commtrace.replay.workload import Floats
from commtrace.trace.operations import Role
from commtrace.training.job import Job
from commtrace.training.model import Model
from commtrace.training.ops import Layer
from commtrace.training.program import chunk_of
from commtrace.training.schedules import Pass, Pipeline
from commtrace.training.units import Position

# Unlike layers in one pass share the room for hiding transfers, and a few launches, which each alone cannot.
_SAFETY = 0.985


class Loads(NamedTuple):
    """Of the stages that may end last."""

    each_s: list[float]  # For one micro-batch.
    fill_s: list[float]  # Before its first pass and after its last.

    def least_step_s(self, micro_batches: int) -> float:
        return _SAFETY * max(micro_batches * each_s + fill_s for each_s, fill_s in zip(*self, strict=True))


class LayerTimes:
    """The passes of one micro-batch, with the transfers that block them. They hold for any pipeline.

    The host may catch up with one layer during another, so a layer has three times that add up separately: the GPU's,
    the host's, and a correction for transfers that are hidden or scaled.
    """

    def __init__(self, job: Job, cluster: Cluster, constants: Constants, scaling: Scaling) -> None:
        self._job, self._pricer, self._scaling = job, Pricer(job, cluster, constants), scaling
        self._experts_exposed = 1 - constants.pair_hidden * job.pipeline.pairs
        self._kinds, kind_of_layer = _kinds_of(job.model)
        self._kinds_s = np.array([self._passes_s(layer, "layer") for layer in self._kinds])
        self._up_to_s = np.vstack([np.zeros(3), self._kinds_s[kind_of_layer].cumsum(axis=0)])
        self._head_s = sum(self._passes_s(layer, "head") for layer in (job.model.head, *job.model.mtp))

    def _passes_s(self, layer: Layer, position: Position, is_recomputed: bool = False) -> Floats:
        chunk, (compute, comm) = chunk_of(layer, position, self._job, is_recomputed), self._scaling
        gpu_s = host_s = correction_s = 0.0
        for kind in (Pass.FORWARD, Pass.BACKWARD):
            parts = self._pricer.parts(chunk, kind.phases)
            gpu_s, host_s = gpu_s + parts.compute_s, host_s + parts.host_s
            for column, cost in parts.exposed.items():
                gpu_s += cost.comm_s
                correction_s += cost.comm_s * (comm * self._experts_exposed ** (column.role == Role.EP) - compute)
        return np.array([compute * gpu_s, compute * host_s, correction_s])

    @cached_property
    def _recomputing_s(self) -> Floats:
        more_s: Floats = (
            np.array([self._passes_s(layer, "layer", True) for layer in self._kinds]) - self._kinds_s
        ).min(axis=0)
        return more_s

    def loads(self, pipeline: Pipeline, chunk_layers: tuple[int, ...], recomputed_layers: int) -> Loads:
        """At most `recomputed_layers` of each chunk are recomputed."""
        up_to_s = self._up_to_s[[0, *itertools.accumulate(chunk_layers)]]
        parts_s = up_to_s[1:] - up_to_s[:-1]
        if recomputed_layers:
            parts_s += np.minimum(chunk_layers, recomputed_layers)[:, None] * self._recomputing_s
        parts_s[-1] += self._head_s
        chunks_s = beside_host_s(parts_s[:, 0], parts_s[:, 1]) + parts_s[:, 2]
        if pipeline.schedule not in ("1f1b", "gpipe"):
            return Loads([float(chunks_s.sum()) / pipeline.pp], [0.0])
        each_s, first_s = chunks_s.reshape(-1, pipeline.pp).sum(axis=0), chunks_s[: pipeline.pp]
        stages = list({pipeline.pp - 1, pipeline.pp - 1 - int(each_s[::-1].argmax())})
        return Loads(each_s[stages].tolist(), (first_s.cumsum() - first_s)[stages].tolist())


@cache
def _kinds_of(model: Model) -> tuple[list[Layer], list[int]]:
    kinds = list(dict.fromkeys(model.layers))
    return kinds, [kinds.index(layer) for layer in model.layers]
