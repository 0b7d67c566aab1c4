"""The step as a replay has it, for inputs that cannot show it themselves."""

import dataclasses

import numpy as np
import polars as pl

from commtrace.analysis.breakdown.tally import Accounts, speedup_without, tallied
from commtrace.analysis.results import Basis, Breakdown, Parts
from commtrace.analysis.run import Run
from commtrace.replay import engine
from commtrace.replay.replayer import Replay
from commtrace.replay.workload import NO_TRANSFER, Timeline, Work
from commtrace.trace.calls import UNKNOWN_GROUP
from commtrace.trace.exposure import exposure_of


def modelled_accounts(run: Run) -> Accounts:
    replay = run.replayer.replay()
    timeline, split = replay.timeline, replay.breakdown
    if not timeline.step_s:
        return Accounts()
    compute, comm = _intervals(timeline)
    calls = _with_exposure(comm, timeline, split.exposed_comm_s)
    ranks = len(set(timeline.workload.graph.stream_rank.tolist()))
    groups, collectives = tallied(calls, ranks * timeline.workload.steps)
    pipelined = (run.facts.pp or 1) > 1
    breakdown = Breakdown(
        basis=Basis.MODELLED,
        step_s=timeline.step_s,
        whole_recording=replay.builder.name == "events" and run.stats.count is None,
        parts=Parts(
            compute_s=split.compute_s,
            transfer_s=split.exposed_comm_s,
            waiting_s=None if pipelined else split.bubble_s or None,
            bubble_s=split.bubble_s if pipelined else None,
            unknown_s=split.unexplained_s,
        ),
        groups=groups,
        collectives=collectives,
        free_speedup=speedup_without(split.exposed_comm_s, timeline.step_s) if split.exposed_comm_s else None,
        notes=_notes(run, replay),
    )
    overlap = None if run.facts.comms_logger else exposure_of(compute, comm).overlap()
    return Accounts(
        breakdown, overlap=overlap, overlap_basis=None if overlap is None else Basis.MODELLED, replay=replay
    )


def _notes(run: Run, replay: Replay) -> list[str]:
    notes = [*replay.forecast.warnings, *replay.forecast.assumptions]
    if run.stats.median_s is None:
        notes.append("The input has no step time, so nothing anchors the model; add --assume step_s=SECONDS.")
    if run.facts.node_gbps is None and (run.facts.gpus or 1) > run.cluster.domain_gpus:
        notes.append(f"The network is only a default: {run.cluster.node_gbps:g} Gb/s of {run.cluster.fabric} a node.")
    return notes


def _intervals(timeline: Timeline) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Compute, and the transfers without their waiting, as `exposure_of` takes them."""
    graph, transfers = timeline.workload.graph, timeline.workload.transfers
    meets = graph.transfer != NO_TRANSFER
    transfer, start_s = graph.transfer[meets], timeline.start_s.copy()
    start_s[meets] = timeline.transfer_start_s[transfer]
    ops = pl.DataFrame({"rank": graph.rank, "start_ns": start_s * 1e9, "duration_ns": (timeline.end_s - start_s) * 1e9})
    ops = ops.cast(pl.Int64)
    activity = pl.Series(graph.activity[meets])
    calls = np.ones(len(transfer)) if transfers.calls is None else transfers.calls[transfer]
    comm = ops.filter(meets).with_columns(
        transfer_ns="duration_ns",
        transfer=transfer,
        group_name=pl.Series([str(each.group or UNKNOWN_GROUP) for each in graph.activities]).gather(activity),
        op=pl.Series([str(each.op or each.name) for each in graph.activities]).gather(activity),
        name=pl.lit(None, pl.String),
        calls=calls,
        size_bytes=transfers.size_bytes[transfer] / np.where(calls > 0, calls, np.inf),
    )
    computes = np.array([each.work == Work.COMPUTE for each in graph.activities])[graph.activity]
    return ops.filter(computes), comm.filter(pl.col("duration_ns") > 0)


def _with_exposure(comm: pl.DataFrame, timeline: Timeline, exposed_s: float) -> pl.DataFrame:
    """Shares the exposed time among the groups by what each would save if it alone were instant."""
    saved_s = {name: _saved_s(timeline, own["transfer"]) for (name,), own in comm.group_by("group_name")}
    if not any(saved_s.values()):
        saved_s = dict.fromkeys(saved_s, 1.0)
    shares = {name: time_s / sum(saved_s.values()) for name, time_s in saved_s.items()}
    rank_steps = len(set(timeline.workload.graph.stream_rank.tolist())) * timeline.workload.steps
    time_s, share = pl.col("duration_ns") / 1e9, pl.col("group_name").replace_strict(shares, default=0.0)
    comm = comm.with_columns(transfer_s=exposed_s * rank_steps * share * time_s / time_s.sum().over("group_name"))
    return comm.with_columns(waiting_s=None, hidden_s=(time_s - pl.col("transfer_s")).clip(0))


def _saved_s(timeline: Timeline, instant: pl.Series) -> float:
    workload = timeline.workload
    kept = np.ones(len(workload.transfers.route))
    kept[instant.to_numpy()] = 0
    transfers = dataclasses.replace(
        workload.transfers, latency_s=workload.transfers.latency_s * kept, wire_s=workload.transfers.wire_s * kept
    )
    return max(0.0, timeline.step_s - engine.run(dataclasses.replace(workload, transfers=transfers)).step_s)
