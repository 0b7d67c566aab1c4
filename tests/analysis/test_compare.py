import pytest

from commtrace import api
from tests.analysis.runs import MIB, lockstep, logged, paced


@pytest.mark.parametrize(
    ("a", "b", "cause", "change_s"),
    [
        (logged(), logged(calls=20), "count", 0.02),
        (logged(), logged(size_bytes=128 * MIB, call_ms=4), "size", 0.02),
        (logged(), logged(call_ms=5), "bandwidth", 0.03),
        (lockstep(), lockstep(compute_ms=lambda rank, step: 120), "compute", 0.02),
        (lockstep(), lockstep(compute_ms=lambda rank, step: 100 + 40 * (rank == 1)), "waiting", 0.03),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_change_is_assigned_to_its_cause(a, b, cause, change_s):
    comparison = api.compare(a, b)
    assert (comparison.causes[0].name, comparison.causes[0].change_s) == (cause, pytest.approx(change_s))
    assert sum(each.change_s for each in comparison.causes) == pytest.approx(comparison.change_s)


@pytest.mark.parametrize(
    ("other_ms", "jitter_ms", "failed"), [(90, 1, True), (90, 20, False), (83, 0, False), (60, 1, False)]
)
def test_only_a_slowdown_over_the_limit_and_beyond_the_noise_fails(other_ms, jitter_ms, failed):
    a, b = logged(jitter_ms=jitter_ms), logged(other_ms=other_ms, jitter_ms=jitter_ms)
    assert api.compare(a, b, fail_over=0.05).failed is failed


def test_two_ranges_of_one_run():
    comparison = api.compare(paced([1.0] * 10 + [1.5] * 10), steps_a=":9", steps_b="10:")
    assert (comparison.change, comparison.a.steady_steps, comparison.b.steady_steps) == (pytest.approx(0.5), 10, 10)


def test_each_side_takes_its_own_facts_and_the_prediction_is_scored(samples):
    log = samples / "megatron" / "synthetic_llama70b_256gpu.log"
    comparison = api.compare(log, log, assume={"gpu": "a100"}, assume_b={"gpu": "h100", "step_s": 10}, predict=True)
    replayed_s = api.replay(log, {"gpu": "h100"}, assume={"gpu": "a100"}).step_s
    assert comparison.changed_facts["gpu"][1] == "h100-sxm"
    assert comparison.predicted.error == pytest.approx(replayed_s / 10 - 1)


def test_benchmarks_are_compared_by_their_collectives(cli, samples):
    log = samples / "nccl" / "synthetic_nccl_tests.log"
    result = cli.json("compare", log, log)
    assert (result["measure"], result["change"]) == ("collectives", pytest.approx(0))


def test_the_exit_status_and_the_refusals(cli, samples):
    log = samples / "megatron" / "synthetic_mixtral_64gpu.log"
    slower = cli.run("compare", log, log, "--assume-b", "step_s=5", "--fail-over", "5%")
    assert slower.exit_code == 1
    assert "Failed" in slower.stdout
    assert cli.text("compare", log, log, "--fail-over", "5%").startswith("No change stands out")
    assert "--steps-a" in cli.error("compare", log, status=2)
    assert "FIRST:LAST" in cli.error("compare", log, log, "--steps-a", "early", status=2)
    assert "no step in" in cli.error("compare", log, log, "--steps-a", "900000:")
