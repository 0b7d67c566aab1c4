"""The builder that works from run facts."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster import Cluster
from commtrace.replay.builders.contract import Forecast, Setup, job_on, missing_facts_error
from commtrace.replay.builders.program.anchor import anchor
from commtrace.replay.builders.program.bound import LayerTimes
from commtrace.replay.builders.program.stand_ins import GUESSED_WORK_UNCERTAINTY, with_stand_ins
from commtrace.replay.builders.program.step import Scaling, Step
from commtrace.replay.compute import offload
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.roofline import peak_flops_per_s
from commtrace.replay.what_if import as_understood, changed_facts
from commtrace.replay.workload import Workload
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.trace.facts import MODEL_FACTS, Facts, Kind, describe, facts_of_kind
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.job import Job
from commtrace.training.totals import flops_per_sequence

_IMPLAUSIBLY_FAST = 0.7
_MOST_OF_PEAK = 0.8  # A judgement: the share that a step's kernels together can reach.
_CARRIED_ABROAD = 0.4  # A judgement: of the fit's logarithm, what holds for another vendor or framework.
_CARRIED_IN_PART = "The fit was made on another kind of GPU or another framework, so only a part is carried over."
_WORTH_A_WARNING = 0.05  # Of the measured step.
_NEED_SHAPE = ("seq", *facts_of_kind(Kind.MODEL, Kind.SPLIT, Kind.LAYER_SETTING))
# Defaults that change a prediction enough to be worth stating.
_STATED = (
    *("heads", "kv_heads", "ffn", "vocab", "precision", "zero", "recompute", "micro_batch"),
    *("sequence_parallel", "flash_attention", "overlap_dp", "overlap_gather", "overlap_tp"),
)


class _Load(NamedTuple):
    """Per GPU and step: the things that a stall could be in proportion to."""

    flops: float
    compute_s: float
    comm_s: float


class ProgramBuilder:
    name = "facts"

    def __init__(self, recorded: Setup, catalog: Catalog, constants: Constants, stalled_s: float = 0.0) -> None:
        """`stalled_s` is a part of the measured step that the log shows to be neither compute nor the network's."""
        self._constants, self._stalled_s = constants, stalled_s
        self.recorded, stand_ins = with_stand_ins(recorded, catalog, constants)
        facts, cluster = self.recorded.facts, self.recorded.cluster
        step = Step.of(job_on(facts, cluster), cluster, constants)
        self._anchor = anchor(step, facts.step_s and facts.step_s - stalled_s, (facts.experts or 1) > 1)
        self._load, self._offload_s = _load_of(step.job, step.workload(self._anchor.fit)), step.offload_s
        self._precision = step.job.recipe.precision.name
        # A stand-in was chosen to agree with the measured step, so agreeing with it would be no evidence.
        self.unfitted_step_s = None if stand_ins else self._anchor.unfitted_step_s
        self._strained_s = self._anchor.strained_s(facts.step_s)
        self._work_known = not recorded.facts.lacks("seq", "global_batch")
        self._assumptions = (
            *stand_ins,
            *_defaults_used(facts),
            *_routing_assumed(step.job, facts),
            *self._fit_described(),
        )

    def forecast(self, target: Setup) -> Forecast:
        knows_shape = shape_known(self.recorded.facts)
        if not knows_shape:
            _refuse_what_needs_the_shape(self.recorded.facts, target.facts)
        knows_flops = self._work_known and self.recorded.facts.architecture != "other"
        knows_flops = knows_flops and (target.facts.capacity_factor or 1) >= 1  # Below that, tokens are dropped.
        job, gpu = job_on(target.facts, target.cluster), target.cluster.gpu
        cluster = target.cluster if gpu else msgspec.structs.replace(target.cluster, gpu=self.recorded.cluster.gpu)
        step = Step.of(job, cluster, self._constants, target.stage_gpus)
        workload = step.workload(fit := self._fit_for(target))
        if min(fit) < 1 and (possible := self._possible(fit, job, workload, cluster)) != fit:
            workload = step.workload(possible)
        stalls_s = self._stalls_s(job, workload)
        offload_uncertain_s = offload.UNCERTAINTY * abs(step.offload_s - self._offload_s)
        guessed_s = self._guessed_gain_s(job, workload)
        further = {offload.ASSUMPTION: offload_uncertain_s, _CARRIED_IN_PART: fit != self._anchor.fit}
        return Forecast(
            step.with_stall(workload, stalls_s[0]) if stalls_s[0] else workload,
            shorter_s=stalls_s[0] - min(stalls_s) + min(offload_uncertain_s, step.offload_s) + guessed_s / 2,
            longer_s=max(stalls_s)
            - stalls_s[0]
            + offload_uncertain_s
            + guessed_s
            + self._strained_gain_s(job, workload),
            flops_per_step=_step_flops(job) if knows_flops else None,
            job=job,
            assumptions=(*self._assumptions, *(text for text, applies in further.items() if applies)),
            warnings=tuple(self._warnings()),
        )

    def layer_times(self, target: Setup) -> LayerTimes:
        return LayerTimes(job_on(target.facts, target.cluster), target.cluster, self._constants, self._fit_for(target))

    def _fit_for(self, target: Setup) -> Scaling:
        carried = self._carried(target)
        return Scaling(*(factor**carried for factor in self._anchor.fit))

    def _possible(self, fit: Scaling, job: Job, workload: Workload, cluster: Cluster) -> Scaling:
        """What a run gained on the models takes no matmul past the peak, and hides no more traffic than compute can."""
        now, then, gpus = _load_of(job, workload), self._load, (cluster.gpu, self.recorded.cluster.gpu)
        compute, comm = fit
        if compute < 1 and gpus[0] and gpus[1]:
            used = now.flops / now.compute_s / peak_flops_per_s(gpus[0], job.recipe.precision.name)
            recorded = then.flops / then.compute_s / peak_flops_per_s(gpus[1], self._precision)
            compute = min(1.0, compute * max(1.0, round(used / max(_MOST_OF_PEAK, recorded), 9)))
        if comm < 1 and now.comm_s:
            room = max(1.0, then.comm_s / then.compute_s) * now.compute_s / now.comm_s
            comm = comm if round(room, 9) >= 1 else 1 - (1 - comm) * room
        return Scaling(compute, comm)

    def _carried(self, target: Setup) -> float:
        """A run's distance from the models is mostly its software's. Each generation has kernels of its own."""
        recorded = self.recorded
        if not target.same_vendor(recorded) or target.facts.framework != recorded.facts.framework:
            return _CARRIED_ABROAD
        gpus = (recorded.cluster.gpu, *(target.stage_gpus or [target.cluster.gpu]))
        return self._constants.carried if len({gpu.generation for gpu in gpus if gpu}) > 1 else 1.0

    def _stalls_s(self, job: Job, workload: Workload) -> list[float]:
        """The recorded stall on the target, if it follows the work on the host, compute, the network, or nothing."""
        if not (stall_s := self._anchor.unexplained_s + self._stalled_s):
            return [0.0]
        work, compute, comm = (
            now / then if then else 1.0 for now, then in zip(_load_of(job, workload), self._load, strict=True)
        )
        return [stall_s * work, stall_s * compute, self._anchor.unexplained_s * comm + self._stalled_s * work, stall_s]

    def _strained_gain_s(self, job: Job, workload: Workload) -> float:
        """What quicker transfers win back of the strained time. Had it been a stall, it would follow the work."""
        if not (self._strained_s and self._load.comm_s):
            return 0.0
        load = _load_of(job, workload)
        return self._strained_s * max(0.0, load.flops / self._load.flops - load.comm_s / self._load.comm_s)

    def _guessed_gain_s(self, job: Job, workload: Workload) -> float:
        """Where the work was chosen to fill the step, a faster GPU may gain less, or somewhat more."""
        if self._work_known:
            return 0.0
        load = _load_of(job, workload)
        return GUESSED_WORK_UNCERTAINTY * max(
            0.0, self._load.compute_s * load.flops / self._load.flops - load.compute_s
        )

    def _fit_described(self) -> list[str]:
        fit = self._anchor.fit
        if self.recorded.facts.step_s is None:
            return []
        return [f"Fitted to the measured step: compute time x{fit.compute:.2f}, transfer time x{fit.comm:.2f}."]

    def _warnings(self) -> Iterator[str]:
        measured_s, stall_s, fit = self.recorded.facts.step_s or 0, self._anchor.unexplained_s, self._anchor.fit
        if fit.compute < _IMPLAUSIBLY_FAST:
            yield "The measured step is far shorter than such runs usually take; check the GPU, batch and layout."
        if self._stalled_s:
            yield (
                f"The forward timer has {format_seconds(self._stalled_s)} more than the backward one explains. That is "
                "taken for the host or the data, and no GPU or network shortens it."
            )
        if stall_s > _WORTH_A_WARNING * measured_s:
            yield (
                f"The models cannot explain {format_percent(stall_s / measured_s)} of the measured step. That time "
                "follows the work per GPU, and faster hardware does not shorten it; the range spans its possible "
                "causes: the host, compute or the network. A profiler trace would tell them apart."
            )
        if self._strained_s > _WORTH_A_WARNING * measured_s:
            yield (
                f"To fit the measured step, transfers are taken to be {fit.comm:.1f} times as slow as modelled. The "
                "range allows for a stall instead; check the recorded network, and give it with --assume node_gbps=N."
            )


def _refuse_what_needs_the_shape(recorded: Facts, target: Facts) -> None:
    if asked := ", ".join(sorted(set(changed_facts(as_understood(recorded), target)) & set(_NEED_SHAPE))):
        if recorded.architecture == "other":
            raise InputError(f"changing {asked} needs the model's layers, and commtrace cannot describe this model")
        raise missing_facts_error(f"changing {asked}", recorded.lacks("layers", "hidden"))


def _step_flops(job: Job) -> float:
    return flops_per_sequence(job) * job.global_batch


def _load_of(job: Job, workload: Workload) -> _Load:
    comm_s = np.sum(workload.transfers.latency_s + workload.transfers.wire_s)
    pp = job.mesh.pp
    return _Load(_step_flops(job) / job.mesh.gpus, float(workload.duration_s.sum()) / pp, float(comm_s) / pp)


def _routing_assumed(job: Job, facts: Facts) -> list[str]:
    if job.mesh.ep == 1 or facts.balanced_routing is not None or facts.capacity_factor:
        return []
    return [
        "Routing is taken to be slightly uneven. Give balanced_routing=true if it is forced, and false if it is learnt."
    ]


def _defaults_used(facts: Facts) -> list[str]:
    filled = with_defaults(facts)
    if shape_known(facts):
        names, shape = facts.lacks(*_STATED), []
    else:
        names = [name for name in facts.lacks(*_STATED) if name not in MODEL_FACTS]
        shape = [f"The model's shape is not known; {filled.layers} GPT layers of width {filled.hidden} stand in."]
    defaults = describe({name: getattr(filled, name) for name in names})
    return shape + ([f"Defaults for what the input does not say: {defaults}."] if names else [])
