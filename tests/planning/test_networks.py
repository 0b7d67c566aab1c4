import itertools
import random

import pytest
from pytest import approx

from commtrace import api
from commtrace.hardware.fat_tree import fat_tree

ONE = {"node_gbps": 3200, "oversubscription": 1, "topology": "clos"}
EXPERTS = {"experts": 16, "top_k": 2, "ep": 16, "tp": 1, "pp": 1, "layers": 8, "step_s": None}
FAR = {"sites": 2, "site_gbps": 10, "site_km": 1000}


@pytest.mark.parametrize(
    ("ends", "oversubscription", "parts"),
    [
        (64, 1, (1, 64)),
        (65, 1, (3 + 2, 130)),
        (2048, 1, (64 + 32, 4096)),
        (4096, 1, (128 + 128 + 64, 3 * 4096)),
        (3072, 3, (64 + 16, 3072 + 1024)),  # 48 ports down and 16 up.
    ],
)
def test_a_fat_tree_of_64_ports_is_counted_by_hand(ends, oversubscription, parts):
    assert fat_tree(ends, 64, oversubscription) == parts


def test_rails_and_sites_are_networks_of_their_own(run):
    def switches(**asked):
        return api.network(run(), {"gpu": "h100", "gpus": 4096} | ONE | asked).least.switches

    assert (switches(), switches(topology="rail-only"), switches(**FAR, across="dp")) == (320, 8 * 24, 2 * 96)


def test_what_cannot_be_built_is_listed_or_refused(run):
    asked = {"gpus": 256} | ONE
    answer = api.network(run(), asked | {"node_gbps": "400,3200"}, switch_ports=8)
    assert [one.settings["node_gbps"] for one in answer.refused] == [3200] and len(answer.designs) == 1
    with pytest.raises(api.InputError, match=r"256 NICs are more than three tiers of 8 ports hold \(128\)"):
        api.network(run(), asked, switch_ports=8)
    with pytest.raises(api.InputError, match="3 sites do not divide dp = 4, and 3 sites do not divide pp = 2"):
        api.replay(run(), FAR | {"sites": 3})


def test_a_step_up_breaks_even_where_both_cost_the_same(run):
    first, second = api.network(run(), ONE | {"node_gbps": "25,400"}).ladder
    assert (2.70 + second.break_even_usd_per_gpu_hour) * second.design.step_s == approx(2.70 * first.design.step_s)


def test_the_network_is_written_off_over_its_life(run):
    design = api.network(run(), ONE, switch_usd=20_000, link_usd=1000, life="1000h").cheapest
    assert design.network_usd == 20_000 + 16 * 1000
    usd_per_step = (16 * 2.70 + 36) * design.step_s / 3600
    assert design.usd_per_billion_tokens == approx(usd_per_step / (64 * 2048) * 1e9)


def test_each_design_names_its_limit(run):
    def limit(**asked):
        asked = {"gpus": 256, "nodes_per_rack": 1} | ONE | asked
        return api.network(run(**EXPERTS), asked, switch_ports=16).least.limit

    limits = limit(node_gbps=800), limit(node_gbps=6400), limit(node_gbps=800, oversubscription=4), limit(**FAR)
    assert limits == ("NIC", "PCIe", "uplink", "site link")


@pytest.mark.parametrize("seed", range(6))
def test_a_better_network_is_never_slower(run, seed):
    pick = random.Random(seed).choice
    facts = pick([{}, EXPERTS, {"framework": "deepspeed", "zero": 3, "tp": 1, "pp": 1}, {"overlap_dp": True, "vpp": 2}])
    asked = {"gpus": pick([64, 256]), "nodes_per_rack": pick([1, 4]), "gpu": pick(["a100", "h100", "mi300x"])}
    designs = api.network(run(**facts), asked, switch_ports=16).designs
    for one, other in itertools.permutations(designs, 2):
        is_no_worse = one.node_gbps >= other.node_gbps and one.oversubscription <= other.oversubscription
        if is_no_worse and one.topology in ("clos", other.topology):
            assert one.step_s <= other.step_s * (1 + 1e-9)


def test_rails_slow_only_the_all_to_all(run):
    def slowdown(**facts):
        steps_s = [api.replay(run(**facts), {"topology": name}).step_s for name in ("rail-only", "clos")]
        return steps_s[0] / steps_s[1]

    assert slowdown() == 1 < slowdown(**EXPERTS) < 1.1


@pytest.mark.parametrize(
    ("facts", "bytes_per_weight"),
    [
        ({}, 4 / 2 + 2 / 2),  # Half of the fp32 gradients, and half of the weights.
        ({"zero": 0}, 4),  # Half of the gradients, twice.
        ({"framework": "deepspeed", "tp": 1, "zero": 1}, 2 + 2 * 15 / 16),  # An all-reduce, and a flat ring.
    ],
)
def test_what_crosses_between_replicas_is_worked_out_by_hand(run, facts, bytes_per_weight):
    path = run(**facts, pp=1)
    prediction, params = api.replay(path, FAR | {"across": "dp"}), api.parse(path).to_json()["run"]["params"]
    assert prediction.sites.bytes_per_step == approx(bytes_per_weight * params, rel=0.01)
    assert prediction.sites.link_s < prediction.step_s < 1.05 * prediction.sites.link_s + 2.6


@pytest.mark.parametrize(("vpp", "crossings"), [(1, 1), (2, 3), (4, 7)])
def test_interleaving_multiplies_what_crosses_between_stages(run, vpp, crossings):
    traffic = api.replay(run(vpp=vpp), FAR | {"across": "pp"}).sites
    embedding_bytes = 4 * 50304 * 4096 * 4  # Each of four replicas sums its tied embedding's fp32 gradient.
    assert traffic.bytes_per_step == approx(crossings * 64 * 2048 * 4096 * 2 + embedding_bytes)


def test_the_better_split_is_taken_and_explained(run):
    left_open, by_dp = api.replay(run(), FAR), api.replay(run(gpus=32, global_batch=128), FAR | {"across": "dp"})
    assert left_open.sites.across == "pp" and left_open.step_s < by_dp.step_s
    assert any(line.startswith("The sites split pp: ") for line in left_open.assumptions)
    assert "several sites" in left_open.errors


def test_a_log_of_timed_calls_crosses_sites_too(samples):
    log = [samples / f"deepspeed/synthetic_zero3_64gpu.{suffix}" for suffix in ("log", "toml")]
    prediction = api.replay(log, FAR)
    assert prediction.builder == "events" and prediction.step_s == approx(prediction.sites.link_s, rel=0.1)


def test_a_faster_network_wins_a_plan_only_with_a_price(plan):
    space = {"node_gbps": "1600,3200"}
    unpriced, priced = plan(space, objective="cost"), plan(space, network_price="3200=0.30")
    assert unpriced.best.settings["node_gbps"] == 1600 and unpriced.plans[0].usd is None
    assert priced.plans[0].usd == approx(16 * 3.00 * priced.plans[0].time_s / 3600)


def test_limits_that_decide_a_figure_are_stated(run):
    lines = " ".join(api.replay(run(), {"node_gbps": 6400, "oversubscription": 4}).assumptions)
    assert "PCIe lets a node's GPUs use only 1,984 of its 6,400" in lines and "nodes_per_rack=16" in lines


def test_a_larger_node_is_not_free(run):
    found = api.network(run(), {**ONE, "gpus_per_node": "8,16"}, switch_usd=30_000, link_usd=1000)
    assert {design.gpus_per_node: design.usd_per_step is None for design in found.designs} == {8: False, 16: True}
