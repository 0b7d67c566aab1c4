"""Everything that a scheduled replay keeps between events, so that it can pause while jobs are placed."""

from typing import NamedTuple

import numpy as np

from commtrace.replay.engine.board import Records
from commtrace.replay.workload import Floats, Indices

NONE = -1
# A flow's stages.
HELD, LATENT, SENDING = range(3)

TASK = np.dtype(  # Per transfer.
    [
        ("job", "i4"),
        ("queue", "i4"),  # NONE for a blocking transfer, which nothing may hold back.
        ("need", "f8"),  # Its place in its queue's order of need.
        ("depth", "f8"),  # That place within one step, from 0 to below 1.
        ("size_bytes", "f8"),
        ("chunk_share", "f8"),  # Of the transfer, in each chunk but the last.
        ("chunk_latency_s", "f8"),
        ("chunks", "i8"),
        ("begun", "i8"),
    ]
)
# Transfers that go one at a time. All but the one on offer wait in a heap that starts at `State.queued[first]`.
QUEUE = np.dtype([("first", "i8"), ("size", "i8"), ("offering", "?")], align=True)
WAY = np.dtype(  # Per route.
    [
        ("gpus", "f8"),  # Real GPUs that send over the network on it; 0 if it stays inside nodes.
        ("groups", "f8"),  # Real groups that it stands for.
        ("served_s", "f8"),  # Wire time delivered so far.
    ]
)
RUN = np.dtype(  # Per job.
    [
        ("first_op", "i8"),
        ("closing_op", "i8"),  # Its last, which waits for all the others.
        ("first_transfer", "i8"),
        ("end_transfer", "i8"),
        ("first_watch", "i8"),
        ("end_watch", "i8"),
        ("mark", "i8"),  # Its next entry of `State.marks_s`.
        ("last_mark", "i8"),
        ("first_flow", "i8"),  # Of a chain through the flows' `next`.
        ("plain_bytes", "f8"),
        ("compressed_bytes", "f8"),
        ("closing", "?"),
        ("active", "?"),
    ],
    align=True,
)
# Follows the compute stream of one rank, to tell how long it has been idle.
WATCH = np.dtype([("first_op", "i8"), ("op", "i8"), ("gpus", "f8"), ("busy_until_s", "f8")])
CLOCK = np.dtype([("now_s", "f8"), ("flows", "i8"), ("arrivals", "i8"), ("events", "i8"), ("changed", "?")], align=True)


class State(NamedTuple):
    clock: Records  # One entry.
    tasks: Records
    queues: Records
    queued: Records
    ways: Records
    runs: Records
    watches: Records
    marks_s: Floats  # Per job: when each pass over its workload began, and when the last ended.
    arrivals: Records  # A heap of transfers by when their members meet, and of ~job by when its next pass begins.
    flows: Records
    rising: Indices


class Rules(NamedTuple):
    """A Policy, for the kernels."""

    prioritised: bool
    by_need: bool
    exclusive: bool
    head_blocks: bool
    rounds: bool
    compression: bool
    watches_idle: bool
