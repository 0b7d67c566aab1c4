"""Whether a setup fits in its GPUs' memory, starting from what the recorded run shows."""

from typing import Literal, NamedTuple

import msgspec

from commtrace.hardware.catalog import Gpu
from commtrace.trace.facts import Facts
from commtrace.training.frameworks import framework_of
from commtrace.training.job import Job
from commtrace.training.memory import Memory, mean_state_bytes, peak_memory, stage_memories

# Judgements. The allocator's free blocks are a share of what comes and goes; the CUDA context and NCCL lie outside it.
_FRAGMENTATION = 0.12
_CONTEXT_BYTES, _NCCL_BYTES = 0.7 * 2**30, 1.3 * 2**30
# Within this share of the card, an estimate cannot tell: from the model alone, and from a logged peak.
_MARGIN, _ANCHORED_MARGIN = 0.08, 0.04
# The most by which the part that is not state is taken to differ from the model. The state takes the rest.
_MOST_MISS = 3.0


class MemoryFit(msgspec.Struct, frozen=True, kw_only=True):
    """Of the fullest GPU."""

    allocated_bytes: float  # Tensors, as PyTorch counts them.
    needed_bytes: float  # All that the card must hold.
    usable_bytes: float | None
    verdict: Literal["fits", "may not fit", "does not fit"] | None
    state_bytes: float  # The next three together.
    weight_bytes: float
    gradient_bytes: float
    optimizer_bytes: float
    activation_bytes: float
    buffer_bytes: float

    @property
    def fits(self) -> bool | None:
        return None if self.usable_bytes is None else self.needed_bytes <= self.usable_bytes


class MemoryAnchor(NamedTuple):
    """How the recorded run differs from the model, as factors."""

    state: float = 1.0
    passing: float = 1.0
    fragmentation: float = _FRAGMENTATION
    is_logged: bool = False

    @classmethod
    def of(cls, facts: Facts, job: Job, gpu: Gpu | None) -> "MemoryAnchor":
        """A run without a logged peak still shows that it fitted, if its state alone could."""
        memory, plain = peak_memory(job), cls()
        passing_bytes = memory.total_bytes - memory.state_bytes
        if logged_bytes := facts.peak_memory_bytes:
            passing = min(max((logged_bytes - memory.state_bytes) / passing_bytes, 1 / _MOST_MISS), _MOST_MISS)
            passing = (
                min(passing, logged_bytes / memory.total_bytes) if passing * passing_bytes >= logged_bytes else passing
            )
            free_bytes = gpu.memory_bytes - _outside_bytes(job) - logged_bytes if gpu and facts.step_s else logged_bytes
            most = 0.0 if framework_of(facts).logs_reserved_memory else _FRAGMENTATION
            fragmentation = min(most, max(0.0, free_bytes) / (passing * passing_bytes))
            return cls((logged_bytes - passing * passing_bytes) / memory.state_bytes, passing, fragmentation, True)
        if gpu and facts.step_s and (over_bytes := plain.needed_bytes(job, memory) - gpu.memory_bytes) > 0:
            passing = (1 - over_bytes / (passing_bytes * (1 + _FRAGMENTATION))) * (1 - 1e-9)
            return cls(passing=passing) if passing > 1 / _MOST_MISS else plain
        return plain

    def needed_bytes(self, job: Job, memory: Memory) -> float:
        passing_bytes = self.passing * (memory.activation_bytes + memory.buffer_bytes)
        return self.state * memory.state_bytes + passing_bytes * (1 + self.fragmentation) + _outside_bytes(job)

    def least_bytes(self, job: Job) -> float:
        """Whatever its micro-batch, and however its layers are dealt to the stages."""
        return min(self.state, self.passing) * mean_state_bytes(job) + _outside_bytes(job)

    def fit(self, job: Job, gpu: Gpu | None, stage_gpus: tuple[Gpu, ...] = ()) -> MemoryFit:
        memory = peak_memory(job)
        if stage_gpus:
            stages = zip(stage_memories(job), stage_gpus, strict=True)
            memory, gpu = max(stages, key=lambda pair: pair[0].total_bytes / pair[1].memory_bytes)
        needed_bytes = self.needed_bytes(job, memory)
        return MemoryFit(
            allocated_bytes=self.state * memory.state_bytes + self.passing * (memory.total_bytes - memory.state_bytes),
            needed_bytes=needed_bytes,
            usable_bytes=gpu.memory_bytes if gpu else None,
            verdict=self._verdict(needed_bytes / gpu.memory_bytes) if gpu else None,
            state_bytes=self.state * memory.state_bytes,
            weight_bytes=self.state * memory.weight_bytes,
            gradient_bytes=self.state * memory.gradient_bytes,
            optimizer_bytes=self.state * memory.optimizer_bytes,
            activation_bytes=self.passing * memory.activation_bytes,
            buffer_bytes=self.passing * memory.buffer_bytes,
        )

    def _verdict(self, share: float) -> Literal["fits", "may not fit", "does not fit"]:
        if abs(share - 1) < (_ANCHORED_MARGIN if self.is_logged else _MARGIN):
            return "may not fit"
        return "fits" if share < 1 else "does not fit"


def _outside_bytes(job: Job) -> float:
    return _CONTEXT_BYTES + _NCCL_BYTES * (job.mesh.gpus > 1)
