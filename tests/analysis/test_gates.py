"""The three verdicts, and the exit statuses that a CI job follows."""

import json
import random

import pytest

from commtrace import api

TIMERS = "[Rank 0] time (ms) | fwd: 600.00 | bwd: {} | bwd_inner: 1300.00 | bwd_allreduce: {} | step: {}\n"


def log(write, steps_s, batch=32, tail="", name="run.log"):
    line = (
        " iteration {0:8d}/    1000 | consumed samples: {1:12d} | elapsed time per iteration (ms): {2:.1f} | "
        "learning rate: 1.0E-04 | global batch size: {3:5d} | lm loss: 2.0E+00 |\n"
    )
    return write("".join(line.format(n, n * batch, 1e3 * s, batch) for n, s in enumerate(steps_s, 1)) + tail, name)


def kinds(path):
    return [finding.kind for finding in api.analyze(path).findings]


def test_step_times_alone_cannot_be_judged(write):
    diagnosis = api.analyze(log(write, [1.0] * 12))
    assert diagnosis.judgement == "cannot judge" and "not where that goes" in diagnosis.verdict[0]


def test_steps_that_keep_slowing_are_a_fault(write):
    assert {"step_drift", "slowdown"} & set(kinds(log(write, [88, 88, 95, 99, 108, 112, 121, 127])))


@pytest.mark.parametrize(
    ("tail", "crashed"),
    [
        ("[rank1]: RuntimeError: CUDA error: an illegal memory access\n", True),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n", True),
        ("api.py:869] failed (exitcode: -9) local_rank: 0 (pid: 7) of binary: /home/someone/python\n", True),
        ("api.py:869] failed (exitcode: -15) local_rank: 0 (pid: 7) of binary: /home/someone/python\n", False),
        ("Traceback (most recent call last):\nImportError: no module named apex\n", False),
    ],
)
def test_a_crash_is_a_fault_and_a_time_limit_or_a_caught_error_is_not(write, tail, crashed):
    diagnosis = api.analyze(log(write, [1.0] * 12, tail=tail))
    assert [finding.kind for finding in diagnosis.findings] == ["crash"] * crashed
    assert "someone" not in json.dumps(diagnosis.to_json())


@pytest.mark.parametrize(
    ("times_ms", "found"),
    [((1400, 100, 50), []), ((2900, 1600, 50), ["exposed_communication"]), ((1400, 100, 10_000), ["slow_optimizer"])],
)
def test_timers_alone_give_findings(write, times_ms, found):
    assert kinds(write(TIMERS.format(*(f"{time_ms}.00" for time_ms in times_ms)) * 6)) == found


def test_fail_on_exits_with_3_for_the_kinds_that_it_names(cli, samples):
    hung = samples / "flight_recorder" / "synthetic_hang"
    statuses = [cli.run("analyze", hung, "--fail-on", kinds).exit_code for kinds in ("Crash, hang", "any", "straggler")]
    assert statuses == [3, 3, 0]
    assert "slow_optimizer" in cli.error("analyze", hung, "--fail-on", "hung", status=2)


@pytest.mark.parametrize(
    ("steps_s", "batch", "fails"),
    [([1, 1, 1, 3] * 10, 32, True), ([0.7] * 40, 16, True), ([1.9] * 40, 64, False), ([1.01] * 40, 32, False)],
)
def test_the_gate_follows_the_time_for_a_token(write, steps_s, batch, fails):
    a, b = log(write, [1.0] * 40), log(write, steps_s, batch, name="b.log")
    assert api.compare(a, b, fail_over="5%").failed == fails


@pytest.mark.parametrize("seed", range(8))
def test_the_gate_does_not_fail_on_noise(write, seed):
    noise = random.Random(seed)
    a, b = (log(write, [noise.lognormvariate(0, 0.1) for _ in range(20)], name=name) for name in ("a.log", "b.log"))
    assert not api.compare(a, b, fail_over="5%").failed


def test_a_speed_up_is_worded_as_a_ratio_of_times(write):
    comparison = api.compare(log(write, [2.37] * 12), log(write, [1.0] * 12, name="b.log"))
    assert "takes 0.42 times as long" in comparison.verdict[0]


def test_a_dump_of_active_calls_only_does_not_blame_those_that_finished(write, tmp_path):
    entry = {"profiling_name": "nccl:broadcast", "process_group": ["0", "default_pg"], "collective_seq_id": 100}
    for rank in range(4):
        status = {"last_enqueued_collective": "100", "last_completed_collective": "99" if rank == 3 else "100"}
        config = {"desc": "default_pg", "ranks": "[0, 1, 2, 3]"}
        dump = {"pg_config": {"0": config}, "pg_status": {"0": status}, "entries": [entry] * (rank == 3)}
        write(json.dumps(dump), f"rank_{rank}.json")
    assert api.analyze(tmp_path).hang_suspects == [3]


def test_a_remedy_is_the_runs_own_frameworks_and_has_its_gain(write):
    facts = {"gpu": "a100", "gpus": 16, "node_gbps": 25, "params": "2B", "seq": 2048, "global_batch": 16, "zero": 2}
    run = write("".join(f"{name} = {value!r}\n" for name, value in facts.items()), "run.toml")
    findings = api.analyze(run, assume={"framework": "deepspeed", "overlap_dp": False}).findings
    (exposed,) = (finding for finding in findings if finding.kind == "exposed_communication")
    assert "overlap_comm" in exposed.remedy and "Megatron" not in exposed.remedy
    assert exposed.gains[0].what_if == {"node_gbps": 50}
    assert exposed.gains[0].saved_s == pytest.approx(exposed.lost_s / 2, rel=0.1)


def test_a_bare_5_is_not_taken_for_500_percent(cli, write):
    path = log(write, [1.0] * 9)
    assert "could be 5% or 500%" in cli.error("compare", path, path, "--fail-over", "5", status=2)
