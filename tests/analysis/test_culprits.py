"""One fault is injected into a simulated job, and exactly that rank must be named."""

import random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace import api
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from

# Sizes of (tp, ep, dp, pp), with the first the innermost.
LAYOUTS = [(1, 1, 4, 1), (2, 1, 2, 1), (4, 1, 1, 1), (1, 4, 2, 1), (1, 1, 2, 3), (2, 1, 2, 2), (1, 2, 2, 2)]
ROLES, OPS = ("tp", "ep", "dp", "pp"), {"tp": "all_reduce", "ep": "all_to_all", "dp": "all_reduce"}
STEPS, MS = 4, 10**6


def job(sizes):
    """Its groups, and its operations in an order that can run: (step, group or None, members, each one's op)."""
    strides = [1, sizes[0], sizes[0] * sizes[1], sizes[0] * sizes[1] * sizes[2]]
    gpus = strides[3] * sizes[3]
    groups = [
        (role, [first + n * stride for n in range(size)])
        for role, size, stride in zip(ROLES, sizes, strides, strict=True)
        for first in range(gpus)
        if size > 1 and first // stride % size == 0
    ]

    def collectives(role, ranks):
        return [
            (n, own, [OPS[role]] * len(own)) for n, (name, own) in enumerate(groups) if name == role and own[0] in ranks
        ]

    def sends(ranks, way):
        pipelines = {rank: n for n, (name, own) in enumerate(groups) if name == "pp" for rank in own}
        return [(pipelines[r], [r, r + way], ["send", "recv"]) for r in ranks if 0 <= r + way < gpus]

    stages, step = [range(n * strides[3], (n + 1) * strides[3]) for n in range(sizes[3])], []
    for way, order in ((strides[3], stages), (-strides[3], stages[::-1])):
        for ranks in order:
            step += [(None, [rank], [None]) for rank in ranks]
            step += collectives("tp", ranks) + collectives("ep", ranks) + sends(ranks, way)
    step += collectives("dp", range(gpus))
    return gpus, groups, [(number, *operation) for number in range(STEPS) for operation in step]


def trace_of(gpus, groups, events, **tables):
    return Trace.of(
        facts_from({"gpus": gpus}),
        events=pl.DataFrame(events, infer_schema_length=None),
        groups=pl.DataFrame([{"group": n, "name": r, "size": len(m), "ranks": m} for n, (r, m) in enumerate(groups)]),
        ranks=pl.DataFrame({"rank": range(gpus), "recorded": True}),
        **tables,
    )


def call_of(group, members, rank, op, number):
    peer = sum(members) - rank if op in ("send", "recv") else None
    return {"rank": rank, "kind": "comm", "op": op, "group": group, "call": number, "peer": peer, "size_bytes": 2**24}


def timeline(sizes, slow_rank, seed):
    """Later stages have more to do, and every kernel jitters by 1%."""
    (gpus, groups, operations), noise = job(sizes), random.Random(seed)
    clock, events, ends = [0] * gpus, [], {}
    for number, (step, group, members, ops) in enumerate(operations):
        work = (1 + 0.3 * (members[0] * sizes[3] // gpus)) * (1.8 if members[0] == slow_rank else 1)
        end_ns = max(clock[rank] for rank in members) + round(
            MS * (50 * work * noise.uniform(0.99, 1.01) if group is None else 1)
        )
        for rank, op in zip(members, ops, strict=True):
            what = (
                call_of(group, members, rank, op, number) if op else {"rank": rank, "kind": "compute", "name": "gemm"}
            )
            events.append(
                what
                | {
                    "event": number,
                    "step": step,
                    "stream": 0,
                    "start_ns": clock[rank],
                    "duration_ns": end_ns - clock[rank],
                }
            )
            clock[rank] = ends[step] = end_ns
    steps = [{"step": n, "start_ns": ends.get(n - 1, 0), "duration_ns": ends[n] - ends.get(n - 1, 0)} for n in ends]
    return trace_of(gpus, groups, events, steps=pl.DataFrame(steps))


def dumps(sizes, culprit, fault, when):
    """The culprit fails at a collective of its own. Hosts run one call ahead of their GPUs."""
    gpus, groups, operations = job(sizes)
    calls = [each[1:] for each in operations if each[1] is not None]
    own = [n for n, (_, members, ops) in enumerate(calls) if culprit in members and ops[0] != "send"]
    at, events, sequences, pending = own[int(when * (len(own) / 2))], [], {}, [0] * gpus
    for number, (group, members, ops) in enumerate(calls):
        sequences[group] = sequences.get(group, 0) + 1
        fails = bool(fault) and number == at
        ends = not any(pending[rank] for rank in members) and not (fails and fault != "stopped")
        for rank, op in zip(members, ops, strict=True):
            is_culprit = fails and rank == culprit
            pending[rank] += 2 * (is_culprit and fault == "absent")
            if pending[rank] < 2:
                event = call_of(group, members, rank, "broadcast" if is_culprit and fault == "other" else op, number)
                sequence = None if event["peer"] is not None else sequences[group]
                events.append(event | {"sequence": sequence, "launch_ns": number, "finished": ends and not is_culprit})
            pending[rank] += not ends or bool(is_culprit)
    return trace_of(gpus, groups, events), len(calls[at][1])


@given(st.sampled_from(LAYOUTS), st.integers(0, 99), st.integers(0, 99), st.booleans())
def test_exactly_the_slow_rank_is_named(sizes, pick, seed, is_slow):
    slow = [pick % job(sizes)[0]] * is_slow
    diagnosis = api.analyze(timeline(sizes, next(iter(slow), None), seed))
    assert [straggler.rank for straggler in diagnosis.stragglers] == slow
    assert diagnosis.hang_suspects == []


@given(
    st.sampled_from(LAYOUTS), st.integers(0, 99), st.sampled_from(["absent", "stopped", "other", None]), st.floats(0, 1)
)
def test_exactly_the_rank_at_the_root_of_a_hang_is_named(sizes, pick, fault, when):
    culprit = pick % job(sizes)[0]
    trace, members = dumps(sizes, culprit, fault, when)
    diagnosis = api.analyze(trace)
    can_tell = fault and not (fault == "other" and members == 2)  # One against one.
    assert diagnosis.hang_suspects == [culprit] * bool(can_tell)
    assert [finding.kind for finding in diagnosis.findings] == ["hang"] * bool(fault)


def test_an_uneven_pipeline_is_an_imbalance_and_has_no_straggler():
    diagnosis = api.analyze(timeline((1, 1, 2, 3), None, 0))
    (finding,) = (each for each in diagnosis.findings if each.kind == "stage_imbalance")
    assert "stage 2" in finding.message and finding.lost_s == pytest.approx(0.16 - 0.13, rel=0.1)


def test_analyze_and_replay_split_a_step_alike(samples):
    trace = api.load(samples / "profiler" / "synthetic_gpu_8rank")
    diagnosis, replayed = api.analyze(trace), api.replay(trace)
    parts, within_s = diagnosis.breakdown.parts, 0.01 * replayed.step_s
    assert (parts.transfer_s, parts.waiting_s) == pytest.approx(
        (replayed.exposed_comm_s, replayed.bubble_s), abs=within_s
    )
    assert diagnosis.findings[0].lost_s == pytest.approx(parts.waiting_s, abs=within_s)
