import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from commtrace import api
from commtrace.analysis.watch import Watcher
from commtrace.parsers.contract import ReadOptions
from commtrace.trace.phases import job_steps
from tests.analysis.test_gates import log

HUNG = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3, OpType=ALLREDUCE, Timeout(ms)=9)\n"
SAMPLES = (
    "deepspeed/synthetic_zero3_64gpu.log",
    "megatron/synthetic_llama70b_256gpu.log",
    "deepspeed/cpu_zero3_2rank.log",
)


def watched(pieces, **options):
    return Watcher("log", ReadOptions(), api.hardware(), **options).updates(pieces)


def alerts(path):
    return [(update.step, update.alert) for update in api.watch(path, follow=False) if update.alert]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("seed", range(2))
def test_any_pieces_give_the_steps_of_parse(samples, name, seed):
    content = (samples / name).read_bytes()
    cuts = [0, *sorted(random.Random(seed).sample(range(len(content)), 12)), len(content)]
    updates = list(watched(content[start:end] for start, end in itertools.pairwise(cuts)))
    whole = job_steps(api.load(samples / name).steps)
    assert [(each.step, each.step_s) for each in updates][2:] == whole["step", "duration_s"].rows()[2:]


@given(st.integers(0, 10**6), st.floats(0, 0.06))
def test_ordinary_noise_raises_no_alert(tmp_path_factory, seed, deviation):
    def write(text, name):
        return text.encode()

    draw = random.Random(seed)
    content = log(write, [9.0, *(draw.lognormvariate(0, deviation) for _ in range(300))])
    assert not any(update.alert for update in watched([content]))


@pytest.mark.parametrize(
    ("times_s", "expected"),
    [
        ([1] * 20 + [1.3] * 20, [(25, "slower")]),
        ([1] * 20 + [1.3] * 4 + [1] * 20, []),
        ([1] * 20 + [9] + [1] * 20, [(21, "stall")]),
        ([1] * 20 + [0.5] * 20, []),
        ([1] * 20 + [1.2, 30] + [1] * 20, [(22, "stall")]),
        ([1] * 20 + [1.7, 1.7, 1.7, 1] * 20, [(32, "slower")]),
        ([1] * 20 + [1.002**n for n in range(150)], [(140, "slower")]),
        ([1] * 20 + [1.3] * 20 + [1.7] * 9, [(25, "slower"), (45, "slower")]),
    ],
)
def test_a_lasting_slowdown_and_a_stall_are_told_apart(write, times_s, expected):
    assert alerts(log(write, times_s)) == expected


def test_a_larger_batch_is_no_slowdown(write):
    small, large = (log(write, [s] * 40, batch).read_text().splitlines(True) for s, batch in ((1, 32), (2, 64)))
    assert alerts(write("".join(small[:20] + large[20:]))) == []


def test_a_slowdown_names_its_cause_and_each_step_its_share(write):
    lines, now_s = [], 0.0
    for step in range(1, 31):
        call_s = 0.2 if step <= 20 else 0.8
        now_s += 1 + call_s
        prefix = f"[2026-01-01 00:00:{now_s:06.3f}] [INFO] [logging.py:96:log_dist] [Rank 0]".replace(".", ",", 1)
        lines.append(f"{prefix} comm op: all_reduce | time (ms): {1e3 * call_s:.2f} | msg size: 100.0 MB | ")
        lines.append(f"algbw (Gbps): 8.00 | busbw (Gbps): 7.00\n{prefix} step={step}, skipped=0, lr=[0.1], mom=[0.9]\n")
    updates = {update.step: update for update in api.watch(write("".join(lines)), follow=False)}
    assert (updates[10].comm_share, updates[30].comm_share) == approx((0.2 / 1.2, 0.8 / 1.8), rel=0.01)
    assert (
        updates[25].message
        == "From step 21, a step takes 1.8 s where it took 1.2 s, mainly through bandwidth (600 ms)."
    )


def test_silence_is_told_once_and_half_a_line_waits(write):
    content, now_s = log(write, [2.0] * 10).read_bytes(), [0.0]

    def pieces():
        yield content[:-20]
        for now_s[0] in (9.0, 11.0, 99.0):
            yield b""
        yield content[-20:]

    updates = list(watched(pieces(), clock=lambda: now_s[0]))[-3:]
    assert [(each.step, each.alert) for each in updates] == [(9, None), (9, "silent"), (10, None)]
    assert updates[1].message == "No step for 11 s."


@pytest.mark.parametrize("rotation", ["rename", "truncate"])
def test_a_file_is_followed_through_rotation_and_a_restart(write, rotation):
    lines = log(write, [1.0] * 12).read_text().splitlines(True)
    updates = api.watch(path := write("".join(lines[:4])))
    seen = [next(updates).step for _ in range(4)]
    if rotation == "rename":
        path.rename(path.with_suffix(".1"))
    path.write_text("".join(lines[4:] + lines[5:8]))
    assert seen + [next(updates).step for _ in range(11)] == [*range(1, 13), 6, 7, 8]


def test_fail_on_ends_it_with_status_3(cli, write):
    result = cli.run("watch", log(write, [1.0] * 6, tail=HUNG), "--json", "--fail-on", "hang")
    last = json.loads(result.stdout.splitlines()[-1])
    assert (result.exit_code, last["step"], last["alert"]) == (3, 6, "hang")


def test_a_log_without_steps_is_refused(cli, write):
    assert "ended without a step" in cli.error("watch", write("hello"), "--no-follow")
