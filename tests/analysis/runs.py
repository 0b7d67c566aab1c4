"""Small made-up runs whose answers can be worked out by hand."""

import polars as pl

from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace

MS = 1_000_000
MIB = 2**20


def facts(**values):
    return Facts().learn(Origin.MEASURED, **values)


def group_table(*groups):
    return pl.DataFrame(
        [{"group": n, "name": name, "size": len(r), "ranks": list(r)} for n, (name, r) in enumerate(groups)]
    )


def lockstep(
    ranks=4,
    steps=4,
    compute_ms=lambda rank, step: 100,
    pause_ms=lambda rank, step: 0,
    transfer_ms=lambda group: 10,
    skew_ms=lambda rank: 0,
    groups=None,
    recorded=None,
    size_bytes=256 * MIB,
    **known,
):
    """In each step a rank pauses, computes and then joins its group's all-reduce. All begin each step together."""
    groups, events, rows, now = groups or [range(ranks)], [], [], 0
    for step in range(steps):
        ends = []
        for number, members in enumerate(groups):
            began = {rank: now + pause_ms(rank, step) for rank in members}
            ready = {rank: began[rank] + compute_ms(rank, step) for rank in members}
            ends.append(end := max(ready.values()) + transfer_ms(number))
            for rank in members:
                call = {
                    "op": "all_reduce",
                    "group": number,
                    "call": step * len(groups) + number,
                    "size_bytes": size_bytes,
                }
                for kind, start, stop, more in (
                    ("compute", began[rank], ready[rank], {}),
                    ("comm", ready[rank], end, call),
                ):
                    start_ns = round((start + skew_ms(rank)) * MS)
                    times = {"start_ns": start_ns, "launch_ns": start_ns, "duration_ns": round((stop - start) * MS)}
                    events.append(
                        {"rank": rank, "kind": kind, "name": kind, "step": step, "stream": 0, **times, **more}
                    )
        rows.append({"step": step, "duration_ns": round((max(ends) - now) * MS)})
        now = max(ends)
    table = pl.DataFrame(events, infer_schema_length=None).filter(pl.col("rank").is_in(list(recorded or range(ranks))))
    return Trace.of(
        facts(gpus=ranks, **known),
        events=table,
        groups=group_table(*(("dp", members) for members in groups)),
        steps=pl.DataFrame(rows),
    )


def logged(
    calls=10, size_bytes=64 * MIB, call_ms=2.0, other_ms=80.0, steps=12, jitter_ms=0.0, op="all_reduce", **known
):
    """One rank's log of blocking calls, as DeepSpeed's logger writes it."""
    call = {"rank": 0, "op": op, "group": 0, "size_bytes": size_bytes, "duration_ns": round(call_ms * MS)}
    durations_ns = [round((calls * call_ms + other_ms + jitter_ms * (step % 3 - 1)) * MS) for step in range(steps)]
    return Trace.of(
        facts(gpus=8, **known),
        events=pl.DataFrame([call | {"step": step} for step in range(steps) for _ in range(calls)]),
        groups=group_table(("dp", range(8))),
        steps=pl.DataFrame({"step": range(steps), "duration_ns": durations_ns}),
    )


def paced(times_s, **known):
    steps = pl.DataFrame({"step": range(len(times_s)), "duration_ns": [round(time_s * 1e9) for time_s in times_s]})
    return Trace.of(facts(**known), steps=steps)


def kinds(diagnosis):
    return [finding.kind for finding in diagnosis.findings]


def finding(diagnosis, kind):
    return next(each for each in diagnosis.findings if each.kind == kind)
