"""The one form in which every run reaches the engine: a dependency graph in flat arrays.

An operation starts once the one before it on its stream and all its dependencies have ended, plus its own delay.
A compute operation then lasts its duration. The operations that are members of one transfer meet: the transfer
begins when the last has arrived, and all end with it. So waiting is an outcome of the replay, never an input.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from commtrace.hardware.cluster import Link as Link
from commtrace.trace.operations import Op

Indices = NDArray[np.int32]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

NO_TRANSFER = -1


class Work(StrEnum):
    COMPUTE = "compute"
    COMM = "comm"
    COPY = "copy"
    HOST = "host"  # Time on the CPU or unexplained, which no faster GPU shortens.


class Activity(NamedTuple):
    """What an operation is, for people."""

    name: str
    work: Work
    group: str | None = None
    op: Op | None = None


class Route(NamedTuple):
    """The way that some transfers take."""

    group: str
    link: Link  # The one that limits them.
    senders: tuple[int, ...]  # Ranks of the workload whose outgoing link they fill.
    members: Sequence[int]  # Global ranks of one group.
    copies: tuple[Sequence[int], ...] = ()  # Folding: it stands for `members` plus each sum of one offset from each.
    lane: str | None = None  # Transfers on a rank's routes of one lane never overlap, so they need not share links.
    load: float = 1.0  # Share of the link that one transfer fills at full speed.

    @property
    def groups(self) -> int:
        """How many real groups it stands for."""
        return math.prod(map(len, self.copies))


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """A workload's structure. It holds no times, so one graph serves every what-if that keeps the layout."""

    stream: Indices  # Per operation. A stream runs its operations in the order of their indices.
    transfer: Indices  # Per operation, or NO_TRANSFER.
    activity: Indices  # Per operation, into `activities`.
    before: Indices  # Per dependency: this operation must end...
    after: Indices  # ...before this one starts.
    stream_rank: Indices  # Per stream.
    activities: Sequence[Activity]

    @property
    def rank(self) -> Indices:
        return self.stream_rank[self.stream]


@dataclasses.dataclass(frozen=True, eq=False)
class Transfers:
    """One entry per transfer. Alone on its links, it takes its latency and then its wire time."""

    latency_s: Floats
    wire_s: Floats
    size_bytes: Floats
    route: Indices
    movable: Flags  # Asynchronous, so that a scheduler may reorder or split it.
    calls: Floats | None = None  # Collectives merged into it, whose latencies add up to its own. None is one each.
    site_bytes: Floats | None = None  # What one group sends over a link between sites, one way.


@dataclasses.dataclass(frozen=True, eq=False)
class Workload:
    graph: Graph
    duration_s: Floats  # Per operation; ignored for the members of transfers.
    delay_s: Floats  # Per operation.
    transfers: Transfers
    routes: Sequence[Route]
    stands_for: Mapping[int, Sequence[int]] = dataclasses.field(default_factory=dict)  # Folded ranks, by their proxy.
    steps: float = 1  # Training steps that it covers.

    def slowed(self, factor: float) -> "Workload":
        """The same, with every time `factor` times as long."""
        transfers = self.transfers
        transfers = dataclasses.replace(
            transfers, latency_s=transfers.latency_s * factor, wire_s=transfers.wire_s * factor
        )
        return dataclasses.replace(
            self, duration_s=self.duration_s * factor, delay_s=self.delay_s * factor, transfers=transfers
        )

    def without_communication(self) -> "Workload":
        """The same work with instant transfers. Ranks still wait for each other."""
        instant = np.zeros_like(self.transfers.wire_s)
        return dataclasses.replace(
            self, transfers=dataclasses.replace(self.transfers, latency_s=instant, wire_s=instant)
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """When everything in a workload happened."""

    workload: Workload
    start_s: Floats  # Per operation. A member of a transfer starts when it arrives.
    end_s: Floats
    transfer_start_s: Floats  # Per transfer: when its last member arrived.

    @cached_property
    def makespan_s(self) -> float:
        return float(self.end_s.max(initial=0.0))

    @property
    def step_s(self) -> float:
        return self.makespan_s / self.workload.steps
