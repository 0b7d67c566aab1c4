"""The builder that works from run facts."""

from typing import NamedTuple

import msgspec
import numpy as np

from commtrace.hardware.catalog import Catalog
from commtrace.replay import offload
from commtrace.replay.constants import Constants, fitted_constants
from commtrace.replay.forecast import Forecast, Setup, missing_facts_error
from commtrace.replay.from_facts.anchor import anchor
from commtrace.replay.from_facts.stand_ins import with_stand_ins
from commtrace.replay.from_facts.step import Fit, Step
from commtrace.replay.memory_fit import memory_fit
from commtrace.replay.what_if import MODEL_FACTS, changed_facts
from commtrace.replay.workload import Workload
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.trace.facts import Facts, describe
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.job import Job, job_of

_NEED_SHAPE = ("tp", "pp", "vpp", "cp", "ep", "etp", "seq", "sequence_parallel", "recompute_layers", *MODEL_FACTS)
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


class FactsBuilder:
    name = "facts"

    def __init__(self, recorded: Setup, catalog: Catalog, constants: Constants | None = None) -> None:
        self._constants = constants or fitted_constants()
        self.recorded, stand_ins = with_stand_ins(recorded, catalog, self._constants)
        facts, cluster = self.recorded.facts, self.recorded.cluster
        step = Step.of(job_of(facts), cluster, self._constants)
        self._load = _load_of(step.job, step.workload(Fit()))
        self._offload_s = step.offload_s
        assert cluster.gpu
        at_peak_s = self._load.flops / cluster.gpu.peak_flops_per_s(step.job.precision)
        self._anchor = anchor(step, facts.step_s, fastest_compute=min(1.0, at_peak_s / self._load.compute_s))
        self.unfitted_step_s = self._anchor.unfitted_step_s
        self._work_known = not recorded.facts.lacks("seq", "global_batch")
        self._assumptions = (*stand_ins, *_defaults_used(facts), *self._fit_described())

    def forecast(self, target: Setup) -> Forecast:
        knows_shape = shape_known(self.recorded.facts)
        if not knows_shape and (asked := set(changed_facts(self.recorded.facts, target.facts)) & set(_NEED_SHAPE)):
            raise missing_facts_error(
                f"changing {', '.join(sorted(asked))}", self.recorded.facts.lacks("layers", "hidden")
            )
        job, gpu = job_of(target.facts), target.cluster.gpu
        cluster = target.cluster if gpu else msgspec.structs.replace(target.cluster, gpu=self.recorded.cluster.gpu)
        step, fit = Step.of(job, cluster, self._constants, target.stage_gpus), self._anchor.fit
        stalls_s = self._stalls_s(step) if fit.stall_s else [0.0]
        offload_doubt_s = offload.DOUBT * abs(step.offload_s - self._offload_s)
        return Forecast(
            step.workload(fit._replace(stall_s=stalls_s[0])),
            shorter_s=stalls_s[0] - min(stalls_s) + min(offload_doubt_s, step.offload_s),
            longer_s=max(stalls_s) - stalls_s[0] + offload_doubt_s,
            flops_per_step=_step_flops(job) if self._work_known else None,
            memory=memory_fit(job, gpu, target.stage_gpus) if knows_shape and self._work_known else None,
            assumptions=(*self._assumptions, *[offload.ASSUMPTION] * bool(offload_doubt_s)),
            warnings=self._doubts(),
        )

    def _stalls_s(self, step: Step) -> list[float]:
        """The recorded stall on the target, if it follows the work on the host, compute, the network, or nothing."""
        load, stall_s = _load_of(step.job, step.workload(Fit())), self._anchor.fit.stall_s
        return [*(stall_s * now / then for now, then in zip(load, self._load, strict=True) if then), stall_s]

    def _fit_described(self) -> list[str]:
        fit = self._anchor.fit
        if self.recorded.facts.step_s is None:
            return []
        return [f"Fitted to the measured step: compute time x{fit.compute:.2f}, transfer time x{fit.comm:.2f}."]

    def _doubts(self) -> tuple[str, ...]:
        measured_s, stall_s = self.recorded.facts.step_s or 0, self._anchor.fit.stall_s
        if self._anchor.impossible:
            return (
                f"The measured step, {format_seconds(measured_s)}, is shorter than this hardware allows for this "
                "model, so one of the facts is wrong; check the GPU, the network and the batch. The figures below "
                "are the hardware's limit, not a fit.",
            )
        if stall_s > 0.05 * measured_s:
            return (
                f"The models cannot explain {format_percent(stall_s / measured_s)} of the measured step. That time is "
                "kept as it is, and the range spans its possible causes: the host, compute or the network. A "
                "profiler trace would tell them apart.",
            )
        return ()


def _step_flops(job: Job) -> float:
    return job.model.flops_per_token(job.seq) * job.seq * job.global_batch


def _load_of(job: Job, workload: Workload) -> _Load:
    comm_s = np.sum(workload.transfers.latency_s + workload.transfers.wire_s)
    pp = job.layout.pp
    return _Load(_step_flops(job) / job.layout.gpus, float(workload.duration_s.sum()) / pp, float(comm_s) / pp)


def _defaults_used(facts: Facts) -> list[str]:
    filled = with_defaults(facts)
    if shape_known(facts):
        names, shape = facts.lacks(*_STATED), []
    else:
        names = [name for name in facts.lacks(*_STATED) if name not in MODEL_FACTS]
        shape = [f"The model's shape is not known; {filled.layers} GPT layers of width {filled.hidden} stand in."]
    defaults = describe({name: getattr(filled, name) for name in names})
    return shape + [f"Defaults for what the input does not say: {defaults}."] * bool(names)
