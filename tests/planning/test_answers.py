import pytest
from pytest import approx

from commtrace import api

HARDWARE = {"gpu": "a100,h100", "gpus": "8..64"}


def test_a_plan_is_timed_as_replay_times_it(plan, run):
    what_if = {"gpu": "h100", "gpus": 32, "tp": 4, "micro_batch": 2}
    best, predicted = plan(what_if).best, api.replay(run(), what_if | {"global_batch": 64})
    assert (best.step_s, best.step_high_s) == approx((predicted.step_s, predicted.step_high_s))
    assert best.usd == approx(1000 * predicted.usd_per_step)


def test_the_cheapest_in_time_and_the_fastest_within_budget(plan):
    in_time, within_budget = plan(HARDWARE, deadline="15min"), plan(HARDWARE, budget=36)
    assert in_time.best.usd == min(p.usd for p in in_time.plans if p.time_s <= 900) > in_time.picks["cost"].usd
    assert within_budget.best.time_s == min(p.time_s for p in within_budget.plans if p.usd <= 36)
    assert within_budget.best.time_s > within_budget.picks["time"].time_s
    assert in_time.effort.exact
    assert {p.settings["global_batch"] for p in in_time.plans} == {64}


def test_a_winner_that_may_miss_the_deadline_comes_with_one_that_will_not(plan):
    tight_s = plan({"gpus": 32}).best.time_s * 1.001
    answer = plan({"gpus": "32,64"}, deadline=tight_s)
    assert (answer.best.settings["gpus"], answer.safe.settings["gpus"]) == (32, 64)
    assert "misses the deadline" in answer.caveats[0]


def test_a_deadline_brings_the_counts_that_meet_it_into_the_space(run):
    space = {"gpu": "a100", "tp": 2, "pp": 2, "vpp": 1, "micro_batch": 1}
    answer = api.plan(run(global_batch=1024, step_s=40), steps=1000, deadline="1h", space=space)
    assert answer.best.settings["gpus"] == 256  # 11 hours on 16.


@pytest.mark.parametrize(
    ("space", "facts", "words"),
    [
        ({"gpu": "h800"}, {}, "No kernel was measured"),
        ({"gpus": 32}, {"step_s": 20}, "cannot explain"),
        ({}, {"step_s": None}, "no step time"),
        ({"gpu": "h100", "precision": "fp8"}, {}, "changes precision"),
        ({"gpu": "h100"}, {"gpu": "gh200"}, "gh200 has no price"),
    ],
)
def test_a_winner_says_what_it_rests_on(plan, space, facts, words):
    assert any(words in caveat for caveat in plan(space, facts).caveats)


def test_scaling_out_keeps_the_batch_per_replica(run):
    answer = api.plan(run(), steps=1024, mode="scale")
    sizes = sorted((p.settings["gpus"], p.settings["global_batch"], p.steps) for p in answer.plans)
    assert sizes == [(16 * 2**k, 64 * 2**k, 1024 // 2**k) for k in range(5)]


def test_a_second_replica_adds_the_all_reduce_of_paddles_example(run):
    """7B fp32 gradients over 100 GB/s take 0.28 s, so a 2 s step keeps 0.877 of its pace. Real links fall short."""
    node = {"gpu": "b200", "gpus": 1, "gpus_per_node": 1, "node_gbps": 800, "tp": 1, "pp": 1, "zero": 0}
    one = run(**node, layers=34, global_batch=20, step_s=2)
    two, _ = api.plan(one, mode="scale", space={"gpus": "1,2"}).plans
    assert 0.28 <= two.step_s - 2 < 2 * 0.28


def test_a_batch_sweep_compares_throughput(run):
    answer = api.plan(run(), steps=1024, mode="batch")
    assert {p.steps * p.settings["global_batch"] for p in answer.plans} == {1024 * 64}
    assert answer.best.samples_per_s == max(p.samples_per_s for p in answer.plans)
    assert answer.best.step_s > answer.baseline.step_s


def test_a_shortlist_runs_every_row_that_can_run(run, write):
    rows = write("GPU;dp;tp;pp;zero\nh100;2;;;2\n;;4;1;\n;;3;;\n;;1;1;0\n", "list.csv")
    answer = api.plan(run(), shortlist=rows)
    assert sorted((p.settings["gpus"], p.settings["tp"]) for p in answer.plans) == [(8, 2), (16, 4)]
    assert answer.effort.pruned == {"divisibility": 1, "memory": 1}


def test_a_cluster_file_is_the_hardware_on_offer_and_not_the_baseline(run, write):
    cluster = write('gpu = "a100"\nnode_gbps = 50', "cluster.toml")
    space = {"gpus": 16, "tp": 2, "pp": 2, "vpp": 1, "micro_batch": 1}
    answer = api.plan(run(node_gbps=1600), cluster=cluster, space=space)
    assert answer.baseline.step_s == approx(2.6)
    assert answer.node_gbps == 50 < answer.enough_node_gbps
    assert [p.step_s > 2.7 for p in answer.plans] == [True]


def test_the_winner_comes_with_its_megatron_arguments(plan):
    space = {"pp": 4, "vpp": 2, "recompute_layers": 4}
    assert plan(space).launch.megatron_arguments == [
        "--tensor-model-parallel-size 2",
        "--pipeline-model-parallel-size 4",
        "--micro-batch-size 1",
        "--global-batch-size 64",
        "--num-layers-per-virtual-pipeline-stage 4",
        "--use-distributed-optimizer",
        "--sequence-parallel",
        "--bf16",
        "--recompute-granularity full",
        "--recompute-method block",
        "--recompute-num-layers 2",
    ]


def test_a_deepspeed_run_keeps_its_model_whole_and_is_planned_with_the_logger_off(run):
    log = run(framework="deepspeed", tp=1, pp=1, zero=3, comms_logger=True, step_s=3.2)
    answer = api.plan(log, space={"gpu": "a100", "gpus": 16, "micro_batch": 2, "zero": 3})
    assert answer.baseline.step_s == approx(api.replay(log).logger_off_step_s)
    assert answer.launch.megatron_arguments is None
    assert answer.launch.deepspeed_config == {
        "train_batch_size": 64,
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {
            "stage": 3,
            "overlap_comm": True,
            "reduce_bucket_size": 500_000_000,
            "stage3_prefetch_bucket_size": 50_000_000,
            "stage3_param_persistence_threshold": 100_000,
        },
    }
    assert any("remove the comms_logger section" in line for line in answer.assumptions)


def test_a_gain_under_one_percent_does_not_change_the_recorded_setup(plan):
    answer = plan({"node_gbps": "1600,1650"}, {"node_gbps": 1600})
    quickest = answer.plans[0]
    assert quickest.settings["node_gbps"] == 1650 and quickest.time_s < answer.best.time_s < 1.01 * quickest.time_s
    assert answer.best.settings["node_gbps"] == 1600
    assert answer.picks["time"] == answer.best


def test_a_winner_within_its_error_of_the_recorded_setup_says_so(plan):
    assert "may gain nothing" in plan({"node_gbps": 1650}, {"node_gbps": 1600}, network_price="1650=0").caveats[-1]


def test_a_shortlist_may_have_notes_and_spaced_headers(run, write):
    answer = api.plan(run(), shortlist=write("Name;Micro Batch;Notes\nmine;2;ask Monday\n", "rows.csv"))
    assert answer.best.settings["micro_batch"] == 2


def test_start_up_does_not_hide_the_fastest_first_step(plan):
    answer = plan({"tp": "1,2,4", "pp": "1,2"}, {"startup_s": 3600})
    assert answer.picks["first-step"].step_s == min(each.step_s for each in answer.plans)


def test_a_winner_that_loses_to_the_recorded_setup_says_so(plan):
    answer = plan({"gpu": "h100"}, catalog=api.hardware(prices={"h100": 20.0}))
    assert answer.caveats == ["The recorded setup was not among the candidates, and has a lower cost."]
