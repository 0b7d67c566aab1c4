"""The allocation table: which GPUs do what in a plan, and what each row adds to its energy and cost."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

UNUSED = "unused"


class Allocation(msgspec.Struct, frozen=True, kw_only=True):
    gpu: str
    stage: str  # Pipeline stages, as in 0-3, or "unused" for the rest of a node that is rented whole.
    devices: int  # Per replica.
    replicas: int
    work: float | None = None  # The share of each batch that these replicas see together.
    time_s: float  # Spent computing or communicating. Every GPU is paid for the whole run.
    first_step_s: float | None = None
    kwh: float | None
    usd: float | None

    @property
    def gpus(self) -> int:
        return self.devices * self.replicas


class Total(msgspec.Struct, frozen=True):
    """Stages overlap in training, so the two times are the replay's and no sum."""

    gpus: int
    time_s: float
    first_step_s: float | None
    kwh: float | None
    usd: float | None


def known(combine: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
    """Unknown as soon as one of the values is."""
    given = list(values)
    numbers = [value for value in given if value is not None]
    return combine(numbers) if len(numbers) == len(given) else None


def total_of(rows: Sequence[Allocation], time_s: float, first_step_s: float | None) -> Total:
    kwh, usd = known(sum, (row.kwh for row in rows)), known(sum, (row.usd for row in rows))
    return Total(sum(row.gpus for row in rows), time_s, first_step_s, kwh, usd)


def coalesce(rows: Iterable[Allocation]) -> list[Allocation]:
    """Rows whose replicas are alike become one, in first-seen order. GPUs, work, energy and cost are conserved."""
    alike: dict[object, list[Allocation]] = {}
    for row in rows:
        each_replica = row.work and round(row.work / row.replicas, 12)
        alike.setdefault((row.gpu, row.stage, row.devices, each_replica), []).append(row)
    return [group[0] if len(group) == 1 else _merged(group) for group in alike.values()]


def _merged(rows: list[Allocation]) -> Allocation:
    return msgspec.structs.replace(
        rows[0],
        replicas=sum(row.replicas for row in rows),
        work=known(sum, (row.work for row in rows)),
        time_s=max(row.time_s for row in rows),
        first_step_s=known(min, (row.first_step_s for row in rows)),
        kwh=known(sum, (row.kwh for row in rows)),
        usd=known(sum, (row.usd for row in rows)),
    )
