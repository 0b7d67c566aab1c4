"""The columns of a Trace's tables. What an input does not hold is null, never zero."""

from collections.abc import Mapping
from enum import StrEnum

import polars as pl

from commtrace.trace.facts import Origin
from commtrace.trace.operations import Op


class Kind(StrEnum):
    COMM = "comm"
    COMPUTE = "compute"
    COPY = "copy"  # Device copies and fills: they occupy a stream, but are not compute.


class Phase(StrEnum):
    STARTUP = "startup"
    TRAINING = "training"
    TEARDOWN = "teardown"


class Timing(StrEnum):
    """What an event's duration is."""

    CALL = "call"  # Each of the row's calls took this long, waiting for its peers included.
    MEAN = "mean"  # The mean of calls whose spread is unknown, as in a summary table.
    BENCHMARK = "benchmark"  # A mean over calls that all members began together, so no waiting.
    ENQUEUE = "enqueue"  # Only the time to start an asynchronous call; it says nothing of bandwidth.


class TimerKind(StrEnum):
    """What a framework's timer covers."""

    COMM = "comm"  # Exposed communication alone.
    COMM_AND_WAIT = "comm_and_wait"  # Transfers together with a pipeline's bubble.
    COMPUTE = "compute"  # Includes any tensor-parallel traffic, which has no timer.
    PARENT = "parent"  # Contains other timers: never add it to them.
    OTHER = "other"


def _enum(names: type[StrEnum]) -> pl.Enum:
    return pl.Enum([name.value for name in names])


Schema = Mapping[str, pl.DataType]

# One row is an operation on one rank, or `calls` equal ones.
EVENTS: Schema = {
    "rank": pl.Int32(),
    "event": pl.Int64(),  # Unique on its rank; needed only by rows that `dependencies` names.
    "kind": _enum(Kind),
    "op": _enum(Op),
    "name": pl.Categorical(),  # The input's own name for the operation or kernel.
    "caller": pl.Categorical(),
    "shape": pl.Categorical(),  # Of a kernel: its kind and sizes as `training.ops.Kind` has them, with blanks between.
    "group": pl.Int32(),  # A row of `groups`.
    "call": pl.Int64(),  # Shared by the members' rows of one collective, or by a send and its receive.
    "sequence": pl.Int64(),  # The library's own count of the group's calls.
    "peer": pl.Int32(),  # Global rank at the other end of a send or receive.
    "size_bytes": pl.Int64(),  # The whole buffer, as in nccl-tests.
    "calls": pl.Int64(),
    "calls_per_step": pl.Float64(),  # Only on rows derived per step, which have no `step`.
    "launch_ns": pl.Int64(),  # When the host asked for it.
    "start_ns": pl.Int64(),  # On one clock for all ranks.
    "duration_ns": pl.Int64(),  # Of one call.
    "timing": _enum(Timing),
    "stream": pl.Int32(),  # Events of one stream run one after another.
    "asynchronous": pl.Boolean(),  # Whether the program was free to compute while it ran.
    "finished": pl.Boolean(),  # False where the input shows that it never completed.
    "algorithm": pl.Categorical(),
    "step": pl.Int64(),  # A row of `steps`.
    "phase": _enum(Phase),
    "origin": _enum(Origin),
}

# A clock that reads less than this (2010) counts from its machine's boot, or from the start of the trace.
FIRST_DATE_S = 1.26e9
# Sorts, joins and windows take several times their table's memory, so work that goes rank by rank takes this many.
EVENTS_AT_ONCE = 2**17

GROUPS: Schema = {
    "group": pl.Int32(),
    "name": pl.String(),  # A Role where it is known, else the input's own name. Groups of a role share it.
    "size": pl.Int32(),
    "ranks": pl.List(pl.Int32()),
    "origin": _enum(Origin),
}

# One row is a step, or the mean of `steps` of them that ends with step `step`.
STEPS: Schema = {
    "step": pl.Int64(),
    "rank": pl.Int32(),  # Null where the row holds for the whole job.
    "steps": pl.Int64(),
    "start_ns": pl.Int64(),
    "duration_ns": pl.Int64(),  # Of one step.
    "batch": pl.Int64(),  # The global batch, where each step states it.
    "warmup": pl.Boolean(),  # Left out of the steady state.
}

# The steps of the earlier attempts from which a job was resumed. The first attempt is 1.
ATTEMPTS: Schema = {"attempt": pl.Int32(), **STEPS}

RANKS: Schema = {
    "rank": pl.Int32(),
    "host": pl.String(),
    "stage": pl.Int32(),
    "replica": pl.Int32(),  # Position in its data-parallel group.
    "params": pl.Int64(),  # Parameters that the rank holds, where the input states it.
    "recorded": pl.Boolean(),  # Whether the input holds this rank's own events, even if there were none.
    "transport": pl.String(),  # Between nodes, as NCCL names it: IB, Socket, a plug-in.
    "gpu_direct": pl.Boolean(),
}

# Event `event` of a rank cannot start before its event `after` has ended. Order on a stream needs no row.
DEPENDENCIES: Schema = {"rank": pl.Int32(), "event": pl.Int64(), "after": pl.Int64(), "origin": _enum(Origin)}

# A framework's own phase timers, per step, with the least and the most over the ranks that reported.
TIMERS: Schema = {
    "step": pl.Int64(),
    "name": pl.String(),
    "kind": _enum(TimerKind),
    "min_s": pl.Float64(),
    "max_s": pl.Float64(),
}

# How far a rank got in a group, by the `sequence` of its last calls. It may be all that is known of that rank.
COUNTERS: Schema = {"rank": pl.Int32(), "group": pl.Int32(), "enqueued": pl.Int64(), "completed": pl.Int64()}

TABLES = {
    "events": EVENTS,
    "groups": GROUPS,
    "steps": STEPS,
    "ranks": RANKS,
    "dependencies": DEPENDENCIES,
    "timers": TIMERS,
    "counters": COUNTERS,
    "attempts": ATTEMPTS,
}

# What a column holds when a parser leaves it out.
_DEFAULTS = {
    "kind": Kind.COMM.value,
    "calls": 1,
    "timing": Timing.CALL.value,
    "phase": Phase.TRAINING.value,
    "origin": Origin.MEASURED.value,
    "steps": 1,
    "warmup": False,
}


def conform(table: pl.DataFrame | None, schema: Schema) -> pl.DataFrame:
    """`table` with exactly the schema's columns and types."""
    if table is None or table.is_empty():
        return pl.DataFrame(schema=schema)
    if stray := [name for name in table.columns if name not in schema]:
        raise ValueError(f"columns outside the schema: {stray}")
    return table.with_columns(
        (pl.col(name) if name in table.columns else pl.lit(_DEFAULTS.get(name))).cast(dtype).alias(name)
        for name, dtype in schema.items()
    ).select(list(schema))
