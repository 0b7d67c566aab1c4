"""What a log's time between calls was, given that the log does not say: compute, as far as the model can fill it."""

from typing import NamedTuple

import msgspec

from commtrace.hardware.cluster import Cluster
from commtrace.replay.builders.contract import Setup
from commtrace.replay.builders.program.anchor import SLOWEST_COMPUTE
from commtrace.replay.builders.program.stand_ins import GUESSED_WORK_UNCERTAINTY
from commtrace.replay.builders.program.step import Scaling, Step
from commtrace.replay.compute import offload
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.recorded_kernels import KernelClass, pace_ratio, time_ratios
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_count, format_percent
from commtrace.trace.facts import Facts, Origin
from commtrace.training.build import job_of
from commtrace.training.defaults import shape_known
from commtrace.training.job import Job
from commtrace.training.program import program_of
from commtrace.training.totals import flops_per_sequence, params_of

# Below this a model is unlikely to be a transformer over long sequences, and its kernels too short to outlast the host.
_SMALL_MODEL_PARAMS = 5e7
_SEQUENCE_LENGTHS = (8192, 4096, 2048, 1024, 512, 256, 128)


class GapTimes(NamedTuple):
    """Per step."""

    compute_s: float
    unexplained_s: float
    shorter_s: float
    longer_s: float


class Gaps:
    def __init__(self, gap_s: float, recorded: Setup, params: int | None, constants: Constants) -> None:
        """`params` is the best guess at the parameter count, for a run whose facts have none."""
        self._recorded, self._constants, self._gap_s = recorded, constants, gap_s
        facts = recorded.facts.fill(Origin.ASSUMED, params=params, gpus=1)
        self._small = not shape_known(facts) and (facts.params or 0) < _SMALL_MODEL_PARAMS
        self._tokens_known = not facts.lacks("seq", "global_batch")
        self._job = self._job_filling(facts) if recorded.cluster.gpu else None
        self._offload_s = min(gap_s, _offload_s(self._job, recorded.cluster)) if self._job else 0.0
        self._gap_s = gap_s = gap_s - self._offload_s
        self._compute_s = min(gap_s, SLOWEST_COMPUTE * self._modelled_s(self._job, recorded)) if self._job else gap_s

    def _job_filling(self, facts: Facts) -> Job | None:
        """Without `seq`, the shortest usual one whose work fills the gaps."""
        if not (facts.params or shape_known(facts)):
            facts = facts.learn(Origin.ASSUMED, params=int(_SMALL_MODEL_PARAMS / 50))
        facts = facts.forget("dp", "ep", "overlap_ep").fill(
            Origin.ASSUMED, global_batch=(facts.gpus or 1) * (facts.micro_batch or 1)
        )
        chosen = None
        for seq in [facts.seq] if facts.seq else [1] if self._small else _SEQUENCE_LENGTHS:
            try:
                job = job_of(facts.learn(Origin.ASSUMED, seq=seq))
            except InputError:
                return None
            room_s = self._gap_s - _offload_s(job, self._recorded.cluster)
            if chosen and SLOWEST_COMPUTE * self._modelled_s(job, self._recorded) < room_s:
                break
            chosen = job
        return chosen

    def _modelled_s(self, job: Job, setup: Setup) -> float:
        job = msgspec.structs.replace(job, sharding=msgspec.structs.replace(job.sharding, offload="none"))
        return float(Step.of(job, setup.cluster, self._constants).workload(Scaling()).duration_s.sum()) / job.mesh.pp

    @property
    def flops_per_sequence(self) -> float | None:
        job = self._job
        return (
            flops_per_sequence(job)
            if job and self._tokens_known and self._recorded.facts.architecture != "other"
            else None
        )

    def on(self, target: Setup, batch_ratio: float) -> GapTimes:
        speed = pace_ratio(self._recorded, target, self._constants)
        if not target.same_gpu(self._recorded):
            if self._job is None:
                raise InputError(
                    "the run's batch and layout do not agree with its GPU count; correct them with --assume"
                )
            speed *= self._modelled_s(self._job, target) / self._modelled_s(self._job, self._recorded)
        compute_s, unexplained_s = self._compute_s * batch_ratio, (self._gap_s - self._compute_s) * batch_ratio
        guessed_s = 0.0 if self._tokens_known else GUESSED_WORK_UNCERTAINTY * compute_s
        usual_speed = float(time_ratios(self._recorded, target, self._constants)[KernelClass.LAYERS])
        shifts_s = (0.0, unexplained_s * (usual_speed - 1), guessed_s * (1 - speed))
        offload_s = self._offload_on(target)
        uncertain_s = offload.UNCERTAINTY * min(offload_s, abs(offload_s - self._offload_s))
        return GapTimes(
            compute_s * speed, unexplained_s + offload_s, uncertain_s - min(shifts_s), uncertain_s + max(shifts_s)
        )

    def _offload_on(self, target: Setup) -> float:
        """Each rank's shard of the optimizer shrinks as the job grows."""
        if not (self._job and self._offload_s):
            return 0.0
        then, now = (_offload_s(self._job, s.cluster) / (s.facts.gpus or 1) for s in (self._recorded, target))
        return self._offload_s * now / then

    def described(self) -> str:
        if self._job is None:
            return "The log does not show compute; all time between its calls is taken for it."
        share = format_percent(self._compute_s / self._gap_s if self._gap_s else 0)
        work = f"the work of {format_count(params_of(self._job.model).total)} parameters"
        if self._recorded.facts.seq:
            return f"By {work}, {share} of the time between calls is compute. The rest is not sped up."
        tokens = (
            "one token per sample, as the model is small" if self._small else f"a guessed seq={self._job.recipe.seq}"
        )
        return (
            f"By {work} at {tokens}, {share} of the time between calls is compute. The rest is not sped up. "
            "Add --assume seq=N to narrow the range."
        )


def _offload_s(job: Job, cluster: Cluster) -> float:
    return offload.offload_s(job, program_of(job).stages[0].units, cluster)
