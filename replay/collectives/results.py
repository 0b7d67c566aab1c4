"""What `collective` answers."""

from typing import ClassVar

import msgspec

from commtrace.hardware.cluster import Link
from commtrace.runtime.result import Result
from commtrace.trace.operations import Op


class CollectiveTime(msgspec.Struct, frozen=True, kw_only=True):
    size_bytes: int
    time_s: float
    latency_s: float  # The part of the time that no faster link removes at once.
    fastest_s: float  # The bytes that must cross the limiting link, at its sheet rate.
    algbw_bytes_per_s: float | None
    busbw_bytes_per_s: float | None
    algorithm: str
    protocol: str | None
    link: Link | None  # The one that limits it; None for a group of one.
    capped_by_pcie: bool  # The NICs are faster than the GPUs can use.


class CollectiveTimes(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "collective"

    op: Op
    gpus: int
    nodes: int
    cluster: dict[str, object]
    calibrated: bool
    results: list[CollectiveTime]
    assumptions: list[str]
    warnings: list[str]
