"""Whether a setup fits in its GPUs' memory."""

import msgspec

from commtrace.hardware.catalog import Gpu
from commtrace.training.job import Job
from commtrace.training.memory import USABLE_SHARE, peak_memory, stage_memories


class MemoryFit(msgspec.Struct, frozen=True):
    """Of the fullest GPU."""

    needed_bytes: float
    usable_bytes: float | None
    state_bytes: float
    activation_bytes: float

    @property
    def fits(self) -> bool | None:
        return None if self.usable_bytes is None else self.needed_bytes <= self.usable_bytes


def memory_fit(job: Job, gpu: Gpu | None, stage_gpus: tuple[Gpu, ...] = ()) -> MemoryFit:
    memory = peak_memory(job)
    if stage_gpus:
        stages = zip(stage_memories(job), stage_gpus, strict=True)
        memory, gpu = max(stages, key=lambda pair: pair[0].total_bytes / pair[1].memory_bytes)
    usable_bytes = gpu.memory_bytes * USABLE_SHARE if gpu else None
    return MemoryFit(memory.total_bytes, usable_bytes, memory.state_bytes, memory.activation_bytes)
