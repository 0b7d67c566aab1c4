import itertools

import numpy as np
import pytest

from commtrace.replay.engine import run
from commtrace.replay.engine.board import JOB
from commtrace.replay.engine.job import Job
from commtrace.replay.engine.simulation import Simulation, board_of
from commtrace.replay.engine.state import SENDING
from commtrace.replay.schedulers import SCHEDULER_NAMES, WEIGHTINGS, Options, alike_alone, engine_for, policies_for
from commtrace.replay.schedulers.sincronia import bssi
from commtrace.runtime.errors import UsageError
from tests.replay.scheduled_reference import reference_marks_s
from tests.replay.workloads import Sketch

GB = 10**9  # A sketched transfer carries one for each second of its wire time.


def bssi_order(demands, weights):
    demands, jobs = np.array(demands, float), np.zeros(len(weights), JOB)
    jobs["note"] = weights
    board = board_of(jobs, demands > 0, 0)
    board.demand_s[:], board.total_s[: demands.shape[1]] = demands.T, demands.sum(axis=0)
    bssi(board)
    return np.argsort(jobs["priority"]).tolist()


def weighted_completion(demands, weights, order):
    """Each port serves the jobs in order, and a job ends when its last port does."""
    demands = np.array(demands)[list(order)]
    return (np.cumsum(demands, axis=0) * (demands > 0)).max(axis=1) @ np.array(weights)[list(order)]


def best_completion(demands, weights):
    return min(weighted_completion(demands, weights, order) for order in itertools.permutations(range(len(weights))))


@pytest.mark.parametrize(
    ("demands", "weights", "order", "cost", "optimum"),
    [
        ([[4], [2], [6]], [1, 1, 6], "CBA", 56, 56),
        ([[4, 0, 4], [5, 0, 0], [0, 4, 4], [0, 0, 6]], [2, 2, 4, 1], "CBAD", 58, 58),
        ([[0, 3, 0], [7, 7, 7], [0, 0, 6], [0, 2, 0]], [3, 4, 3, 3], "DABC", 108, 91),
    ],
)
def test_bssi_gives_the_worked_orders_and_costs(demands, weights, order, cost, optimum):
    found = bssi_order(demands, weights)
    assert "".join("ABCD"[job] for job in found) == order
    assert weighted_completion(demands, weights, found) == cost
    assert best_completion(demands, weights) == optimum


def test_bssi_stays_within_four_times_the_optimum():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(150):
        jobs = rng.integers(3, 6)
        demands, weights = rng.integers(0, 8, (jobs, 3)) * (rng.random((jobs, 3)) < 0.7), rng.integers(1, 7, jobs)
        demands[:, 0] += demands.sum(axis=1) == 0
        ratios.append(
            weighted_completion(demands, weights, bssi_order(demands, weights)) / best_completion(demands, weights)
        )
    assert 1 < max(ratios) <= 4
    assert np.mean(ratios) < 1.05


def test_bssi_never_selects_a_weightless_job_on_a_port_that_it_does_not_use():
    assert bssi_order([[9, 0], [0, 1], [2, 0]], [1, 0, 1]) == [1, 2, 0]


def policy_of(name, **options):
    return policies_for(name, Options(**options))[name]


def started(entries, policy):
    """The simulation once the last job has arrived."""
    simulation = Simulation([Job(workload, passes) for workload, _, _, passes in entries], policy)
    order = sorted(range(len(entries)), key=lambda job: entries[job][2])
    for job in order:
        workload, port_loads, arrival_s, _ = entries[job]
        while simulation.now_s < arrival_s:
            simulation.advance(arrival_s)
        simulation.start(job, port_loads, [route.load for route in workload.routes])
    return simulation


def simulated(entries, policy):
    simulation = started(entries, policy)
    while simulation.passes_done < sum(passes for *_, passes in entries):
        simulation.advance()
    return simulation


def ends_s(entries, name, **options):
    simulation = simulated(entries, policy_of(name, **options))
    return [simulation.marks_s(job)[-1] for job in range(len(entries))]


def sender(wire_s, ports=("link",), arrival_s=0.0, compute_s=0.0, latency_s=0.0, movable=True):
    """A job of one transfer, beside which it may compute."""
    sketch = Sketch()
    sketch.compute(0, compute_s)
    sketch.transfer([0], wire_s, latency_s, stream="side", movable=movable)
    return sketch.workload(), [dict.fromkeys(ports, 1.0)], arrival_s, 1


def random_entries(seed, together=False):
    rng, entries = np.random.default_rng(seed), []
    for _ in range(rng.integers(2, 5)):
        sketch, port_loads = Sketch(), []
        for _ in range(rng.integers(4, 10)):
            after = rng.integers(0, len(sketch.ops), rng.integers(0, 2)).tolist() if sketch.ops else []
            if rng.random() < 0.35:
                sketch.compute(int(rng.integers(2)), rng.uniform(0.1, 2), after, rng.choice([0, rng.random() / 5]))
                continue
            ranks, stream = [[0], [1], [0, 1], [0, 1]][rng.integers(4)], rng.choice(["main", "side", "side", "third"])
            load, movable = rng.choice([1.0, 1.0, 0.4]), stream != "main" and rng.random() < 0.9
            sketch.transfer(ranks, rng.uniform(0.1, 3), rng.random() / 10, after, stream, load, movable)
            ports = rng.choice(4, rng.integers(0, 4), replace=False).tolist()
            port_loads.append({port: rng.uniform(0.3, 1.3) for port in ports})
        entries.append((sketch.workload(), port_loads, 0.0 if together else 3 * rng.random(), int(rng.integers(1, 3))))
    return entries


VARIANTS = [
    *((name, {}) for name in SCHEDULER_NAMES),
    *(("sincronia", {"weighting": weighting}) for weighting in WEIGHTINGS[1:]),
    ("sincronia", {"admission": "exclusive"}),
    ("sincronia", {"compression": True}),
    ("deficit-round-robin", {"admission": "open"}),
    ("fair", {"chunk_bytes": GB}),
    ("varys", {"ordering": "need", "admission": "exclusive", "compression": True}),
]


def variant(name, options):
    return policy_of(name, **({"chunk_bytes": GB} if policy_of(name).chunk_bytes else {}) | options)


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_every_scheduler_agrees_with_the_plain_reference(name, options):
    policy = variant(name, options)
    for seed in range(10):
        entries = random_entries(seed)
        simulation = simulated(entries, policy)
        for job, marks_s in enumerate(reference_marks_s(entries, name, policy)):
            assert simulation.marks_s(job) == pytest.approx(marks_s, rel=1e-7), seed


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_bytes_are_conserved(name, options):
    entries = random_entries(20)
    simulation = simulated(entries, variant(name, options))
    for job, (workload, port_loads, _, passes) in enumerate(entries):
        run_, crossing = simulation.state.runs[job], np.array([bool(loads) for loads in port_loads])
        size_bytes = passes * workload.transfers.size_bytes[crossing].sum()
        assert run_["plain_bytes"] + run_["compressed_bytes"] == pytest.approx(size_bytes)
        served_bytes = simulation.ways(job)["served_s"][crossing].sum() * GB
        assert served_bytes == pytest.approx(run_["plain_bytes"] + run_["compressed_bytes"] / 4)
    assert bool(simulation.state.runs["compressed_bytes"].sum()) == ("compression" in options)


def flows_of(simulation):
    if (flights := simulation._flights) is None:
        return simulation.state.flows[: simulation.state.clock[0]["flows"]]
    chained = [transfer for transfer in flights.lanes["first_flow"] if transfer >= 0]
    for transfer in chained:
        chained += [flights.flows[transfer]["next"]] * bool(flights.flows[transfer]["next"] >= 0)
    flows = flights.flows[chained]
    flows["speed"] = flights.lanes["speed"][flows["route"]]
    return flows


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_no_link_is_overfull_and_none_that_a_flow_could_use_is_idle(name, options):
    entries, policy, slowed = random_entries(21, together=True), variant(name, options), 0
    loads = [
        {(job, rank): route.load for rank in route.senders} | ports
        for job, (workload, port_loads, _, _) in enumerate(entries)
        for route, ports in zip(workload.routes, port_loads, strict=True)
    ]
    simulation = started(entries, policy)
    while simulation.passes_done < sum(passes for *_, passes in entries):
        if simulation.advance(simulation.now_s + 0.0537):
            continue
        flows = flows_of(simulation)
        sending, used = flows[flows["stage"] == SENDING], {}
        for flow in sending:
            for link, load in loads[flow["route"]].items():
                used[link] = used.get(link, 0) + load * flow["speed"]
        assert max(used.values(), default=0) <= 1 + 1e-9
        for flow in sending[sending["speed"] < 1 - 1e-9]:
            assert max(used[link] for link in loads[flow["route"]]) == pytest.approx(1)
            slowed += 1
        if policy.admission == "open" and not policy.rounds:
            assert (flows["left_s"] > 0).all()  # Nothing on offer is held back.
    assert slowed


@pytest.mark.parametrize("name", ["fair", "ready-and-go", "bytescheduler", "varys", "crux"])
def test_two_equal_jobs_on_one_link_each_get_half(name):
    assert ends_s([sender(1.0), sender(1.0)], name) == pytest.approx([2.0, 2.0])


@pytest.mark.parametrize("name", SCHEDULER_NAMES)
def test_a_link_is_never_idle_while_jobs_without_latency_want_it(name):
    assert max(ends_s([sender(1.0), sender(0.5, arrival_s=0.2), sender(2.0)], name)) == pytest.approx(3.5)


@pytest.mark.parametrize("name", ["varys", "sincronia"])
def test_a_short_arrival_overtakes_a_transfer_in_flight(name):
    entries = [sender(4.0), sender(1.0, arrival_s=1.0)]
    assert ends_s(entries, name, chunk_bytes=10 * GB) == pytest.approx([5.0, 2.0])


def test_crux_serves_the_job_that_computes_most_first():
    assert ends_s([sender(1.0, compute_s=0.1), sender(2.0, compute_s=1.0)], "crux") == pytest.approx([3.0, 2.0])


def test_the_head_of_the_exclusive_queue_blocks_a_job_whose_link_is_free():
    entries = [sender(2.0, "a"), sender(1.0, "a", 0.1), sender(1.0, "b", 0.2)]
    assert ends_s(entries, "fifo-exclusive") == pytest.approx([2.0, 3.0, 3.0])


def test_round_robin_alternates_chunks_and_starts_with_the_later_job():
    assert ends_s([sender(2.0), sender(2.0)], "deficit-round-robin", chunk_bytes=GB) == pytest.approx([4.0, 3.0])


@pytest.mark.parametrize(("weighting", "expected_s"), [("none", [5.0, 3.0]), ("remaining-less", [4.0, 5.0])])
def test_weights_decide_between_a_new_transfer_and_one_under_way(weighting, expected_s):
    entries = [sender(4.0), sender(1.0, arrival_s=2.0)]
    assert ends_s(entries, "sincronia", weighting=weighting, chunk_bytes=10 * GB) == pytest.approx(expected_s)


def test_compression_quarters_all_but_the_top_priority_after_a_delay():
    entries = [sender(1.0, "a"), sender(2.0, "b")]
    expected_s = [1.0, 2 * GB / 4 / 44.52552017e9 + 0.5]
    assert ends_s(entries, "sincronia", compression=True, chunk_bytes=10 * GB) == pytest.approx(expected_s)


def test_a_blocking_transfer_is_never_held_back_or_split():
    entries = [sender(2.0), sender(2.0, latency_s=0.5, movable=False)]
    assert ends_s(entries, "fifo-exclusive", chunk_bytes=GB)[1] == pytest.approx(0.5 + 3.0 + 0.5)


def test_every_chunk_pays_the_latency():
    workload, *_ = sender(2.5, latency_s=0.1)
    assert engine_for("fair", GB)(workload).step_s == pytest.approx(2.5 + 3 * 0.1)


def backward_then_forward():
    """Two layers. The last one's large gradient is ready first, and needed last."""
    sketch = Sketch()
    last = sketch.transfer([0], 4.0, after=[sketch.compute(0, 1.0)], stream="side", movable=True)
    first = sketch.transfer([0], 1.0, after=[sketch.compute(0, 0.5)], stream="side", movable=True)
    sketch.compute(0, 3.0, after=first)
    sketch.compute(0, 1.0, after=last)
    return sketch.workload()


def test_the_earliest_needed_goes_first_once_the_current_chunk_ends():
    workload = backward_then_forward()
    assert run(workload).step_s == 1 + 4 + 1 + 3 + 1
    timeline = engine_for("bytescheduler", GB)(workload)
    assert timeline.end_s.tolist() == pytest.approx([1.0, 6.0, 1.5, 3.0, 6.0, 7.0])


def test_waiting_for_a_streams_last_transfer_still_waits_for_those_before_it():
    sketch = Sketch()
    sketch.transfer([0], 4.0, stream="side", movable=True)
    last = sketch.transfer([0], 1.0, stream="side", movable=True)
    sketch.compute(0, 3.0, after=last)
    assert engine_for("bytescheduler", GB)(sketch.workload()).step_s == pytest.approx(4 + 1 + 3)


def test_schedulers_said_to_be_alike_for_one_job_are():
    options = Options(chunk_bytes=GB)
    policies = policies_for("all", options)
    for workload, *_ in (*random_entries(1), *random_entries(2), (backward_then_forward(),)):
        entry = (workload, [{}] * len(workload.routes), 0.0, 1)
        for names in alike_alone(workload, options):
            steps_s = [simulated([entry], policies[name]).marks_s(0)[-1] for name in names]
            assert steps_s == pytest.approx(
                [engine_for(names[0], policies[names[0]].chunk_bytes)(workload).step_s] * len(names)
            )


def test_no_scheduler_can_differ_when_everything_blocks():
    assert alike_alone(sender(1.0, movable=False)[0]) == [SCHEDULER_NAMES]


def test_a_chunk_size_that_makes_billions_of_events_is_refused():
    with pytest.raises(UsageError, match="chunk size of 1 B would make 4,999,999,999 more"):
        engine_for("sincronia", 1)(sender(5.0)[0])
