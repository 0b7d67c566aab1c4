"""What happened to jobs that shared a cluster. Times are seconds from the start of the clock."""

from typing import Any, ClassVar

import msgspec

from commtrace.runtime.result import Result


class JobOutcome(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    gpus: int
    nodes: list[int]
    racks: list[int]
    steps: float
    arrival_s: float
    start_s: float
    end_s: float
    wait_s: float  # For free GPUs.
    completion_s: float  # From its start to its end.
    step_s: float  # The mean.
    alone_step_s: float  # On the same nodes, as recorded, with no other job.
    slowdown: float  # step_s / alone_step_s
    compute_s: float  # Per step.
    exposed_comm_s: float  # Per step: what it would lose if transfers were instant.
    usd: float | None
    plain_bytes: float  # Buffers of the collectives that crossed the network, over all its groups.
    compressed_bytes: float  # Likewise, at their size before compression.
    # Its run in up to 500 stretches of whole steps: when each ended, and its mean step.
    stretch_ends_s: list[float]
    stretch_steps_s: list[float]


class LinkUse(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # "nic", "uplink" or "downlink".
    number: int  # Of its node or rack.
    bytes_per_s: float
    utilisation: float  # From the first arrival to the last end.
    utilisation_by_job: dict[str, float]


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """Under one scheduler."""

    scheduler: str
    settings: dict[str, Any]
    summary: str
    makespan_s: float  # From the first arrival to the last end.
    gpu_utilisation: float  # Time in compute over time held, weighted by GPUs.
    mean_slowdown: float
    worst_slowdown: float
    usd: float | None
    lossy: bool  # Some chunks were compressed; what that does to training is not modelled.
    plain_bytes: float
    compressed_bytes: float
    transfer_events: int
    jobs: list[JobOutcome]
    links: list[LinkUse]  # The busiest, in descending order.


class Contention(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "contend"

    cluster: dict[str, Any]  # Hardware facts, with `nodes` and `racks`.
    seed: int
    outcomes: list[Outcome]
    assumptions: list[str]
    warnings: list[str]
