"""Peak memory of each stage: its state, and the most that a running sum of activations reaches over its schedule."""

from functools import lru_cache

import msgspec
import numpy as np

from commtrace.training.job import Job
from commtrace.training.program import Layout, placed_units, usage_of
from commtrace.training.schedules import Pass, Pipeline
from commtrace.training.sharding import Sharding, passing_bytes, state_bytes
from commtrace.training.slots import slots_of
from commtrace.training.units import Units

# cuBLAS and attention workspaces, and communication buffers in the framework's allocator.
_WORKSPACE_BYTES = 2**31
# The CUDA context, NCCL's own buffers and fragmentation take the rest of the card.
USABLE_SHARE = 0.96

# By Pass, in multiples of a chunk's Usage: what it leaves changed, and by how much it passes that while it runs.
_CHANGE = np.array([[1, 0, 0], [-1, 0, 0], [-1, 1, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0]], np.float64)
_EXCESS = np.array([[0, 0, 0], [1, 0, 1], [1, -1, 1], [0, 1, 0], [0, 0, 0], [1, 0, 1]], np.float64)
assert len(_CHANGE) == len(_EXCESS) == len(Pass)


class Memory(msgspec.Struct, frozen=True):
    stage: int
    state_bytes: float
    activation_bytes: float
    working_bytes: float

    @property
    def total_bytes(self) -> float:
        return self.state_bytes + self.activation_bytes + self.working_bytes


@lru_cache(maxsize=8192)
def peak_memory(job: Job) -> Memory:
    return max(stage_memories(job), key=lambda memory: memory.total_bytes)


def stage_memories(job: Job) -> list[Memory]:
    layout = Layout.of(job)
    stages = placed_units(layout).stages
    held = {units: _held(job.sharding, units) for units in set(stages)}
    peaks = zip(map(held.__getitem__, stages), _activation_peaks(layout, job.pipeline), strict=True)
    return [Memory(stage, state, peak, working) for stage, ((state, working), peak) in enumerate(peaks)]


@lru_cache(maxsize=4096)
def _held(sharding: Sharding, units: Units) -> tuple[float, float]:
    return state_bytes(sharding, units), passing_bytes(sharding, units) + _WORKSPACE_BYTES


@lru_cache(maxsize=4096)
def _activation_peaks(layout: Layout, pipeline: Pipeline) -> list[float]:
    """Every stage ends with nothing held, so one sum runs through them all."""
    slots = slots_of(pipeline)
    usage, kinds = np.array([usage_of(units) for units in placed_units(layout).chunks]), list(slots.kinds)
    cell = slots.place * len(kinds) + slots.kind
    change, excess = ((usage @ table[kinds].T).take(cell) for table in (_CHANGE, _EXCESS))
    peaks: list[float] = np.maximum.reduceat(np.cumsum(change) + np.maximum(excess, 0), slots.starts).tolist()
    return peaks
