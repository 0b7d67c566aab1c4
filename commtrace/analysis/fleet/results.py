"""What `fleet` answers. None is unknown."""

from typing import ClassVar, Literal

import msgspec

from commtrace.analysis.results import Basis, FindingKind, Judgement
from commtrace.runtime.result import Result


class JobRow(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # Of base names only.
    path: str
    run: int | None = None  # Where `path` holds several.
    gpu: str | None = None
    gpus: int | None = None
    steps: int | None = None
    step_s: float | None = None
    comm_share: float | None = None  # Exposed transfer and waiting, over the step.
    basis: Basis | None = None
    bound: Literal["lower", "upper"] | None = None  # Where the share, and what follows from it, is only that.
    lost_gpu_hours: float | None = None  # In the steps that the input covers.
    lost_usd: float | None = None
    judgement: Judgement = "cannot judge"
    finding: FindingKind | None = None
    message: str  # Of the top finding, or why there is no judgement.
    remedy: str | None = None
    named_hosts: list[str] = []
    hosts: list[str] = []  # Those whose ranks could be held against others.
    slow_hosts: list[str] = []


class HostRow(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    jobs: int
    slow_in: int
    chance: float  # That any of the fleet's hosts would be slow as often, were all alike.


class Fleet(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "fleet"

    jobs: list[JobRow]  # The costliest first.
    hosts: list[HostRow]  # The surest first.
    passed_over: list[str]
