import csv
import statistics
from pathlib import Path

import pytest

from commtrace import api
from commtrace.hardware.cluster import Link
from commtrace.replay.collectives import collective_cost, fastest_s, placement_alone, placement_of
from commtrace.trace.facts import HARDWARE_FACTS
from commtrace.trace.operations import Op
from tests.collectives.clusters import GIB, MIB, busbw_gb_per_s, cluster, cost_alone

SWEEPS = Path(__file__).parents[2] / "benchmarks" / "measurements" / "collectives.csv"


def test_published_sweeps_are_predicted():
    errors = {"one node": [], "across": [], "small": []}
    for row in csv.DictReader(SWEEPS.read_text(encoding="utf-8").splitlines()):
        sizes, times_us = zip(*(point.split(":") for point in row["size_bytes:time_us"].split()), strict=True)
        times = api.collective(row["op"], sizes, {name: row.get(name) or None for name in HARDWARE_FACTS})
        for result, time_us in zip(times.results, times_us, strict=True):
            kind = "small" if result.size_bytes < 16 * MIB else "across" if times.nodes > 1 else "one node"
            errors[kind].append(abs(result.time_s * 1e6 / float(time_us) - 1))
    for kind, (median, p90) in {"one node": (0.04, 0.15), "across": (0.06, 0.35), "small": (0.18, 0.55)}.items():
        assert statistics.median(errors[kind]) < median
        assert statistics.quantiles(errors[kind], n=10)[-1] < p90


@pytest.mark.parametrize(
    ("op", "size_bytes", "gpus", "facts", "chosen"),
    [
        ("all_reduce", 1024, 8, {"gpu": "h100"}, ("ring", "LL", Link.SCALE_UP)),
        ("all_reduce", GIB, 8, {"gpu": "h100"}, ("NVLS", "Simple", Link.SCALE_UP)),
        ("all_reduce", GIB, 8, {"gpu": "a100"}, ("ring", "Simple", Link.SCALE_UP)),
        ("all_reduce", GIB, 4, {"gpu": "gh200"}, ("ring", "Simple", Link.SCALE_UP)),
        ("all_reduce", 1024, 1024, {"gpu": "a100"}, ("tree", "LL", Link.NETWORK)),
        ("all_reduce", 8 * GIB, 16, {"gpu": "h100"}, ("NVLS tree", "Simple", Link.SCALE_UP)),
        ("all_reduce", 8 * GIB, 64, {"gpu": "h100", "node_gbps": 400}, ("ring", "Simple", Link.NETWORK)),
        ("all_gather", MIB, 256, {"gpu": "h100", "gpus_per_node": 1}, ("PAT", "Simple", Link.NETWORK)),
        ("all_to_all", GIB, 16, {"gpu": "h100"}, ("direct", "Simple", Link.NETWORK)),
    ],
)
def test_choice_of_algorithm(op, size_bytes, gpus, facts, chosen):
    cost = cost_alone(op, size_bytes, gpus, **facts)
    assert (cost.algorithm, cost.protocol, cost.link) == chosen


def test_only_two_nodes_show_a_busbw_above_their_nics():
    facts = {"gpu": "a100", "node_gbps": 100}
    assert 18 < busbw_gb_per_s("all_reduce", GIB, 16, **facts) < 12.5 * 30 / 16
    assert 11 < busbw_gb_per_s("all_reduce", GIB, 64, **facts) < 12.5


def test_a_mesh_gives_a_pair_one_link_and_a_switch_all():
    assert 64 * 0.6 < busbw_gb_per_s("all_reduce", GIB, 2, gpu="mi300x") < 64
    assert 450 * 0.6 < busbw_gb_per_s("all_reduce", GIB, 2, gpu="h100") < 450


def test_eight_pcie_cards_reach_what_was_published_for_pcie_5():
    assert busbw_gb_per_s("all_reduce", GIB, 8, gpu="h100-pcie") == pytest.approx(25, rel=0.1)


def test_groups_side_by_side_share_the_nics():
    target = cluster(gpu="a100", node_gbps=100)
    one_of_eight = range(0, 64, 8)
    shared, alone = (
        collective_cost(target, Op.ALL_GATHER, GIB, place(one_of_eight, target))
        for place in (placement_of, placement_alone)
    )
    assert shared.wire_s == pytest.approx(8 * alone.wire_s)


def test_a_group_inside_an_nvl72_never_touches_the_network():
    slow, fast = (cost_alone("all_reduce", GIB, 72, gpu="gb200", node_gbps=rate) for rate in (1, 1600))
    assert slow == fast
    assert slow.link == Link.SCALE_UP


@pytest.mark.parametrize(("op", "group", "sent"), [("send_recv", [0, 96], 1), ("all_gather", range(0, 256, 64), 3 / 4)])
def test_a_gb200_that_crosses_domains_has_its_own_nic(op, group, sent):
    target = cluster(gpu="gb200")
    cost = collective_cost(target, Op(op), GIB, placement_of(group, target))
    assert cost.link == Link.NETWORK
    assert 20e9 < sent * GIB / cost.time_s < 50e9


def test_oversubscription_slows_what_leaves_the_rack():
    def slowdown(op, gpus, nodes_per_rack=4):
        facts = {"gpu": "h100", "nodes_per_rack": nodes_per_rack}
        thin, full = (cost_alone(op, 8 * GIB, gpus, oversubscription=by, **facts) for by in (4, 1))
        return thin.time_s / full.time_s

    assert slowdown("all_to_all", 32) == 1
    # Of a GPU's bytes, 3/4 leave the rack at a quarter of the rate, where 15/16 left the node.
    assert slowdown("all_to_all", 128) == pytest.approx(4 * (3 / 4) / (15 / 16), rel=0.1)
    assert slowdown("all_gather", 128) == pytest.approx(1)
    assert slowdown("all_gather", 128, nodes_per_rack=1) == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize(("node_gbps", "measured_s"), [(0.1, 0.6129), (0.4, 0.1549), (1.6, 0.0417)])
def test_gloo_on_a_shaped_link(node_gbps, measured_s):
    facts = {"backend": "gloo", "gpus_per_node": 1, "node_gbps": node_gbps}
    cost = cost_alone("all_reduce", 7 * MIB, 2, **facts)
    assert cost.time_s == pytest.approx(measured_s, rel=0.03)
    assert cost_alone("reduce_scatter", 7 * MIB, 2, **facts) == cost


def test_gloo_on_one_host_ignores_the_network():
    assert len({cost_alone("all_reduce", MIB, 4, backend="gloo", node_gbps=rate) for rate in (0.1, 100)}) == 1


def test_a_barrier_is_an_empty_all_reduce():
    assert cost_alone("barrier", GIB, 64, gpu="h100") == cost_alone("all_reduce", 0, 64, gpu="h100")


@pytest.mark.parametrize(
    ("op", "gpus", "expected_s"),
    [
        ("all_gather", 8, 7 / 8 / 450),
        ("all_reduce", 8, 1 / 450),
        ("all_reduce", 16, 1 / 50),
        ("all_gather", 32, 3 / 4 / 50),
        ("all_to_all", 16, 8 / 2 / 50),
        ("broadcast", 16, 1 / 50),
        ("barrier", 16, 0),
        ("all_reduce", 1, 0),
    ],
)
def test_the_floor_is_the_bytes_that_must_cross_over_the_sheet_rate(op, gpus, expected_s):
    target = cluster(gpu="h100", node_gbps=400)
    assert fastest_s(target, Op(op), 1e9, placement_of(range(gpus), target)) == pytest.approx(expected_s)
