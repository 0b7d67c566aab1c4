import polars as pl
import pytest

from commtrace import api
from tests.analysis.runs import finding, kinds, lockstep


def suspects(diagnosis):
    return [suspect.rank for suspect in diagnosis.stragglers]


def slow(*ranks):
    return lambda rank, step: 140 if rank in ranks else 100


def test_a_slow_rank_is_named_and_priced():
    diagnosis = api.analyze(lockstep(compute_ms=slow(2), gpus_per_node=2))
    (suspect,) = diagnosis.stragglers
    assert (suspect.rank, suspect.host, suspect.cause, suspect.last_share) == (2, "node 1", "compute", 1)
    assert suspect.late_s == pytest.approx(0.04)
    assert diagnosis.straggler_slowdown == pytest.approx(150 / 120)
    assert diagnosis.straggler_gpu_hours_per_day == pytest.approx(4 * 24 * 30 / 150)
    assert [(blame.axis, blame.name) for blame in diagnosis.straggler_blame] == [("host", "node 1")]


def test_a_pause_on_the_host_is_removed_and_not_shared_out():
    diagnosis = api.analyze(lockstep(pause_ms=lambda rank, step: 110 * (rank == 1)))
    assert [(suspect.rank, suspect.cause) for suspect in diagnosis.stragglers] == [(1, "host")]
    assert diagnosis.straggler_slowdown == pytest.approx(2)


@pytest.mark.parametrize("skew_ms", [0, 37])
def test_a_healthy_run_has_no_suspects_whatever_its_clocks(skew_ms):
    jitter = lambda rank, step: 100 + (rank * 7 + step * 3) % 5 / 2  # noqa: E731
    diagnosis = api.analyze(lockstep(compute_ms=jitter, skew_ms=lambda rank: skew_ms * (rank > 1)))
    assert suspects(diagnosis) == kinds(diagnosis) == []
    assert max(rank.late_s for rank in diagnosis.ranks) < 0.001


def test_a_healthy_run_of_unequal_kernels_is_not_slowed_down(samples):
    trace = api.load(samples / "profiler" / "synthetic_gpu_8rank")
    diagnosis = api.analyze(trace.replace(events=trace.events.filter(pl.col("rank") < 4)))
    assert suspects(diagnosis) == []
    assert diagnosis.straggler_slowdown == pytest.approx(1, abs=0.03)


def test_lateness_that_moves_about_blames_no_rank():
    diagnosis = api.analyze(lockstep(steps=8, compute_ms=lambda rank, step: 160 if rank == step % 4 else 100))
    assert suspects(diagnosis) == []
    assert finding(diagnosis, "uneven_work").lost_s == pytest.approx(0.045)


def test_a_slow_stage_is_blamed_as_a_stage():
    stages = pl.DataFrame({"rank": range(4), "stage": [0, 0, 1, 1]})
    diagnosis = api.analyze(lockstep(compute_ms=slow(2, 3)).replace(ranks=stages))
    assert "stage 1" in finding(diagnosis, "stage_imbalance").message


def test_an_unrecorded_straggler_is_not_blamed_on_the_network():
    diagnosis = api.analyze(
        lockstep(compute_ms=slow(3), transfer_ms=lambda group: 2, recorded=[0, 1, 2], gpu="h100-sxm")
    )
    assert suspects(diagnosis) == []
    assert "(not rank 3), so a straggler may be outside the sample" in " ".join(diagnosis.verdict)
    assert [row.verdict for row in diagnosis.bandwidth.rows] == ["inconclusive"]
    assert "degraded_link" not in kinds(diagnosis)


@pytest.mark.parametrize(("name", "rank", "cause"), [("synthetic_gpu_8rank", 5, "compute"), ("gloo_4rank", 2, "host")])
def test_only_the_samples_straggler_is_suspected_and_not_those_it_holds_up(cli, samples, name, rank, cause):
    found = cli.json("analyze", samples / "profiler" / name)["stragglers"]
    assert [(suspect["rank"], suspect["cause"]) for suspect in found] == [(rank, cause)]


def test_the_verdict_comes_first_and_fits_the_terminal(cli, samples):
    text = cli.text("analyze", samples / "profiler" / "synthetic_gpu_8rank")
    assert text.startswith("Rank 5 on node1 arrives last")
    assert max(map(len, text.splitlines())) <= 100


def test_two_ranks_that_take_turns_are_not_suspects():
    trace = lockstep(ranks=2, steps=20, compute_ms=lambda rank, step: 130 if rank == step % 2 else 100)
    assert suspects(api.analyze(trace)) == []
