import pytest

from commtrace import api
from commtrace.hardware.catalog import load_catalog
from commtrace.planning.evaluate.search import distinct
from commtrace.planning.prune.pruner import Pruner
from commtrace.planning.question import Question
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.automatic import balanced_layout
from commtrace.planning.space.candidate import dp_of
from commtrace.planning.space.choices import values_of
from commtrace.planning.space.dimensions import space_of
from commtrace.trace.vocabulary import facts_from

# The worked example of Paddle's auto-tuner: a small model on one node.
SMALL = {"gpu": "a100-sxm-80gb", "gpus": 8, "layers": 8, "hidden": 1024, "heads": 16, "vocab": 32000, "seq": 512}
LAYOUTS = {"gpu": "a100", "gpus": 8, "tp": "1..8", "pp": "1..8", "micro_batch": "1..8", "vpp": 1, "zero": 0}
SHAPELESS = {"layers": None, "hidden": None, "heads": None, "params": 6_700_000_000, "framework": "deepspeed"}


def sieved(**dimensions):
    recorded = Recorded(facts_from(SMALL | {"global_batch": 8}), load_catalog())
    question = Question(space=LAYOUTS | {"recompute": "none"} | dimensions)
    pruner = Pruner(question, recorded, space := space_of(question, recorded))
    settled = (pruner.settled(point) for point, is_open in pruner.walk() if is_open)
    return space, pruner, [recorded.values | candidate for candidate in distinct(settled)]


def test_the_rules_leave_paddles_twenty_layouts_and_account_for_the_rest():
    space, pruner, candidates = sieved()
    micro_batches = {}
    for c in candidates:
        micro_batches.setdefault((dp_of(c), c["tp"], c["pp"]), []).append(c["micro_batch"])
    assert micro_batches == {
        (1, 8, 1): [1, 2, 4, 8],
        **{layout: [1, 2, 4] for layout in ((1, 4, 2), (2, 4, 1))},
        **{layout: [1, 2] for layout in ((1, 2, 4), (2, 2, 2), (4, 2, 1))},
        **{layout: [1] for layout in ((1, 1, 8), (2, 1, 4), (4, 1, 2), (8, 1, 1))},
    }
    assert sum(entry.count for entry in pruner.pruned) == space.size - 20
    assert all(entry.reason for entry in pruner.pruned)


def test_with_every_dimension_open_the_rules_leave_paddles_236():
    *_, candidates = sieved(vpp="1..8", zero="0..3", recompute="none,selective,full")
    candidates = [
        c for c in candidates if c["vpp"] == 1 or (c["pp"] > 2 and 8 % (c["pp"] * c["vpp"]) == 0)
    ]  # Its own rule.
    # Paddle can also shard over a part of the replicas, and has a third kind of recomputation.
    sharding_degrees = {1: 1, 2: 1, 4: 2, 8: 3}
    assert (
        sum((sharding_degrees[dp_of(c)] if c["zero"] else 1) * (1 + (c["recompute"] == "full")) for c in candidates)
        == 236
    )


@pytest.mark.parametrize(("gpus", "tp", "pp"), [(8, 2, 2), (16, 2, 4), (32, 4, 4), (64, 4, 4)])
def test_a_balanced_layout_is_near_the_cube_root(gpus, tp, pp):
    assert balanced_layout(gpus) == {"tp": tp, "pp": pp}


@pytest.mark.parametrize(
    ("name", "choice", "values"),
    [
        ("gpus", "8..100", [8, 16, 32, 64, 100]),
        ("gpus", "8..24:8, 64", [8, 16, 24, 64]),
        ("tp", {"min": 2, "max": 4}, [2, 3, 4]),
        ("zero", "0..2", [0, 1, 2]),
        ("bucket_bytes", "1MiB..4MiB", [2**20, 2**21, 2**22]),
        ("gpu", ["H100", "h100-sxm", "h100/h100", "a100 + h100"], ["h100-sxm", "a100-sxm-80gb+h100-sxm"]),
        ("overlap_dp", "yes,no", [True, False]),
    ],
)
def test_lists_and_ranges(name, choice, values):
    assert values_of(name, choice, load_catalog()) == values


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("tp=1", [2, 4, 16]),
        ("tp=16", [1, 2, 4]),
        ("tp=*,pp=*", [1]),
        ("tp>=2, dp<=8", [1]),
        ("gpu=h100", [1, 2, 4, 16]),
    ],
)
def test_patterns_match_whole_numbers_and_all_their_parts(plan, pattern, left):
    answer = plan({"tp": "1,2,4,16", "gpus": 32}, exclude=pattern)
    assert sorted(p.settings["tp"] for p in answer.plans) == left


def test_framework_limits_can_be_lifted(plan):
    assert [p.settings["zero"] for p in plan({"zero": "1,2"}).plans] == [1]
    assert len(plan({"zero": "1,2"}, framework_limits=False).plans) == 2


def test_recomputation_is_the_least_that_fits(plan):
    space = {"gpu": "a100-40gb", "micro_batch": 8}
    chosen = plan(space).best.settings
    assert chosen["recompute"] == "full" and 0 < chosen["recompute_layers"] < 16
    listed = plan(space | {"recompute_layers": "1..16"})
    assert listed.best.settings == chosen
    assert listed.effort.pruned["memory"] == chosen["recompute_layers"] - 1
    assert listed.best.memory_bytes <= 39.5 * 2**30
    assert plan(space | {"gpu": "h200"}).best.settings["recompute"] == "none"


def test_a_measured_peak_above_the_estimate_tightens_the_fit(plan):
    space = {"micro_batch": 2}
    assert plan(space).best.settings["recompute"] == "none"
    assert plan(space, {"peak_memory_bytes": 68 * 2**30}).best.settings["recompute"] == "full"


def test_a_run_that_the_memory_model_misjudges_excuses_only_itself(plan):
    facts = {"gpu": "a100-sxm-40gb", "micro_batch": 16, "seq": 4096, "step_s": 6}
    answer = plan({"gpu": "a100-40gb", "micro_batch": "8,16", "recompute": "none"}, facts)
    assert [p.settings["micro_batch"] for p in answer.plans] == [16]
    assert "more than it had" in answer.caveats[0]


def test_less_memory_that_cannot_be_checked_is_never_recommended_silently(run):
    unasked = api.plan(run(**SHAPELESS), steps=1000)
    sizes = {(load_catalog().gpus[p.settings["gpu"]].memory_gb, p.settings["gpus"]) for p in unasked.plans}
    assert all(gb >= 79 and gb * gpus >= 79 * 16 for gb, gpus in sizes)
    assert any("less memory per model copy" in line for line in unasked.warnings)
    asked = api.plan(run(**SHAPELESS), steps=1000, space={"gpu": "a100-40gb", "gpus": 16})
    assert asked.best.memory_bytes is None
    assert "% of the recorded memory" in asked.caveats[0]


def test_any_what_if_fact_and_the_scheduler_can_vary(plan):
    answer = plan({"overlap_dp": "auto", "node_gbps": "100,1600", "scheduler": "fair,bytescheduler"}, objective="time")
    assert len(answer.plans) == 8
    assert answer.best.settings["node_gbps"] == 1600
    assert len({p.step_s for p in answer.plans}) >= 4
