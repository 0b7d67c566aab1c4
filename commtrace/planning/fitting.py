"""Whether a candidate fits in GPU memory, and the least recomputation with which it does."""

import bisect
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from commtrace.planning.automatic import LEAST
from commtrace.planning.candidate import SCHEDULER, Candidate, Key, dp_of, fleet_of
from commtrace.planning.recorded import Recorded
from commtrace.replay.what_if import target_facts
from commtrace.trace.facts import HARDWARE_FACTS
from commtrace.training.job import Job, job_of
from commtrace.training.memory import USABLE_SHARE, peak_memory

_RECOMPUTATION = ("recompute", "recompute_layers")
_NOT_IN_JOB = frozenset((*HARDWARE_FACTS, SCHEDULER, *_RECOMPUTATION)) - {"gpus"}


class Fit(NamedTuple):
    candidate: Candidate  # With its recomputation settled.
    needed_bytes: float
    limit_bytes: float

    @property
    def fits(self) -> bool:
        return self.needed_bytes <= self.limit_bytes


class Fitter:
    """Uses what the recorded run proves: it did fit, and its measured peak, if any, shows what the model misses."""

    def __init__(self, recorded: Recorded, headroom: float) -> None:
        self._recorded, self._headroom = recorded, headroom
        self._job = lru_cache(maxsize=1024)(self._job_of)
        self._needed_bytes = lru_cache(maxsize=4096)(lambda job: peak_memory(job).total_bytes + self.unmodelled_bytes)

    @cached_property
    def unmodelled_bytes(self) -> float:
        job, measured_bytes = self._recorded.job, self._recorded.facts.peak_memory_bytes
        return max(0.0, measured_bytes - peak_memory(job).total_bytes) if job and measured_bytes else 0.0

    def fit(self, candidate: Candidate, excluded: Callable[[Candidate], bool]) -> Fit:
        """The first allowed recomputation that fits, or else the last. Raises InputError if there is no such job."""
        job = self._job(frozenset(item for item in candidate.items() if item[0] not in _NOT_IN_JOB))
        limit_bytes = min(map(self._limit_bytes, fleet_of(candidate["gpu"]).types))
        fit = None
        for option in self._options(candidate, job, limit_bytes):
            settled = {name: value for name, value in candidate.items() if name not in _RECOMPUTATION} | option
            fit = Fit(settled, self._needed_bytes(msgspec.structs.replace(job, **option)), limit_bytes)
            if fit.fits and not excluded(settled):
                break
        assert fit
        return fit

    def _job_of(self, key: Key) -> Job:
        recorded = self._recorded
        return job_of(target_facts(recorded.facts, recorded.what_if(dict(key)), recorded.catalog))

    def _limit_bytes(self, gpu: str) -> float:
        recorded, memory_bytes = self._recorded, self._recorded.catalog.gpus[gpu].memory_bytes
        proven = recorded.job and recorded.facts.step_s and memory_bytes >= recorded.gpu.memory_bytes
        return max(
            memory_bytes * USABLE_SHARE * (1 - self._headroom), self._needed_bytes(recorded.job) if proven else 0
        )

    def _options(self, candidate: Candidate, job: Job, limit_bytes: float) -> Iterator[dict[str, Any]]:
        """From the least recomputation to the most."""
        kind, layers = (candidate.get(name) for name in _RECOMPUTATION)
        # A what-if cannot unset a recorded share of layers, so all of them are named instead.
        whole = {"recompute": "full"} | ({"recompute_layers": job.model.layers} if job.recompute_layers else {})
        if kind == LEAST:
            yield {"recompute": "none"}
            yield {"recompute": "selective"}
        elif (kind or job.recompute) != "full":
            yield {"recompute": kind} if kind else {}
            return
        elif layers != LEAST:
            yield {"recompute": "full", "recompute_layers": layers} if layers else whole if kind else {}
            return

        def fits(count: int) -> bool:
            option = msgspec.structs.replace(job, recompute="full", recompute_layers=count)
            return bool(self._needed_bytes(option) <= limit_bytes)

        counts = range(job.vpp, job.stage_layers(1 % job.layout.pp), job.vpp)  # Megatron counts them per chunk.
        if counts and fits(counts[-1]):
            yield {"recompute": "full", "recompute_layers": counts[bisect.bisect_left(counts, True, key=fits)]}
        yield whole


def memory_per_copy(values: Candidate, recorded: Recorded) -> float:
    """The GPU memory that holds one copy of the model, as a share of what the recorded run had."""

    def sharing(values: Candidate) -> int:
        """Where the ZeRO stage is unknown, the state may be sharded over all the replicas."""
        return int(values["gpus"] // (dp_of(values) if values.get("zero") == 0 else 1))

    smallest_bytes = min(recorded.catalog.gpus[gpu].memory_bytes for gpu in fleet_of(values["gpu"]).types)
    # More GPUs do not make up for smaller ones, since activations are not sharded.
    return smallest_bytes / recorded.gpu.memory_bytes * min(1.0, sharing(values) / sharing(recorded.values))
