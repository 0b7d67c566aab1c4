import numpy as np
import pytest

from commtrace import api
from commtrace.hardware.cluster import cluster_of
from commtrace.replay.contention.folding import real_groups, with_unrecorded_ranks
from commtrace.replay.contention.network import Usage, port_loads
from commtrace.replay.contention.placement import Request, choose_nodes
from commtrace.replay.schedulers import SCHEDULER_NAMES
from commtrace.replay.workload import Link, Route
from commtrace.trace.facts import Facts
from tests.replay.workloads import Sketch

MODEL = 'gpu = "a100-sxm-80gb"\nlayers = 4\nhidden = 2048\nseq = 1024\ngpus = 16\nglobal_batch = 16\n'
BLOCKING = MODEL + "overlap_dp = false\nbucket_bytes = 1e9\n"
CLUSTER = '[cluster]\ngpu = "a100-sxm-80gb"\nnodes = 8\nnodes_per_rack = 4\nnode_gbps = 200\noversubscription = 4\n'


@pytest.fixture
def jobs_file(write):
    """Each job is the lines of its table. `input` and `steps` have defaults."""

    def jobs_file(*jobs, model=MODEL, cluster=CLUSTER):
        write(model, "model.toml")
        defaults = {"input": 'input = "model.toml"\n', "steps": "steps = 3\n"}
        tables = ("".join(line for key, line in defaults.items() if f"{key} =" not in job) + job for job in jobs)
        return write(cluster + "".join(f"[[job]]\n{table}\n" for table in tables), "jobs.toml")

    return jobs_file


def outcome(path, scheduler="fair", **options):
    return api.contend(path, scheduler=scheduler, **options).outcomes[0]


def replayed(path, **what_if):
    return api.replay(path.with_name("model.toml"), {"node_gbps": 200, "nodes_per_rack": 4} | what_if)


@pytest.mark.parametrize("layout", ["zero = 3", "tp = 2\npp = 2\nzero = 1", "experts = 16\nep = 16"])
def test_a_job_in_one_rack_takes_the_step_that_replay_gives(jobs_file, layout):
    path = jobs_file("", model=MODEL + layout)
    (job,), prediction = outcome(path).jobs, replayed(path)
    assert (job.step_s, job.alone_step_s) == pytest.approx((prediction.step_s, prediction.step_s))
    assert job.exposed_comm_s == pytest.approx(prediction.exposed_comm_s)
    assert job.usd == pytest.approx(3 * prediction.usd_per_step)


def test_two_equal_jobs_on_one_uplink_each_get_half(jobs_file):
    path = jobs_file("nodes = [0, 4]", "nodes = [1, 5]", model=BLOCKING)
    shared, alone = outcome(path), outcome(jobs_file("nodes = [0, 4]", model=BLOCKING))
    wire_s = alone.links[0].utilisation * alone.makespan_s / 3
    assert wire_s == pytest.approx(replayed(path).exposed_comm_s, rel=0.1)
    assert [job.step_s for job in shared.jobs] == pytest.approx([alone.jobs[0].step_s + wire_s] * 2)
    assert shared.links[0].name == "rack 0 downlink"
    assert list(shared.links[0].utilisation_by_job.values()) == pytest.approx([3 * wire_s / shared.makespan_s] * 2)


def test_oversubscription_is_charged_once(jobs_file):
    def exposed_s(oversubscription):
        cluster = CLUSTER.replace("oversubscription = 4", f"oversubscription = {oversubscription}")
        return outcome(jobs_file("nodes = [0, 4]", model=BLOCKING, cluster=cluster)).jobs[0].exposed_comm_s

    # At 4:1 a rack of 4 has one node's bandwidth, which is all that one ring needs.
    assert exposed_s(4) == pytest.approx(exposed_s(1))
    assert exposed_s(8) == pytest.approx(2 * exposed_s(4), rel=0.05)


def test_jobs_on_halves_of_the_same_nodes_share_their_nics(jobs_file):
    halves = outcome(jobs_file(*["gpus_per_node = 4\nnodes = [0, 1, 2, 3]"] * 2, model=BLOCKING))
    assert [job.wait_s for job in halves.jobs] == [0, 0]
    assert halves.worst_slowdown > 1.2
    assert halves.links[0].kind == "nic"


def test_jobs_in_different_racks_do_not_meet(jobs_file):
    contention = api.contend(jobs_file("nodes = [0, 1]", "nodes = [4, 5]"))
    assert contention.outcomes[0].worst_slowdown == pytest.approx(1)
    assert "No two jobs meet" in contention.warnings[0]


def test_jobs_wait_in_arrival_order_and_none_jumps_the_queue(jobs_file):
    big = "what_if = { gpus = 48 }\n"
    small, first, second = outcome(jobs_file("arrival_s = 0.02", big, big + 'arrival_s = "10ms"')).jobs
    assert first.start_s == 0
    assert second.start_s == small.start_s == first.end_s
    assert small.wait_s == pytest.approx(first.end_s - 0.02)
    assert not set(small.nodes) & set(second.nodes)


def test_totals_follow_from_the_jobs(jobs_file):
    result = outcome(jobs_file('placement = "spread"', 'placement = "spread"\nsteps = 700\narrival_s = 0.1'))
    held_s = sum(job.end_s - job.start_s for job in result.jobs)
    assert result.gpu_utilisation == pytest.approx(703 * result.jobs[0].compute_s / held_s)
    assert result.usd == pytest.approx(16 * held_s / 3600 * api.hardware().usd_per_gpu_hour("a100-sxm-80gb"))
    long = result.jobs[1]
    assert len(long.stretch_ends_s) == 500
    assert long.stretch_ends_s[-1] == long.end_s == result.makespan_s
    assert long.stretch_steps_s[0] > long.stretch_steps_s[-1] == pytest.approx(long.alone_step_s)


RANDOM_JOBS = [
    'placement = "random"\nwhat_if = { tp = 2, zero = 3 }',
    'placement = "random"\nwhat_if = { tp = 4, zero = 1, gpus = 32 }\narrival_s = 0.01',
    'placement = "random"\nwhat_if = { tp = 2, pp = 2 }\narrival_s = 0.03',
    'placement = "random"',
]


def test_a_seed_repeats_exactly_and_another_places_differently(jobs_file):
    def run(seed):
        return api.contend(jobs_file(*RANDOM_JOBS, cluster=f"seed = {seed}\n{CLUSTER}"), scheduler="sincronia")

    assert run(1) == run(1)
    assert [job.nodes for job in run(1).outcomes[0].jobs] != [job.nodes for job in run(2).outcomes[0].jobs]


@pytest.mark.parametrize("options", [{}, {"weighting": "idle", "compression": True}, {"weighting": "remaining-less"}])
def test_folded_and_unfolded_give_the_same_result(jobs_file, options):
    path = jobs_file(*RANDOM_JOBS, cluster=CLUSTER.replace("nodes = 8", "nodes = 10").replace("rack = 4", "rack = 2"))
    folded, unfolded = (
        api.contend(path, scheduler="sincronia" if options else "all", unfold=u, **options) for u in (False, True)
    )
    for one, other in zip(folded.outcomes, unfolded.outcomes, strict=True):
        assert other.transfer_events > 1.5 * one.transfer_events
        assert one.worst_slowdown > 1.05
        for name in ("end_s", "alone_step_s", "plain_bytes", "compressed_bytes"):
            expected = [getattr(job, name) for job in one.jobs]
            assert [getattr(job, name) for job in other.jobs] == pytest.approx(expected), one.scheduler


def nodes_for(placement, count, free_gpus, gpus=8):
    chosen = choose_nodes(Request(placement, np.full(count, gpus), (), (0, 0)), np.array(free_gpus), 4)
    return chosen if chosen is None else chosen.tolist()


def test_placements():
    free_gpus = [8, 8, 8, 8, 0, 8, 4, 8, 8, 0, 0, 0]
    assert nodes_for("packed", 2, free_gpus) == [5, 7]
    assert nodes_for("packed", 5, free_gpus) == [0, 1, 2, 3, 5]
    assert nodes_for("packed", 1, [8, 8, 4, 8], gpus=4) == [2]
    assert nodes_for("spread", 4, free_gpus) == [0, 1, 5, 8]
    assert nodes_for("random", 7, free_gpus) == [0, 1, 2, 3, 5, 7, 8]
    assert nodes_for("random", 8, free_gpus) is None


def loads_of(route, nodes, all_to_all=False):
    """On nodes of two GPUs, in racks of two whose uplinks carry one node's worth."""
    cluster = cluster_of(Facts(gpus_per_node=2, nodes_per_rack=2, oversubscription=2), api.hardware())
    loads = port_loads(route, Usage(0.5, all_to_all), np.repeat(nodes, 2), cluster)
    return {port.name: load for port, load in loads.items() if port.number == 0}


def test_a_ring_loads_an_uplink_once_for_each_time_that_it_leaves_the_rack():
    ring = Route("dp", Link.NETWORK, (0,), range(8))
    assert loads_of(ring, [0, 1, 2, 3]) == {"node 0 NICs": 1, "rack 0 uplink": 1, "rack 0 downlink": 1}
    assert loads_of(ring, [0, 2, 1, 3])["rack 0 uplink"] == 2
    assert loads_of(ring, [0, 1, 2, 3], all_to_all=True)["rack 0 uplink"] == pytest.approx(2 * 4 / 6)


def test_a_send_loads_one_direction_and_a_group_inside_a_node_nothing():
    assert loads_of(Route("pp", Link.NETWORK, (0,), (0, 2), (range(2),)), [0, 2]) == {
        "node 0 NICs": 1,
        "rack 0 uplink": 1,
    }
    assert loads_of(Route("tp", Link.SCALE_UP, (0,), (0, 1), (range(0, 4, 2),)), [0, 2]) == {}


def test_groups_that_were_not_recorded_load_the_network_too():
    sketch = Sketch()
    sketch.transfer([0], 1.0)
    sketch.transfer([1], 1.0)
    workload = sketch.workload()
    workload.routes[:] = [route._replace(members=range(rank, 8, 4)) for rank, route in enumerate(workload.routes)]
    groups = [group for route in with_unrecorded_ranks(workload, 8).routes for group in real_groups(route).tolist()]
    assert sorted(groups) == [[0, 4], [1, 5], [2, 6], [3, 7]]


def test_the_example_runs_under_every_scheduler_and_they_differ(cli, samples):
    document = cli.json("contend", samples / "contention" / "jobs.toml", "--scheduler", "all")
    by_name = {each["scheduler"]: each for each in document["outcomes"]}
    assert tuple(by_name) == SCHEDULER_NAMES
    assert len({round(each["mean_slowdown"], 3) for each in by_name.values()}) == len(by_name)
    assert max(by_name, key=lambda name: by_name[name]["gpu_utilisation"]) == "crux"
    assert by_name["varys"]["mean_slowdown"] < by_name["fair"]["mean_slowdown"]
    assert by_name["fair"]["jobs"][-1]["wait_s"] > 0


def test_a_profiler_trace_and_a_log_are_jobs_too(jobs_file, samples):
    trace = f"input = '{samples / 'profiler' / 'synthetic_gpu_8rank'}'\ngpus_per_node = 4\nplacement = 'spread'"
    log = f"input = '{samples / 'megatron' / 'synthetic_gpt18b_2021_64gpu.log'}'\nplacement = 'spread'\nsteps = 1"
    jobs = outcome(jobs_file(trace, log, cluster=CLUSTER.replace("nodes = 8", "nodes = 12")), "sincronia").jobs
    assert [job.gpus for job in jobs] == [8, 64]
    assert all(job.plain_bytes > 0 and job.exposed_comm_s > 0 for job in jobs)


def test_compression_is_labelled_lossy(cli, jobs_file):
    path = jobs_file(*['placement = "spread"'] * 2)
    result = cli.run("contend", path, "--scheduler", "sincronia", "--compression")
    assert "sincronia (lossy)" in result.stdout and "compressed" in result.stdout
    assert "Compression is lossy" in result.stderr
    assert max(map(len, cli.text("contend", path, "--scheduler", "all").splitlines())) <= 100


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("stepz = 3", "unknown key 'stepz' (did you mean steps?)"),
        ("steps = 0", "steps must be a whole number from 1, not 0"),
        ("steps = 1_000_000_000_000", "steps = 1000000000000 would replay"),
        ("arrival_s = -1", "arrival_s must be seconds from 0"),
        ('arrival_s = "soon"', "arrival_s: 'soon' is not a duration"),
        ("arrival_s = inf", "arrival_s: inf is not a duration"),
        ('placement = "tight"', "unknown placement 'tight'"),
        ('placement = "packed"\nnodes = [0, 1]', "nodes and placement"),
        ("nodes = [0]", "nodes lists 1, but its 16 GPUs at 8 a node need 2 nodes"),
        ("nodes = [0, 8]", "nodes names node 8, but the cluster's are 0 to 7"),
        ("nodes = [3, 3]", "nodes names node 3 twice"),
        ("gpus_per_node = 16", "gpus_per_node = 16, but a node has 8"),
        ("what_if = { gpus = 128 }", "its 128 GPUs at 8 a node need 16 nodes, and the cluster has 8"),
        ("what_if = { node_gbps = 1 }", "what_if: node_gbps is the same for all jobs"),
        ("assume = { tpp = 2 }", "assume: unknown fact 'tpp'"),
        ('input = "absent.log"', "absent.log"),
    ],
)
def test_a_bad_job_is_named_with_its_key(cli, jobs_file, job, message):
    error = cli.error("contend", jobs_file("", f'name = "second"\n{job}'))
    assert "jobs.toml: job second: " in error
    assert message in error


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("", "the key cluster is missing"),
        ("version = 2\n" + CLUSTER, "reads jobs files of version 1"),
        ("[cluster]\n", "[cluster]: the key nodes is missing"),
        (CLUSTER + "racks = 2\n", "[cluster]: unknown key 'racks'"),
        ('[cluster]\nnodes = 4\ngpu = "gb200"\n', "describe a whole domain as one node"),
    ],
)
def test_a_bad_cluster_is_named(cli, jobs_file, cluster, message):
    assert message in cli.error("contend", jobs_file("", cluster=cluster))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scheduler syncronia", "unknown scheduler 'syncronia' (did you mean sincronia?)"),
        ("--scheduler sincronia --weighting heavy", "unknown weighting 'heavy'"),
        ("--scheduler varys --weighting idle", "varys has no weights"),
        ("--compression", "fair has no priorities"),
        ("--chunk-size 0", "a chunk size of 0 bytes"),
        ("--scheduler all --chunk-size 1", "a chunk size of 1 B would make"),
    ],
)
def test_a_bad_scheduler_or_option_is_a_wrong_call(cli, jobs_file, flags, message):
    assert message in cli.error("contend", jobs_file(""), *flags.split(), status=2)


def test_a_job_takes_its_facts_from_files_and_is_told_of_the_logger(jobs_file, samples):
    log = samples / "deepspeed" / "synthetic_zero3_64gpu.log"
    contention = api.contend(jobs_file(f"input = '{log}'\nassume = '{log.with_suffix('.toml')}'"))
    assert not any("guessed seq" in line for line in contention.assumptions)
    assert any(line.startswith("#1: DeepSpeed's logger blocks") for line in contention.warnings)


def test_a_job_is_asked_for_facts_in_the_files_own_terms(cli, jobs_file):
    error = cli.error("contend", jobs_file("", model='gpu = "a100"\ngpus = 16\nglobal_batch = 16'))
    assert "add assume = { params = ..., seq = ... }" in error


def test_a_run_that_was_never_measured_gets_no_warning_about_its_recording(jobs_file):
    assert (
        api.contend(
            jobs_file(*['placement = "spread"'] * 2), scheduler="sincronia", weighting="Remaining_More"
        ).warnings
        == []
    )
