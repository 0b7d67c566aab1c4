"""Pipeline schedules. A module adds values of `pipeline_schedule` by defining `SCHEDULES`.

A schedule says which stage runs each chunk of the model, and in which order a stage runs its passes.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from commtrace.training.ops import Phase
from commtrace.training.tables import registered


class Pass(IntEnum):
    FORWARD = 0
    BACKWARD = 1  # For both gradients.
    INPUT = 2  # The input's gradient alone, which is all that the stage before waits for.
    WEIGHT = 3
    # A pair runs as one: each computes while the other's experts exchange tokens. The forward pass stands first.
    PAIRED_FORWARD = 4
    PAIRED_BACKWARD = 5

    @property
    def phases(self) -> tuple[Phase, ...]:
        return _PHASES[self]


_BOTH_GRADIENTS = (Phase.BACKWARD_INPUT, Phase.BACKWARD_WEIGHT)
_PHASES = (
    (Phase.FORWARD,),
    _BOTH_GRADIENTS,
    _BOTH_GRADIENTS[:1],
    _BOTH_GRADIENTS[1:],
    (Phase.FORWARD,),
    _BOTH_GRADIENTS,
)

# A pass, which of the stage's own chunks it is of, and the micro-batch.
Slot = tuple[Pass, int, int]


class Place(NamedTuple):
    """A chunk on a stage. The next place runs the next chunk, unless this one is the model's last."""

    chunk: int
    stage: int


class Pipeline(NamedTuple):
    pp: int = 1
    vpp: int = 1  # Chunks that a stage holds.
    micro_batches: int = 1
    schedule: str = "1f1b"
    pairs: bool = False  # Whether a schedule that alternates is to pair its passes.

    @property
    def places(self) -> tuple[Place, ...]:
        return _places(self.schedule, self.pp, self.vpp)

    @property
    def chunks(self) -> int:
        """Pieces of the model."""
        return self.places[-1].chunk + 1

    @property
    def passes_per_place(self) -> int:
        """Several copies of the model share the micro-batches."""
        return self.micro_batches * self.chunks // len(self.places)

    def order(self, stage: int) -> Sequence[Slot]:
        return schedules()[self.schedule].order(self, stage)


def round_robin(pp: int, vpp: int) -> list[list[int]]:
    return [[*range(pp)] * vpp]


def down_and_up(pp: int, vpp: int) -> list[list[int]]:
    return [[*range(pp), *reversed(range(pp))]]


class Schedule(NamedTuple):
    order: Callable[[Pipeline, int], Sequence[Slot]]
    stages: Callable[[int, int], list[list[int]]] = round_robin  # For each copy of the model, each chunk's stage.
    vpp: int | None = None  # If it works with only one number of chunks.
    objection: Callable[[Pipeline], str | None] = lambda pipeline: None


def schedules() -> dict[str, Schedule]:
    return registered(__name__, "SCHEDULES")


@lru_cache(maxsize=1024)
def _places(schedule: str, pp: int, vpp: int) -> tuple[Place, ...]:
    return tuple(Place(*place) for copy in schedules()[schedule].stages(pp, vpp) for place in enumerate(copy))


class Order:
    """A stage's slots as they are laid down. Each chunk takes its micro-batches in turn."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.put_off: list[tuple[int, int]] = []
        self._next: dict[tuple[Phase, int], int] = {}

    def add(self, kind: Pass, chunk: int = 0) -> None:
        micro_batch = self._next.get(key := (kind.phases[0], chunk), 0)
        self._next[key] = micro_batch + 1
        self.slots.append((kind, chunk, micro_batch))
        if kind is Pass.INPUT:
            self.put_off.append((chunk, micro_batch))

    def add_weight(self, count: int = 1) -> None:
        """The oldest of those that were put off."""
        self.slots += [(Pass.WEIGHT, *waiting) for waiting in self.put_off[:count]]
        del self.put_off[:count]

    def finished(self, micro_batches: int) -> list[Slot]:
        """With the weight gradients that are left, and without the passes of micro-batches that the step lacks."""
        self.add_weight(len(self.put_off))
        return [slot for slot in self.slots if slot[2] < micro_batches]
