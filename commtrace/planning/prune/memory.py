"""Whether a candidate fits in GPU memory, and the least recomputation with which it does."""

import bisect
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from commtrace.planning.recorded import Recorded
from commtrace.planning.space.automatic import LEAST
from commtrace.planning.space.candidate import SCHEDULER, Candidate, Key, dp_of, fleet_of
from commtrace.replay.memory_fit import MemoryAnchor
from commtrace.replay.what_if import target_facts
from commtrace.trace.facts import HARDWARE_FACTS
from commtrace.training.build import job_of
from commtrace.training.frameworks import framework_of
from commtrace.training.job import Job
from commtrace.training.memory import peak_memory

_RECOMPUTATION = ("recompute", "recompute_layers")
_NOT_IN_JOB = frozenset((*HARDWARE_FACTS, SCHEDULER, *_RECOMPUTATION)) - {"gpus"}
_NOT_OF_STATE = _NOT_IN_JOB | {"micro_batch", "vpp", "overlap_ep", "overlap_tp", "token_dispatcher"}


class MemoryCheck(NamedTuple):
    candidate: Candidate  # With its recomputation settled.
    needed_bytes: float
    limit_bytes: float
    is_floor: bool = False  # The state alone is too much, so activations were not counted.

    @property
    def fits(self) -> bool:
        return self.needed_bytes <= self.limit_bytes


class MemoryChecker:
    """Uses what the recorded run proves: it did fit, and its measured peak, if any, shows what the model misses."""

    def __init__(self, recorded: Recorded, headroom: float) -> None:
        self._recorded, self._headroom = recorded, headroom
        self._job = lru_cache(maxsize=8192)(self._job_of)
        self._floors: dict[Key, float] = {}
        job = recorded.job
        anchor = self._anchor = MemoryAnchor.of(recorded.facts, job, recorded.gpu) if job else MemoryAnchor()
        self._needed_bytes = lru_cache(maxsize=2**15)(lambda job: anchor.needed_bytes(job, peak_memory(job)))

    def fit(self, candidate: Candidate, excluded: Callable[[Candidate], bool]) -> MemoryCheck:
        """The first allowed recomputation that fits, or else the last. Raises InputError if there is no such job."""
        memory_bytes = _smallest_memory_bytes(candidate, self._recorded)
        has_run = self._recorded.facts.step_s and memory_bytes >= self._recorded.gpu.memory_bytes
        proven = self._recorded.job if has_run else None
        proven_bytes = self._needed_bytes(proven) if proven else 0.0
        limit_bytes = max(memory_bytes * (1 - self._headroom), proven_bytes if proven_bytes <= memory_bytes else 0.0)
        rest = {name: value for name, value in candidate.items() if name not in _RECOMPUTATION}
        of_state = frozenset(item for item in candidate.items() if item[0] not in _NOT_OF_STATE)
        if (floor_bytes := self._floors.get(of_state, 0.0)) > max(limit_bytes, proven_bytes):
            return MemoryCheck(rest, floor_bytes, limit_bytes, is_floor=True)
        job = self._job(frozenset(item for item in candidate.items() if item[0] not in _NOT_IN_JOB))
        self._floors[of_state] = floor_bytes or self._anchor.least_bytes(job)
        fit = MemoryCheck(rest, math.inf, limit_bytes)
        for option in self._options(candidate, job, limit_bytes):
            if option.get("recompute") == "full" and job.pipeline.pairs and candidate.get("recompute") == LEAST:
                break  # The two do not work together.
            settled = msgspec.structs.replace(job, **option)
            fit = MemoryCheck(
                rest | option, self._needed_bytes(settled), math.inf if settled == proven else limit_bytes
            )
            if fit.fits and not excluded(fit.candidate):
                break
        return fit

    def _job_of(self, key: Key) -> Job:
        recorded = self._recorded
        return job_of(target_facts(recorded.facts, recorded.what_if(dict(key)), recorded.catalog))

    def _options(self, candidate: Candidate, job: Job, limit_bytes: float) -> Iterator[dict[str, Any]]:
        """From the least recomputation to the most."""
        kind, layers = (candidate.get(name) for name in _RECOMPUTATION)
        # A what-if cannot unset a recorded share of layers, so all of them are named instead.
        whole = {"recompute": "full"} | ({"recompute_layers": len(job.model.layers)} if job.recompute_layers else {})
        if kind == LEAST:
            if self._needed_bytes(msgspec.structs.replace(job, **whole)) > limit_bytes and job != self._recorded.job:
                yield {"recompute": "selective"} if job.pipeline.pairs else whole  # Nothing less would fit either.
                return
            yield {"recompute": "none"}
            can = framework_of(self._recorded.facts).recomputes
            # Fused attention keeps no scores to drop.
            if not job.recipe.flash_attention or ("modules" in can and job.recompute_modules != ("core_attn",)):
                yield {"recompute": "selective"}
            layers = layers or (LEAST if "layers" in can else None)
        elif (kind or job.recompute) != "full":
            yield {"recompute": kind} if kind else {}
            return
        if layers != LEAST:
            yield {"recompute": "full", "recompute_layers": layers} if layers else whole if kind else {}
            return

        def fits(count: int) -> bool:
            option = msgspec.structs.replace(job, recompute="full", recompute_layers=count)
            return bool(self._needed_bytes(option) <= limit_bytes)

        vpp = job.pipeline.vpp
        counts = range(vpp, job.stage_layers(1 % job.mesh.pp), vpp)  # Megatron counts them per chunk.
        for count in counts[bisect.bisect_left(counts, True, key=fits) :]:
            yield {"recompute": "full", "recompute_layers": count}
        yield whole


def memory_per_copy(values: Candidate, recorded: Recorded) -> float:
    """The GPU memory that holds one copy of the model, as a share of what the recorded run had."""

    def sharing(values: Candidate) -> int:
        """Where the ZeRO stage is unknown, the state may be sharded over all the replicas."""
        return int(values["gpus"] // (dp_of(values) if values.get("zero") == 0 else 1))

    # More GPUs do not make up for smaller ones, since activations are not sharded.
    fewer = min(1.0, sharing(values) / sharing(recorded.values))
    return _smallest_memory_bytes(values, recorded) / recorded.gpu.memory_bytes * fewer


def _smallest_memory_bytes(candidate: Candidate, recorded: Recorded) -> float:
    return min(recorded.catalog.gpus[gpu].memory_bytes for gpu in fleet_of(candidate["gpu"]).types)
