"""A schedule's slots as arrays, for the folds that run over all of them: memory, and the replayed graph."""

from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from commtrace.runtime.errors import InputError
from commtrace.training.schedules import Pass, Pipeline

MAX_SLOTS = 5_000_000

Integers = NDArray[np.int64]


class Slots(NamedTuple):
    """Stage after stage, each stage's in running order."""

    kinds: tuple[Pass, ...]  # Those that occur.
    kind: Integers  # Into `kinds`.
    place: Integers
    micro_batch: Integers
    starts: Integers  # Each stage's first slot.


def check_length(pipeline: Pipeline, pieces: int = 1) -> None:
    """`pieces` is into how many a pass is cut."""
    if 2 * len(pipeline.places) * pipeline.passes_per_place * pieces > MAX_SLOTS:
        raise InputError(
            f"{pipeline.micro_batches:,} micro-batches per step are too many to replay; check the batch sizes"
        )


@lru_cache(maxsize=256)
def slots_of(pipeline: Pipeline) -> Slots:
    check_length(pipeline)
    orders = [pipeline.order(stage) for stage in range(pipeline.pp)]
    counts = np.array(list(map(len, orders)))
    flat = np.fromiter(chain.from_iterable(chain.from_iterable(orders)), np.int64, 3 * counts.sum())
    kind, own_chunk, micro_batch = flat.reshape(-1, 3).T
    by_stage = np.argsort([place.stage for place in pipeline.places], kind="stable").reshape(pipeline.pp, -1)
    occurs = np.bincount(kind) > 0
    return Slots(
        kinds=tuple(map(Pass, np.flatnonzero(occurs).tolist())),
        kind=(np.cumsum(occurs) - 1)[kind],
        place=by_stage[np.repeat(np.arange(pipeline.pp), counts), own_chunk],
        micro_batch=micro_batch.copy(),
        starts=np.cumsum(counts) - counts,
    )
