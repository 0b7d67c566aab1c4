"""The phases of a run: stretches of steps with one batch and one pace. A prediction stands on the last.

A change is where several steps in a row leave the band around those before them. That needs no later step, so a log
that is still growing is judged by the same rule as a finished one.
"""

import dataclasses
from datetime import UTC, datetime
from enum import StrEnum

import msgspec
import polars as pl

from commtrace.trace.schema import FIRST_DATE_S

# Judgements. A change lasts this many steps, and at least this many lines where each is the mean of several.
LASTING_STEPS, LASTING_ROWS = 5, 3
LEAST_CHANGE = 0.08
_JITTERS = 4
ROWS_BEFORE, _FEWEST_BEFORE = 15, 3
# A stretch that is under this share of those around it, and after which the pace returns, is a stall within them.
_EPISODE_SHARE = 0.25
# Slower first steps are still warm-up if they are this few.
_LONGEST_WARM_UP = 20
# From the median difference of neighbours to the standard deviation, for normal noise.
_SIGMA_PER_DIFFERENCE = 1.048


class Cause(StrEnum):
    """What sets a phase apart from the one before."""

    WARM_UP = "warm-up"
    START = "start"
    RESTART = "restart"
    BATCH = "new batch"
    SLOWER = "slower"
    FASTER = "faster"


class RunPhase(msgspec.Struct, frozen=True, kw_only=True):
    cause: Cause
    first_step: int  # That ends its first row.
    last_step: int
    steps: int
    began: str | None  # By the input's own clock.
    global_batch: int | None
    median_s: float

    @property
    def range(self) -> str:
        """As `compare --steps-a` takes it."""
        return f"{self.first_step}:{self.last_step}"


def job_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """From `schema.STEPS`: one row for each `step`, in order, with `duration_s` in place of the ranks' times.

    Ranks do not begin a step together, but over several steps none can outrun the others, so their mean is taken.
    """
    return (
        steps.group_by("step")
        .agg(
            pl.col("steps", "batch").max(),
            pl.col("start_ns").min(),
            pl.col("warmup").any(),
            duration_s=pl.col("duration_ns").mean() / 1e9,
        )
        .sort("step")
    )


def phased(steps: pl.DataFrame) -> pl.DataFrame:
    """The timed rows of `job_steps`, with the number of each one's `phase`. It is null for the warm-up."""
    timed = job_steps(steps).filter(pl.col("duration_s") > 0)
    rows = timed.filter(~pl.col("warmup"))
    if rows.height < _FEWEST_BEFORE + LASTING_ROWS and rows["batch"].drop_nulls().n_unique() < 2:
        return timed.with_columns(phase=pl.when(~pl.col("warmup")).then(0))
    rows = rows.with_columns(level=pl.col("batch").forward_fill().backward_fill().rle_id())
    band = band_of(rows.select(pl.col("duration_s").log().diff().abs().median()).item() or 0.0)
    stretches = _without_episodes(_stretches(rows, band), band)
    starts = pl.Series([stretch.first for stretch in stretches])
    number = starts.search_sorted(pl.int_range(rows.height, eager=True), "right").cast(pl.Int32) - 1
    numbered = rows.select("step", phase=number)
    if _is_warm_up(stretches):
        numbered = numbered.filter(pl.col("phase") > 0).with_columns(pl.col("phase") - 1)
    return timed.join(numbered, on="step", how="left", maintain_order="left")


def phases_of(rows: pl.DataFrame, resumed: bool = False) -> list[RunPhase]:
    """From `phased`. Steps that were left out amid the run, as those that overflowed, are in none."""
    leading = pl.col("phase").forward_fill().is_null()
    table = (
        rows.filter(leading | pl.col("phase").is_not_null())
        .group_by("phase", maintain_order=True)
        .agg(
            pl.col("steps").sum(),
            first_step=pl.col("step").first(),
            last_step=pl.col("step").last(),
            start_ns=pl.col("start_ns").first(),
            global_batch=pl.col("batch").max(),
            median_s=pl.col("duration_s").median(),
        )
    )
    phases: list[RunPhase] = []
    for row in table.to_dicts():
        number, began = row.pop("phase"), date_of(row.pop("start_ns"))
        if not number:
            cause = Cause.WARM_UP if number is None else Cause.RESTART if resumed else Cause.START
        elif row["global_batch"] != phases[-1].global_batch:
            cause = Cause.BATCH
        else:
            cause = Cause.SLOWER if row["median_s"] > phases[-1].median_s else Cause.FASTER
        phases.append(RunPhase(cause=cause, began=began, **row))
    return phases


def date_of(time_ns: int | None) -> str | None:
    time_s = (time_ns or 0) / 1e9
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S}" if time_s >= FIRST_DATE_S else None


@dataclasses.dataclass
class _Stretch:
    first: int  # Row.
    level: int  # Of the batch.
    steps: int
    median_s: float
    longest_episode: int  # In steps.


def band_of(jitter: float) -> float:
    """The factor by which a step must differ from the usual one. `jitter` is the median log ratio of neighbours."""
    return 1 + max(LEAST_CHANGE, _JITTERS * _SIGMA_PER_DIFFERENCE * jitter)


def _stretches(rows: pl.DataFrame, band: float) -> list[_Stretch]:
    time_s = pl.col("duration_s")
    usual_s = time_s.rolling_median(ROWS_BEFORE, min_samples=_FEWEST_BEFORE).shift()

    def leaves(count: int) -> pl.Expr:
        slower = time_s.rolling_min(count).shift(1 - count) > usual_s * band
        faster = time_s.rolling_max(count).shift(1 - count) < usual_s / band
        return (slower.cast(pl.Int8) - faster.cast(pl.Int8)).fill_null(0)

    covered = pl.col("steps").rolling_sum(LASTING_ROWS).shift(1 - LASTING_ROWS)
    way = pl.when(covered >= LASTING_STEPS).then(leaves(LASTING_ROWS)).otherwise(leaves(LASTING_STEPS))
    # The usual step takes some rows to follow a change, and only the first of those begins a stretch.
    begins = ((pl.col("way") != 0) & (pl.col("way") != pl.col("way").shift())) | pl.col("level").is_first_distinct()
    # An episode that is too short to move the usual step shows no end, so its stretch goes on past it.
    episode = pl.col("steps").filter((time_s > time_s.median() * band).cum_min()).sum()
    table = (
        rows.with_row_index("row")
        .with_columns(way=way.over("level"))
        .group_by(begins.cum_sum().alias("stretch"), maintain_order=True)
        .agg(pl.col("row", "level").first(), pl.col("steps").sum(), time_s.median(), episode=episode)
    )
    return [_Stretch(*row) for row in table.drop("stretch").iter_rows()]


def _without_episodes(stretches: list[_Stretch], band: float) -> list[_Stretch]:
    """A log that ends within an episode like those before it has not changed its pace."""
    kept: list[_Stretch] = []

    def alike(one: _Stretch, other: _Stretch) -> bool:
        return one.level == other.level and 1 / band < one.median_s / other.median_s < band

    def merge(count: int, episode: int = 0) -> None:
        parts = kept[-count:]
        longest = max(episode, *(part.longest_episode for part in parts))
        median_s = max(parts, key=lambda part: part.steps).median_s
        kept[-count:] = [_Stretch(parts[0].first, parts[0].level, sum(part.steps for part in parts), median_s, longest)]

    for stretch in stretches:
        kept.append(stretch)
        if len(kept) > 1 and alike(kept[-2], stretch):
            merge(2)
        elif (
            len(kept) > 2
            and alike(kept[-3], stretch)
            and kept[-2].steps < _EPISODE_SHARE * (kept[-3].steps + stretch.steps)
        ):
            merge(3, kept[-2].steps)
    if len(kept) > 1 and kept[-1].level == kept[-2].level and kept[-1].steps <= kept[-2].longest_episode:
        merge(2)
    return kept


def _is_warm_up(stretches: list[_Stretch]) -> bool:
    if len(stretches) < 2 or stretches[0].level != stretches[1].level:
        return False
    return stretches[0].steps <= _LONGEST_WARM_UP and stretches[0].median_s > stretches[1].median_s
