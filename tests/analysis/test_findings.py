import polars as pl
import pytest

from commtrace import api
from commtrace.trace.model import Trace
from tests.analysis.runs import MIB, facts, finding, group_table, kinds, lockstep, logged, paced

_MODEL = {
    "gpu": "a100-sxm-80gb",
    "layers": 24,
    "hidden": 2048,
    "seq": 2048,
    "micro_batch": 1,
    "framework": "megatron-lm",
}


def connected(transport="IB", gpu_direct=True):
    columns = {"rank": [0, 1], "host": ["a", "b"], "transport": ["IB", transport], "gpu_direct": [True, gpu_direct]}
    return Trace.of(facts(gpus=2), ranks=pl.DataFrame(columns))


def on_hosts(*hosts):
    ranks = pl.DataFrame({"rank": [0, 1], "host": hosts})
    return Trace.of(facts(gpus=2), ranks=ranks, groups=group_table(("tp", [0, 1])))


def zero3(asynchronous):
    trace = logged(op="all_gather", call_ms=3.0, comms_logger=True, zero=3)
    return trace.replace(events=trace.events.with_columns(asynchronous=asynchronous))


def described(**known):
    return Trace.of(facts(**_MODEL, gpus=16, global_batch=16, node_gbps=400.0, **known))


def stalling(*steps):
    return paced([4.0 if step in steps else 1.0 + step % 3 / 100 for step in range(60)])


@pytest.mark.parametrize(
    ("kind", "faulty", "sound"),
    [
        ("socket_fallback", connected("Socket", False), connected()),
        ("no_gpu_direct", connected(gpu_direct=False), connected(gpu_direct=None)),
        ("tp_across_nodes", on_hosts("a", "b"), on_hosts("a", "a")),
        ("tp_across_nodes", paced([1], gpus=32, tp=16), paced([1], gpus=32, tp=16, gpu="gb200")),
        ("tiny_messages", logged(calls=400, size_bytes=4096, call_ms=0.05), logged(calls=400, call_ms=0.05)),
        ("large_bubble", *(paced([1], gpus=8, pp=8, micro_batch=1, global_batch=batch) for batch in (8, 256))),
        ("step_drift", paced([1 + step / 200 for step in range(60)]), stalling()),
        ("periodic_stalls", stalling(10, 25, 40, 55), stalling(7, 9, 30, 58)),
        ("stalls", stalling(7, 9, 30, 58), stalling(0)),
        ("logger_cost", zero3(asynchronous=True), zero3(asynchronous=False)),
        ("overlap_setting", described(overlap_dp=False), described(overlap_dp=True)),
        ("unexplained_time", described(step_s=30.0), described()),
        ("exposed_communication", lockstep(transfer_ms=lambda group: 60), lockstep()),
        ("idle_gpu", lockstep(pause_ms=lambda rank, step: 90), lockstep()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_found_only_where_it_is(kind, faulty, sound):
    assert finding(api.analyze(faulty), kind).remedy
    assert kind not in kinds(api.analyze(sound))


def test_the_odd_host_is_singled_out():
    assert "sockets on b," in finding(api.analyze(connected("Socket", False)), "socket_fallback").message


def test_stalls_give_their_period_and_cost():
    found = finding(api.analyze(stalling(10, 25, 40, 55)), "periodic_stalls")
    assert found.message.startswith("Every 15 steps")
    assert found.lost_s == pytest.approx(4 * 3 / 59, rel=0.01)


def test_the_costliest_finding_comes_first():
    trace = lockstep(transfer_ms=lambda group: 200, compute_ms=lambda rank, step: 140 if rank == 2 else 100)
    assert kinds(api.analyze(trace)) == ["exposed_communication", "straggler"]


def dumps(last_calls, unrecorded=(), finished=False):
    """Every rank finishes calls 1 and 2, and then issues the operation that `last_calls` gives it, if any."""
    rows = [
        {"rank": rank, "group": 0, "sequence": number, "op": op, "size_bytes": MIB, "finished": number < 3 or finished}
        for rank, last in enumerate(last_calls)
        for number, op in enumerate(("broadcast", "all_reduce", last), 1)
        if op and rank not in unrecorded
    ]
    events = pl.DataFrame(rows).with_columns(finished=pl.col("finished") if finished is not None else None)
    ranks = pl.DataFrame({"rank": range(4), "recorded": [rank not in unrecorded for rank in range(4)]})
    return api.analyze(Trace.of(facts(gpus=4), events=events, ranks=ranks, groups=group_table(("dp", range(4)))))


@pytest.mark.parametrize("finished", [False, None])
def test_a_hang_names_the_missing_rank_and_the_last_common_call(finished):
    diagnosis = dumps(["all_gather", None, "all_gather", "all_gather"], finished=finished)
    (group,) = diagnosis.hang
    assert (group.last_common, group.stuck_at, group.waiting, group.missing) == (2, 3, [0, 2, 3], [1])
    assert ("Unless the log was cut short" in diagnosis.verdict[0]) == (finished is None)


def test_a_hang_names_the_mismatched_rank():
    (group,) = dumps(["all_gather", "all_gather", "all_reduce", "all_gather"]).hang
    assert [(each.call, each.ranks) for each in group.mismatched] == [("all_reduce of 1 MiB", [2])]
    assert group.missing == []


def test_a_missing_file_is_not_a_missing_rank():
    (group,) = dumps(["all_gather"] * 4, unrecorded=[1]).hang
    assert (group.missing, group.unrecorded) == ([], [1])


@pytest.mark.parametrize("finished", [True, None])
def test_a_job_that_finished_did_not_hang(finished):
    assert kinds(dumps(["all_gather"] * 4, unrecorded=[1], finished=finished)) == []


def test_the_hang_sample_opens_with_its_cause(cli, samples):
    text = cli.text("analyze", samples / "flight_recorder" / "synthetic_hang")
    assert text.startswith("The job hung: rank 5 never issued the all_gather")
