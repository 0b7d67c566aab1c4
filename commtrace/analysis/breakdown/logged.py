"""The step of a log that times its calls but shows nothing of what ran between them."""

from collections.abc import Iterator

import polars as pl

from commtrace.analysis.breakdown.measured import in_pipeline
from commtrace.analysis.breakdown.tally import Accounts, speedup_without, tallied
from commtrace.analysis.results import Basis, Breakdown, Parts
from commtrace.analysis.run import Run
from commtrace.runtime.units import format_seconds
from commtrace.trace.notes import Code
from commtrace.trace.schema import Kind, Timing


def logged_accounts(run: Run) -> Accounts | None:
    """None unless the timed calls are all of the run's traffic, and its steps are timed too."""
    events, step_s = run.trace.events, _mean_step_s(run)
    comm = run.comm.filter(run.steady, pl.col("transfer_ns").is_not_null(), pl.col("timing") != Timing.BENCHMARK)
    partial = events["calls_per_step"].count() > 0 or (events["kind"] == Kind.COMPUTE).any()
    if partial or comm.is_empty() or not (step_s and run.step_count):
        return None
    rank_steps = comm["rank"].n_unique() * run.step_count
    logged_s = float((comm["duration_ns"].clip(0) / 1e9 * comm["calls"]).sum()) / rank_steps
    scale = pl.col("calls") / 1e9 * (step_s / logged_s if logged_s > step_s else 1.0)
    comm = comm.with_columns(
        transfer_s=pl.col("transfer_ns").clip(0) * scale, waiting_s=pl.col("wait_ns") * scale, hidden_s=None
    )
    waited = next((note.share for note in run.trace.notes if note.code is Code.WAITING), None)
    if waited and not comm["waiting_s"].count():
        comm = comm.with_columns(pl.col("transfer_s") * (1 - waited), waiting_s=pl.col("transfer_s") * waited)
    parts = _parts(comm, rank_steps, step_s)
    groups, collectives = tallied(comm, rank_steps)
    breakdown = Breakdown(
        basis=Basis.LOGGED,
        step_s=step_s,
        parts=parts,
        may_hide_waiting=comm["lower_bound"].any() and not waited,
        groups=groups,
        collectives=collectives,
        free_speedup=speedup_without(parts.transfer_s or 0, step_s),
        notes=list(_notes(run, comm, logged_s, step_s)),
    )
    by_rank = comm.drop_nulls("rank").partition_by("rank", as_dict=True)
    return Accounts(breakdown, comm, {rank: _parts(own, run.step_count, step_s) for (rank,), own in by_rank.items()})


def _mean_step_s(run: Run) -> float | None:
    if run.steps is None or run.facts.step_s:
        return run.stats.mean_s
    return float((run.steps["duration_s"] * run.steps["steps"]).sum()) / float(run.steps["steps"].sum())


def _parts(comm: pl.DataFrame, rank_steps: int, step_s: float) -> Parts:
    def per_step(calls: pl.DataFrame, name: str) -> float | None:
        return float(calls[name].sum()) / rank_steps if calls[name].count() else None

    times_s = {
        "transfer_s": per_step(comm, "transfer_s"),
        "waiting_s": per_step(comm.filter(~in_pipeline()), "waiting_s"),
        "bubble_s": per_step(comm.filter(in_pipeline()), "waiting_s"),
    }
    return Parts(**times_s, unknown_s=max(0.0, step_s - sum(filter(None, times_s.values()))))


def _notes(run: Run, comm: pl.DataFrame, logged_s: float, step_s: float) -> Iterator[str]:
    yield "The log does not show what ran between its calls: compute and the host are not accounted for."
    if any(note.code is Code.WAITING for note in run.trace.notes):
        yield "The calls' time is split into transfer and waiting as the log's straggler table splits it."
    elif comm["lower_bound"].any():
        bubble = ", and the pipeline's bubble" if comm.select(in_pipeline().any()).item() else ""
        yield f"Not every rank was logged, so the transfer time includes any waiting for the others{bubble}."
    if not run.facts.comms_logger:
        yield "All of the calls' time is counted as exposed, though some may have run beside compute."
    if (comm["timing"] == Timing.ENQUEUE).any():
        yield "Some calls log only the time to start them; the rest of their time is not accounted for."
    if run.steps is None:
        yield "The calls' totals cover the warm-up steps too."
    if logged_s > step_s:
        yield f"The calls add up to {format_seconds(logged_s)} a step, more than the step; they are scaled to fit."
