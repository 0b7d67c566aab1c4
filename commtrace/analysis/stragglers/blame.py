"""The stragglers' cost, in all and by rank, host and stage, with what limits the answer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
import polars as pl

from commtrace.analysis.breakdown import Accounts
from commtrace.analysis.results import Blame, Straggler
from commtrace.analysis.run import Run
from commtrace.analysis.stragglers.suspects import Arrivals
from commtrace.analysis.stragglers.waits import Waits
from commtrace.runtime.errors import InputError
from commtrace.runtime.words import ranks_text

if TYPE_CHECKING:
    from commtrace.analysis.stragglers.recovery import Recovery

# A healthy run's jitter alone gives a few percent.
WORTH_BLAMING = 1.05
# Each costs a replay.
_MOST_SUSPECTS_REPLAYED = 4
_MOST_PLACES_REPLAYED = {"host": 4, "stage": 16}


class Straggling(NamedTuple):
    suspects: list[Straggler]
    slowdown: float | None = None
    passing_slowdown: float = 1.0  # The factor of it that moves from rank to rank.
    blame: tuple[Blame, ...] = ()
    free_speedup: float | None = None  # By the same replay.
    complete: bool = False
    notes: tuple[str, ...] = ()


def straggling_of(run: Run, arrivals: Arrivals, accounts: Accounts) -> Straggling:
    suspects, notes = arrivals.suspects, tuple(_notes(run, arrivals))
    unpriced = Straggling(suspects, blame=tuple(_blame(run, arrivals, None)), complete=arrivals.complete, notes=notes)
    if not run.has_timeline:
        return unpriced
    try:
        recovery = _recovery(run, suspects, accounts)
    except InputError as error:
        return unpriced._replace(notes=(*notes, f"The slowdown is unknown, as {error}."))
    if not suspects and (recovery.slowdown or 1) >= WORTH_BLAMING:
        notes += ("No rank is late all along; the slowdown is from times that vary between steps.",)
    priced = [
        msgspec.structs.replace(suspect, slowdown=recovery.slowdown_from([suspect.rank]))
        for suspect in suspects[:_MOST_SUSPECTS_REPLAYED]
    ]
    return unpriced._replace(
        suspects=priced + suspects[len(priced) :],
        slowdown=recovery.slowdown,
        passing_slowdown=min(recovery.passing_slowdown, recovery.slowdown or 1.0),
        blame=tuple(_blame(run, arrivals, recovery)),
        free_speedup=recovery.free_speedup,
        notes=notes,
    )


def _recovery(run: Run, suspects: list[Straggler], accounts: Accounts) -> "Recovery | Waits":
    """Only a replay can tell a pipeline's own bubble from what a straggler adds to it."""
    if accounts.breakdown and accounts.breakdown.parts.bubble_s is None:
        return Waits(accounts.breakdown.step_s, accounts.parts_by_rank)
    from commtrace.analysis.stragglers.recovery import Recovery  # Imports Numba.

    return Recovery(run.trace, [suspect.rank for suspect in suspects])


def _blame(run: Run, arrivals: Arrivals, recovery: "Recovery | Waits | None") -> Iterator[Blame]:
    """Every stage, and the hosts of the suspects, the latest first."""
    if not (arrivals.suspects or (recovery and (recovery.slowdown or 1) >= WORTH_BLAMING)):
        return
    ranks = run.ranks.join(arrivals.ranks, on="rank", how="left")
    suspected = pl.col("rank").is_in([suspect.rank for suspect in arrivals.suspects])
    axes: tuple[Literal["host", "stage"], ...] = ("stage", "host")
    for axis in axes:
        places = ranks.drop_nulls(axis).group_by(axis).agg("rank", suspected.sum().alias("suspects"), pl.sum("late_s"))
        if places.height < 2:
            continue
        places = places.filter(pl.col("suspects") > 0) if axis == "host" else places
        latest = places.sort(-pl.col("late_s"), axis).head(_MOST_PLACES_REPLAYED[axis])
        for name, members, suspects, _ in (latest if axis == "host" else latest.sort(axis)).iter_rows():
            slowdown = recovery.slowdown_from(members) if recovery else None
            yield Blame(axis=axis, name=str(name), ranks=len(members), suspects=suspects, slowdown=slowdown)


def _notes(run: Run, arrivals: Arrivals) -> Iterator[str]:
    if not arrivals.complete:
        yield outside_the_sample(run)
    if arrivals.suspects and (run.step_count or 1) == 1:
        yield "One step cannot tell a lasting straggler from a passing delay or a late start of the profiler."


def outside_the_sample(run: Run) -> str:
    recorded, gpus = set(run.ranks["rank"]), run.facts.gpus
    if not gpus or gpus <= len(recorded):
        sample = "Some members of the calls were not recorded"
    else:
        sample = f"Only {len(recorded):,} of {gpus:,} ranks {'was' if len(recorded) == 1 else 'were'} recorded"
        if gpus < 2 * len(recorded):
            sample += f" (not {ranks_text(set(range(gpus)) - recorded)})"
    return f"{sample}, so a straggler may be outside the sample, and a slow call is no evidence against the network."
