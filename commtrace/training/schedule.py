"""The order in which a pipeline stage runs its passes: GPipe, 1F1B and Megatron's interleaved 1F1B."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from commtrace.trace.facts import Schedule
from commtrace.training.job import Job


class Pipeline(NamedTuple):
    pp: int
    vpp: int
    micro_batches: int
    schedule: Schedule

    @classmethod
    def of(cls, job: Job) -> "Pipeline":
        return cls(job.layout.pp, job.vpp, job.micro_batches, job.pipeline_schedule)

    @property
    def round_size(self) -> int:
        """Micro-batches that go through one chunk before the next: pp, or the next size that divides the step."""
        m = self.micro_batches
        return next((size for size in range(self.pp, m) if m % size == 0), m)

    def warm_up(self, stage: int) -> int:
        """Forward passes that a stage runs before it alternates."""
        later_stages, forwards = self.pp - stage - 1, self.micro_batches * self.vpp
        if self.schedule == "gpipe" and self.pp > 1:
            return forwards
        return min(forwards, 2 * later_stages + (self.vpp - 1) * self.round_size if self.vpp > 1 else later_stages)

    def in_flight(self, stage: int) -> int:
        """The most passes whose activations a stage holds at once."""
        return min(self.micro_batches * self.vpp, self.warm_up(stage) + 1)


class Passes(NamedTuple):
    """All stages' passes, stage after stage, each stage's in running order."""

    chunk: NDArray[np.int64]
    micro_batch: NDArray[np.int64]
    backward: NDArray[np.bool_]


def passes_of(pipeline: Pipeline) -> Passes:
    pp, vpp, size = pipeline.pp, pipeline.vpp, pipeline.round_size
    forwards = pipeline.micro_batches * vpp
    nth, stage = np.arange(forwards), np.arange(pp)[:, None]
    local_chunk, micro_batch = nth // size % vpp, nth // (size * vpp) * size + nth % size
    warm_up = np.array([pipeline.warm_up(stage) for stage in range(pp)])[:, None]
    # A pass's place is its own number plus the number of passes of the other kind before it.
    forward_at = 2 * forwards * stage + nth + np.maximum(0, nth - warm_up)
    backward_at = 2 * forwards * stage + nth + np.minimum(forwards, nth + warm_up + 1)
    count = 2 * forwards * pp
    passes = Passes(np.empty(count, np.int64), np.empty(count, np.int64), np.zeros(count, np.bool_))
    passes.chunk[forward_at], passes.chunk[backward_at] = local_chunk * pp + stage, (vpp - 1 - local_chunk) * pp + stage
    passes.micro_batch[forward_at] = passes.micro_batch[backward_at] = micro_batch
    passes.backward[backward_at] = True
    return passes
