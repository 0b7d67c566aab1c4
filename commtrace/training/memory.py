"""Peak memory of each stage: its state, and the most that a running sum of activations reaches over its schedule."""

from functools import lru_cache

import msgspec
import numpy as np

from commtrace.training.job import Job
from commtrace.training.program import Layout, placed_units, usage_of
from commtrace.training.schedules import Pass, Pipeline
from commtrace.training.sharding import Sharding
from commtrace.training.slots import slots_of
from commtrace.training.state import State, state_of
from commtrace.training.units import Treatment

# Of cuBLAS and attention.
_WORKSPACE_BYTES = 2**26

# By Pass, in multiples of a chunk's Usage: what it leaves changed, and by how much it passes that while it runs.
_CHANGE = np.array([[1, 0, 0], [-1, 0, 0], [-1, 1, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0]], np.float64)
_EXCESS = np.array([[0, 0, 0], [1, 0, 1], [1, -1, 1], [0, 1, 0], [0, 0, 0], [1, 0, 1]], np.float64)
assert len(_CHANGE) == len(_EXCESS) == len(Pass)


class Memory(msgspec.Struct, frozen=True):
    """The tensors on one GPU at the moment of its peak."""

    stage: int
    weight_bytes: float
    gradient_bytes: float
    optimizer_bytes: float
    activation_bytes: float  # With the logits and the loss.
    buffer_bytes: float  # Gathered weights, gradients on their way, and workspaces.

    @property
    def state_bytes(self) -> float:
        return self.weight_bytes + self.gradient_bytes + self.optimizer_bytes

    @property
    def total_bytes(self) -> float:
        return self.state_bytes + self.activation_bytes + self.buffer_bytes


@lru_cache(maxsize=8192)
def peak_memory(job: Job) -> Memory:
    return max(stage_memories(job), key=lambda memory: memory.total_bytes)


def stage_memories(job: Job) -> list[Memory]:
    peaks = _activation_peaks(Layout.of(job), job.pipeline)
    return [_peak(job, stage, state, peaks[stage]) for stage, state in enumerate(_states(job))]


def mean_state_bytes(job: Job) -> float:
    return sum(state.weights + state.gradients + state.optimizer for state in _states(job)) / job.mesh.pp


def _states(job: Job) -> list[State]:
    """What is recomputed changes none of it, so a search that tries more and more asks only once."""
    plain = Layout.of(job)._replace(treatment=Treatment(job.lora_rank), recomputed_layers=0, offloaded_layers=0)
    return _states_of(plain, job.sharding)


@lru_cache(maxsize=2**14)
def _states_of(layout: Layout, sharding: Sharding) -> list[State]:
    return [state_of(sharding, units) for units in placed_units(layout).stages]


def _peak(job: Job, stage: int, state: State, activation_bytes: float) -> Memory:
    """The peak is as a backward pass begins, or as it ends: it frees the activations while it makes the gradients."""
    passes = job.pipeline.micro_batches
    earlier_gradients = state.gradients if passes > 1 or job.sharding.rules.gradients != "autograd" else 0.0
    waiting_bytes = activation_bytes * (1 - 1 / min(passes, job.mesh.pp - stage))  # Of other micro-batches.
    buffer_bytes = state.gathered + _WORKSPACE_BYTES
    begins = Memory(stage, state.weights, earlier_gradients, state.optimizer, activation_bytes, buffer_bytes)
    ends = Memory(stage, state.weights, state.gradients, state.optimizer, waiting_bytes, buffer_bytes + state.fresh)
    return begins if begins.total_bytes > ends.total_bytes else ends


@lru_cache(maxsize=2**14)
def _activation_peaks(layout: Layout, pipeline: Pipeline) -> list[float]:
    """Every stage ends with nothing held, so one sum runs through them all."""
    slots = slots_of(pipeline)
    usage, kinds = np.array([usage_of(units) for units in placed_units(layout).chunks]), list(slots.kinds)
    cell = slots.place * len(kinds) + slots.kind
    change, excess = ((usage @ table[kinds].T).take(cell) for table in (_CHANGE, _EXCESS))
    peaks: list[float] = np.maximum.reduceat(np.cumsum(change) + np.maximum(excess, 0), slots.starts).tolist()
    return peaks
