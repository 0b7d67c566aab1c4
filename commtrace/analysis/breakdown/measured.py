"""The step of a recorded timeline."""

import msgspec
import polars as pl

from commtrace.analysis.breakdown.tally import Accounts, speedup_without, tallied
from commtrace.analysis.results import Basis, Breakdown, Parts
from commtrace.analysis.run import Run
from commtrace.runtime.units import format_percent
from commtrace.trace.exposure import ON_THE_CLOCK, Exposure, recorded_exposure
from commtrace.trace.operations import POINT_TO_POINT, Role

_PARTS = ("compute_s", "transfer_s", "waiting_s", "bubble_s", "idle_s")
# A few calls at the edges of a recording always lack their peers.
_NEGLIGIBLE = 0.05


def in_pipeline() -> pl.Expr:
    """Whether a call's waiting is a pipeline's bubble. The two end stages meet once the pipeline has drained."""
    role = pl.col("group_name")
    return (pl.col("op").is_in(POINT_TO_POINT) & (role == Role.PP.value)) | (role == Role.EMBEDDING.value)


def measured_accounts(run: Run) -> Accounts:
    exposure = recorded_exposure(run.trace, run.comm)
    comm, steps = _steady_calls(run, exposure), run.step_count or 1
    ranks = _by_rank(run, exposure, comm).with_columns(pl.col(_PARTS) / steps)
    if comm["waiting_s"].count() == 0 < comm.height:
        ranks = ranks.with_columns(waiting_s=pl.lit(None, pl.Float64), bubble_s=pl.lit(None, pl.Float64))
    elif not comm.select(in_pipeline().any()).item():
        ranks = ranks.with_columns(bubble_s=pl.lit(None, pl.Float64))
    accounts = Accounts(overlap_by_rank=exposure.overlap_by_rank(), overlap=exposure.overlap())
    accounts = accounts._replace(overlap_basis=None if accounts.overlap is None else Basis.MEASURED)
    parts = msgspec.convert(ranks.select(pl.col(_PARTS).mean()).row(0, named=True), Parts)
    if not (step_s := sum(parts.known().values())):
        return accounts
    doubtful = comm.select(pl.col("transfer_s").filter("lower_bound").sum() / pl.col("transfer_s").sum()).item()
    groups, collectives = tallied(comm, ranks.height * steps)
    breakdown = Breakdown(
        basis=Basis.MEASURED,
        step_s=step_s,
        whole_recording=run.step_count is None,
        parts=parts,
        may_hide_waiting=doubtful > _NEGLIGIBLE,
        groups=groups,
        collectives=collectives,
        free_speedup=speedup_without(parts.transfer_s, step_s) if parts.transfer_s else None,
        notes=[_caveat(doubtful)] if doubtful > _NEGLIGIBLE else [],
    )
    by_rank = {row["rank"]: msgspec.convert(row, Parts) for row in ranks.to_dicts()}
    return accounts._replace(breakdown=breakdown, comm=comm, parts_by_rank=by_rank)


def _caveat(share: float) -> str:
    which = "The exposed transfer" if share > 0.95 else f"{format_percent(share)} of the exposed transfer"
    return f"{which} is of calls whose members were not all recorded, so it includes any waiting for those."


def _steady_calls(run: Run, exposure: Exposure) -> pl.DataFrame:
    return exposure.comm.filter(run.steady).with_columns(
        transfer_s=pl.col("exposed_transfer_ns") / 1e9,
        waiting_s=pl.when((pl.col("members_seen") > 1) | (pl.col("exposed_wait_ns") > 1)).then(
            pl.col("exposed_wait_ns") / 1e9
        ),
        hidden_s=(pl.col("transfer_ns") - pl.col("exposed_transfer_ns")).clip(0) / 1e9,
    )


def _by_rank(run: Run, exposure: Exposure, comm: pl.DataFrame) -> pl.DataFrame:
    """Each rank's parts, in total. Idle is what they leave of its steps."""
    compute = exposure.compute.filter(run.steady).group_by("rank").agg(compute_s=pl.col("own_ns").sum() / 1e9)
    calls = comm.group_by("rank").agg(
        pl.col("transfer_s").sum(),
        waiting_s=pl.col("waiting_s").filter(~in_pipeline()).sum(),
        bubble_s=pl.col("waiting_s").filter(in_pipeline()).sum(),
    )
    ranks = _covered(run).join(compute, on="rank", how="left").join(calls, on="rank", how="left").fill_null(0.0)
    return ranks.with_columns(idle_s=(pl.col("covered_s") - pl.sum_horizontal(_PARTS[:-1])).clip(0)).sort("rank")


def _covered(run: Run) -> pl.DataFrame:
    """Per rank, `covered_s`: its steady steps, or the span of its events if the input marks none."""
    span_ns = (pl.col("start_ns") + pl.col("duration_ns")).max() - pl.col("start_ns").min()
    events = run.trace.events.lazy().filter(ON_THE_CLOCK, run.steady)
    spans = events.group_by(pl.col("rank").fill_null(0)).agg(covered_s=span_ns / 1e9).collect()
    if run.steps is None:
        return spans
    own = run.trace.steps.join(run.steps, on="step", how="semi").drop_nulls("rank")
    own = own.group_by("rank").agg(own_s=(pl.col("duration_ns") * pl.col("steps")).sum() / 1e9)
    whole_job_s = (run.steps["duration_s"] * run.steps["steps"]).sum()
    return spans.join(own, on="rank", how="left").select("rank", covered_s=pl.col("own_s").fill_null(whole_job_s))
