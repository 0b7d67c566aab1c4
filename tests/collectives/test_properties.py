"""What holds on every cluster, calibrated or not, whichever algorithm wins."""

import math
from collections import Counter

import msgspec
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from commtrace.hardware.catalog import load_catalog
from commtrace.hardware.cluster import Calibration
from commtrace.replay.collectives import collective_cost, fastest_s, placement_alone, placement_of
from commtrace.trace.operations import Op
from tests.collectives.clusters import cluster

CATALOG = load_catalog()
ROUNDING = 1 + 1e-9
many = settings(max_examples=200)

factors = dict.fromkeys(set(Calibration.__struct_fields__) - {"measured"}, st.sampled_from([0.3, 1.0, 3.0]))
clusters = st.builds(
    cluster,
    calibration=st.none() | st.builds(Calibration, **dict(sorted(factors.items()))),
    gpu=st.sampled_from([None, *CATALOG.gpus]),
    gpus_per_node=st.sampled_from([None, 1, 2, 4, 8]),
    scale_up=st.sampled_from([None, "switch", "mesh", "pcie"]),
    fabric=st.sampled_from([None, *CATALOG.fabrics]),
    node_gbps=st.sampled_from([None, 0.1, 25, 100, 800, 12800]),
    oversubscription=st.sampled_from([None, 2, 8]),
    nodes_per_rack=st.sampled_from([None, 1, 4]),
    backend=st.sampled_from([None, None, "gloo"]),
)
groups = st.builds(
    lambda first, ranks, stride: range(first, first + ranks * stride, stride),
    st.integers(0, 80),
    st.sampled_from([1, 2, 3, 4, 8, 12, 16, 72, 100, 4096]),
    st.sampled_from([1, 1, 2, 3, 8, 64]),
)
ops = st.sampled_from(Op)
sizes = st.just(0) | st.integers(0, 36).map(lambda power: 2**power)
growth = st.sampled_from([1.001, 1.3, 2, 50])
placers = st.sampled_from([placement_of, placement_alone])


def time_s(target, op, size_bytes, group, place=placement_of):
    return collective_cost(target, op, size_bytes, place(group, target)).time_s


@many
@given(clusters, ops, sizes, groups, growth, placers)
@example(cluster(fabric="ethernet"), Op.ALL_REDUCE, 2**30, range(12), 2, placement_alone)
def test_more_bandwidth_is_never_slower(target, op, size_bytes, group, factor, place):
    replace = msgspec.structs.replace
    better = [
        replace(target, node_gbps=target.node_gbps * factor),
        replace(target, oversubscription=max(1.0, target.oversubscription / factor)),
    ]
    if gpu := target.gpu:
        better.append(replace(target, gpu=replace(gpu, scale_up_gb_per_s=gpu.scale_up_gb_per_s * factor)))
    before_s = time_s(target, op, size_bytes, group, place)
    assert all(time_s(other, op, size_bytes, group, place) <= before_s * ROUNDING for other in better)


def test_more_bandwidth_is_not_slower_where_the_choice_flips():
    targets = [cluster(gpu="h100", node_gbps=10 * 1.05**step) for step in range(140)]
    costs = [collective_cost(one, Op.ALL_REDUCE, 2**28, placement_of(range(64), one)) for one in targets]
    assert len({(cost.algorithm, cost.protocol) for cost in costs}) > 1
    assert [cost.time_s for cost in costs] == sorted((cost.time_s for cost in costs), reverse=True)


@many
@given(clusters, ops, sizes, groups, growth)
def test_a_larger_message_is_never_faster(target, op, size_bytes, group, factor):
    assert time_s(target, op, size_bytes, group) <= time_s(target, op, size_bytes * factor + 1, group) * ROUNDING


@many
@given(clusters, ops, sizes, groups, placers)
def test_no_transfer_beats_its_wire(target, op, size_bytes, group, place):
    placement = place(group, target)
    cost = collective_cost(target, op, size_bytes, placement)
    assert cost.wire_s * ROUNDING >= fastest_s(target, op, size_bytes, placement)
    assert math.isfinite(cost.time_s)
    assert cost.latency_s >= 0
    assert (cost.time_s > 0) == (len(group) > 1)


@many
@given(clusters, groups)
def test_a_range_is_placed_as_its_members_are(target, group):
    assume(target.domain_gpus == target.gpus_per_node)  # In a rack of 72, only a group's size counts.
    per_domain = Counter(rank // target.domain_gpus for rank in group)
    placement = placement_of(group, target)
    assert placement == placement_of(list(group), target)
    assert (placement.nodes, placement.nic_share) == (len(per_domain), min(per_domain.values()) / target.domain_gpus)
