import math

import msgspec
import pytest
from pytest import approx

from commtrace import api
from commtrace.hardware.catalog import load_catalog
from commtrace.planning.cost.allocation import Allocation, coalesce, total_of
from commtrace.planning.cost.goodput import goodput_of
from commtrace.planning.cost.tariff import Tariff
from commtrace.planning.evaluate.trial import split_by_capacity
from commtrace.planning.question import Question

A100, H100 = "a100-sxm-80gb", "h100-sxm"
SPOT = Tariff(Question(pricing="spot"), load_catalog())


def row(gpu=A100, stage="X", devices=2, replicas=1, **others):
    defaults = {"time_s": 1.0, "kwh": 0.0, "usd": SPOT.usd(gpu, devices * replicas, 150)}
    return Allocation(gpu=gpu, stage=stage, devices=devices, replicas=replicas, **defaults | others)


def test_the_total_adds_up_and_whole_servers_cost_more():
    used = [row(A100, "X", 2, 3), row(H100, "X", 4, 1), row(A100, "Y", 1, 2)]
    total = total_of(used, 150, 11)
    assert (total.gpus, total.usd) == (12, approx(1.0283, abs=5e-5))
    assert total_of([*used, row(H100, "unused", 4)], 150, 11).usd == approx(1.7)
    assert total_of([*used, row(usd=None)], 150, 11).usd is None
    assert total_of([], 0, None).gpus == 0


def test_energy_is_busy_watts_while_busy_and_idle_watts_otherwise(write):
    catalog = load_catalog(write(f"[gpus.{A100}]\npower_w = 385.5", "catalog.toml"))  # 771 W for two.
    tariff = Tariff(Question(), catalog)
    assert tariff.kwh(A100, 6, time_s=150, compute_s=100) == approx(250_800 / 3.6e6)
    assert tariff.kwh(A100, 1, time_s=3600, comm_s=3600) == approx((65 + 0.3 * (385.5 - 65)) / 1000)
    assert tariff.kwh("h20", 1, time_s=1) is None


def test_equal_allocations_merge_into_replicas():
    rows = [
        row(replicas=2, work=0.2, kwh=100, usd=1, time_s=3, first_step_s=5),
        row(devices=4),
        row(replicas=3, work=0.3, kwh=150, usd=1.5, time_s=4, first_step_s=6),
        row(replicas=1, work=0.5),
    ]
    merged = row(replicas=5, work=0.5, kwh=250, usd=2.5, time_s=4, first_step_s=5)
    assert coalesce(rows) == [merged, rows[1], rows[3]]
    assert merged.gpus == 10


def test_the_recorded_setup_is_billed_by_hand(plan):
    answer = plan(facts={"startup_s": 100}, tokens="131072k")  # 1,000 steps of 64 x 2,048.
    assert answer.baseline.time_s == approx(100 + 1000 * 2.6)
    assert answer.baseline.usd == approx(16 * 2.70 * 2700 / 3600)
    assert answer.baseline.first_step_s == approx(102.6)
    assert 16 * 0.065 * 0.75 < answer.baseline.kwh < 16 * 0.4 * 0.75
    assert "first-step" in answer.picks
    assert "first-step" not in plan().picks


def test_part_of_a_node_is_billed_whole(plan):
    best = plan({"gpus": 4, "gpu": "h200"}).best
    used, unused = best.allocation
    assert (used.gpus, unused.gpus, unused.stage, best.billed_gpus) == (4, 4, "unused", 8)
    assert best.usd == approx(8 * 6.31 * best.time_s / 3600)
    assert unused.kwh == approx(4 * 0.08 * best.time_s / 3600)


def test_evictions_cost_what_dalys_formula_says(plan):
    answer = plan(pricing="spot", eviction_interval="2600s", checkpoint_interval="10min", restart="100s")
    # Two nodes stop the job every 1,300 s. Each 600 s of work and its checkpoint must get through unbroken.
    time_s = 2600 / 600 * 1300 * math.exp(100 / 1300) * (math.exp(630 / 1300) - 1)
    assert (answer.best.time_s, answer.best.evictions) == approx((time_s, time_s / 1300))
    assert answer.best.usd == approx(16 * 1.07 * time_s / 3600)
    assert any("Azure" in line for line in answer.assumptions)


def test_own_prices_hold_under_any_terms_and_unknown_ones_stay_unknown(plan):
    catalog = api.hardware(prices={"h100": 1.0})
    answer = plan({"gpu": "a100,h100,h800"}, pricing="reserved", catalog=catalog)
    usd_per_hour = {p.settings["gpu"]: p.usd and p.usd / p.time_s * 3600 / 16 for p in answer.plans}
    assert usd_per_hour == {A100: approx(3.4), H100: approx(1.0), "h800": None}
    assert any("These sources differ" in line for line in answer.assumptions)


def test_at_its_break_even_price_a_gpu_costs_what_its_rival_does(plan):
    entry = next(entry for entry in plan({"gpu": "a100,h100"}).break_even if entry.gpu == H100)
    catalog = api.hardware(prices={H100: entry.break_even_usd_per_gpu_hour})
    answer = plan({"gpu": "a100,h100"}, catalog=catalog)
    assert answer.plans[0].usd == approx(answer.baseline.usd)
    assert answer.savings[0].saving == approx(0, abs=1e-9)


def test_the_slowest_replica_sets_the_pace(plan):
    step_s = {p.settings["gpu"]: p.step_s for p in plan({"gpu": "a100,h100,a100+h100"}).plans}
    assert step_s[f"{A100}+{H100}"] == approx(step_s[A100])


@pytest.mark.parametrize("pp, vpp", [(2, 1), (4, 2)])
def test_uneven_batches_give_the_faster_replicas_more(plan, pp, vpp):
    space = {"gpu": "a100,h100,a100+h100+a100+h100", "gpus": 32, "pp": pp, "vpp": vpp}
    fast, mixed, slow = plan(space, uneven_batches=True).plans
    assert mixed.settings["gpu"].count("+") == 3
    assert fast.step_s < mixed.step_s < 0.85 * slow.step_s
    assert mixed.memory_bytes <= slow.memory_bytes
    assert [(row.gpu, row.gpus) for row in mixed.allocation] == [(A100, 16), (H100, 16)]
    assert mixed.allocation[0].work < mixed.allocation[1].work == approx(1 - mixed.allocation[0].work)
    assert mixed.usd == approx(16 * (2.70 + 6.16) * mixed.time_s / 3600)


def test_work_is_split_by_capacity():
    assert split_by_capacity(12, [2.0, 1.0]) == [4, 8]
    assert split_by_capacity(3, [100.0, 1.0]) == [1, 2]


def test_a_pipeline_of_two_types_waits_for_its_slower_stage(plan):
    answer = plan({"gpu": "a100,h100"}, mix="stages")
    plans = {p.settings["gpu"]: p for p in answer.plans}
    mixed = plans[f"{H100}/{A100}"]
    assert len(plans) == 4
    assert 0.85 * plans[A100].step_s < mixed.step_s <= plans[A100].step_s
    first, second = mixed.allocation
    assert [msgspec.structs.astuple(row)[:4] for row in (first, second)] == [(H100, "0", 2, 4), (A100, "1", 2, 4)]
    assert first.time_s < 0.7 * second.time_s


def test_a_run_that_mostly_restarts_says_so(plan):
    answer = plan(pricing="Spot", eviction_interval="1200s", checkpoint_interval="20min", restart="60s")
    assert answer.best.goodput == approx(2 / (math.exp(0.1) * (math.exp(2.05) - 1)))
    assert "every 10 min" in answer.caveats[0]


def test_llama_3s_failures_leave_the_goodput_that_was_worked_out_by_hand():
    """16,384 GPUs failed every 3.09 hours. Young's interval is then 817 s."""
    goodput = goodput_of(Question(failure_interval=3.09 * 3600 * 2048), 16384, 2048, None)
    assert (goodput.share, goodput.checkpoint_interval_s) == approx((0.880, 817), rel=1e-3)


def test_failures_count_on_demand_too_and_grow_with_the_cluster(run):
    plans = api.plan(run(), mode="scale", steps=1000).plans
    by_size = sorted(plans, key=lambda p: p.settings["gpus"])
    assert 1 > by_size[0].goodput > by_size[-1].goodput > 0.98
    assert all(p.time_s == approx(p.steps * p.step_s / p.goodput) for p in plans)
