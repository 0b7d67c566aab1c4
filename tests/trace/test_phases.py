"""Phases are found and named, and neither a log's length nor the pieces in which it is read change a step's figures."""

import importlib
import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from commtrace import api
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.io import growing_log, lines, log_batches, logs
from commtrace.parsers.io.growing_log import GrowingLog
from commtrace.trace.model import Trace
from commtrace.trace.phases import job_steps
from commtrace.trace.steps import run_phases, step_stats
from tests.parsers.deepspeed_lines import MIB, call, step, text_of, timers

FACTS = {"gpu": "a100", "gpus": 16, "zero": 2, "params": 2 * 10**8, "seq": 4096, "micro_batch": 4}


def trace_of(times_s, interval=1):
    numbers = [interval * number for number in range(1, len(times_s) + 1)]
    rows = {"step": numbers, "steps": interval, "duration_ns": [round(time_s * 1e9) for time_s in times_s]}
    return Trace.of(steps=pl.DataFrame(rows))


def summary(trace):
    return [(phase.cause, phase.first_step, approx(phase.median_s, rel=0.02)) for phase in run_phases(trace)]


@pytest.mark.parametrize(
    ("times_s", "phases"),
    [
        ([1] * 30 + [2] * 5, [("start", 1, 1), ("slower", 31, 2)]),
        ([1] * 30 + [2] * 4, [("start", 1, 1)]),
        ([2] * 40 + [1] * 30, [("start", 1, 2), ("faster", 41, 1)]),
        ([2] * 8 + [1] * 30, [("warm-up", 1, 2), ("start", 9, 1)]),
        ([1] * 50 + [3] * 10 + [1] * 50, [("start", 1, 1)]),
        ([1] * 50 + [3] * 60 + [1] * 50, [("start", 1, 1), ("slower", 51, 3), ("faster", 111, 1)]),
        (([1] * 50 + [3] * 6) * 4, [("start", 1, 1)]),
        ([1, 1, 1, 3] * 20, [("start", 1, 1)]),
    ],
    ids=["lasting", "not yet", "recovered", "slow start", "episode", "long episode", "ends in a stall", "periodic"],
)
def test_phases_by_hand(times_s, phases):
    assert summary(trace_of(times_s)) == phases


@given(st.integers(0, 10**6), st.floats(0, 0.15))
def test_noise_makes_no_phase(seed, sigma):
    draw = random.Random(seed)
    assert len(run_phases(trace_of([draw.lognormvariate(0, sigma) for _ in range(2000)]))) == 1


def iterations(*rows, first=1):
    return "".join(
        f" [2026-01-01 10:{number // 60 % 60:02}:{number % 60:02}] iteration {number}/ 9000 | consumed samples: 8 | "
        f"elapsed time per iteration (ms): {1000 * time_s:.1f} | global batch size: {batch} | lm loss: 1.0 |\n"
        for number, (time_s, batch) in enumerate(rows, first)
    )


def test_a_ramp_gives_each_batch_its_phase(write):
    diagnosis = api.analyze(write(iterations(*[(1, 8)] * 12, *[(2, 16)] * 10, *[(4, 32)] * 10)))
    assert [(each.cause, each.global_batch, each.median_s) for each in diagnosis.phases] == [
        *(("warm-up", 8, 1), ("start", 8, 1), ("new batch", 16, 2), ("new batch", 32, 4))
    ]
    assert (diagnosis.steps.median_s, diagnosis.findings) == (4, [])


def test_a_restart_that_came_back_slower_is_named(write):
    earlier, later = iterations(*[(1, 8)] * 30), iterations(*[(1.5, 8)] * 20, first=21)
    diagnosis = api.analyze(write(earlier + later))
    assert [each.cause for each in diagnosis.phases if each.cause != "warm-up"] == ["start", "restart"]
    assert diagnosis.steps.count == 20
    assert diagnosis.findings[0].message.startswith(
        "From the restart at step 21 (2026-01-01 10:00:19), a step takes 1.5"
    )


def test_a_lasting_slowdown_is_not_called_periodic(samples, write):
    text = (samples / "megatron/synthetic_llama70b_256gpu.log").read_text().split("per iteration (ms): ")
    text[-5:] = [f"{2 * float(part.split()[0])} {part.partition(' ')[2]}" for part in text[-5:]]
    path = write("per iteration (ms): ".join(text))
    kinds = [finding.kind for finding in api.analyze(path).findings]
    assert "slowdown" in kinds and not {"stalls", "periodic_stalls"} & set(kinds)
    assert "stand on the last steady phase" in api.replay(path).assumptions[0]


def log_that_slows(steps, every=1, marker=step):
    """Ten calls and 100 ms of compute a step. After 30% of the steps, each call takes 40 ms and not 10."""
    found, now_ms = [], 0
    for number in range(1, steps + 1):
        call_ms = 10 if number <= 0.3 * steps else 40
        for _ in range(10):
            found.append(call("all_reduce", call_ms, 40 * MIB, now_ms := now_ms + 10 + call_ms, world=16))
        if number % every == 0:
            found.append(marker(number, now_ms))
    return text_of(found)


def shrink(monkeypatch, rows, chunk_bytes):
    condense = importlib.import_module("commtrace.parsers.formats.deepspeed.condense")
    for module, values in {
        log_batches: {"_BATCH_LINES": rows},
        lines: {"CHUNK_BYTES": chunk_bytes},
        logs: {"_CONDENSE_ROWS": rows},
        condense: {"KEPT_CALLS": 300, "KEPT_LINES": 140, "WINDOW_LINES": (40, 140), "KEPT_STEP_LINES": 100},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(condense, "THINNING", 7)


@settings(max_examples=8)
@given(st.integers(6, 40), st.sampled_from([1, 10]), st.integers(400, 3000), st.integers(2**14, 2**17))
def test_length_and_pieces_change_no_figure_for_a_step(tmp_path_factory, tens, every, rows, chunk_bytes):
    path = tmp_path_factory.getbasetemp() / "slows.log"
    path.write_text(log_that_slows(10 * tens * min(every, 3), every))
    with pytest.MonkeyPatch.context() as monkeypatch:
        shrink(monkeypatch, rows, chunk_bytes)
        trace = api.load(path, assume=FACTS)
    diagnosis, replayed = api.analyze(trace), api.replay(trace)
    assert (diagnosis.steps.median_s, diagnosis.breakdown.parts.transfer_s) == approx((0.5, 0.4))
    assert (replayed.step_s, replayed.exposed_comm_s) == approx((0.5, 0.4))
    assert diagnosis.phase_changes[-1].causes_s == {"bandwidth": approx(0.3)}


@pytest.mark.parametrize(
    "text",
    [
        log_that_slows(150),
        log_that_slows(150, marker=lambda *_: timers()),
        iterations(*[(1 + number % 3, 8) for number in range(150)]),
    ],
    ids=["numbered", "counted", "megatron"],
)
@settings(max_examples=3)
@given(st.integers(0, 1000))
def test_a_growing_log_gives_the_steps_of_the_whole(tmp_path_factory, text, seed):
    path = tmp_path_factory.getbasetemp() / "growing.log"
    path.write_text(text)
    content, draw, log, ended = text.encode(), random.Random(seed), GrowingLog("log", ReadOptions()), []
    cuts = sorted(draw.sample(range(len(content)), 14))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(growing_log, "KEPT_STEPS", 10)
        for start, end in zip([0, *cuts], [*cuts, len(content)], strict=True):
            ended += list(log.read(content[start:end]))
    steps, whole = pl.concat(each.ended for each in ended), job_steps(api.load(path).steps)
    assert steps["number", "duration_s"].rows()[2:] == whole["step", "duration_s"].rows()[2:]
    assert step_stats(ended[-1].trace).median_s and ended[-1].trace.steps.height < 120
