"""`make live`: what commtrace reads from a real DeepSpeed run, against the calls that the run really made.

LIVE_PYTHON names a Python that has torch and deepspeed. This file is not named test_*, so `make test` leaves it.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from commtrace import api

GATHER_EVERY_LAYER = {"stage": 3, "stage3_max_reuse_distance": 0, "stage3_param_persistence_threshold": 0}
JOBS = {
    "zero0": {"ranks": 2, "zero": {"stage": 0}},
    "zero1": {"ranks": 2, "zero": {"stage": 1}},
    "zero2": {"ranks": 2, "zero": {"stage": 2}, "debug": True},
    "zero3": {"ranks": 2, "zero": GATHER_EVERY_LAYER, "debug": True},
    "hpz": {"ranks": 4, "zero": GATHER_EVERY_LAYER | {"zero_hpz_partition_size": 2}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    python = os.environ.get("LIVE_PYTHON", sys.executable)
    jobs = [f"{name}={json.dumps(job)}" for name, job in JOBS.items()]
    subprocess.run([python, Path(__file__).with_name("train.py"), folder, *jobs], check=True)
    return folder


@pytest.fixture(params=JOBS)
def run(request, folder):
    """The job, its parsed log, and its own record."""
    truth = json.loads((folder / f"{request.param}.json").read_text())
    return JOBS[request.param], api.parse(folder / f"{request.param}.log"), truth


def test_each_step_has_the_calls_that_were_made(run):
    _, parsed, truth = run
    events = parsed.trace.events.join(parsed.trace.groups.select("group", "ranks"), on="group", maintain_order="left")
    for number, step in enumerate(truth["steps"], start=1):
        read = events.filter(pl.col("step") == number)
        assert read.select("op", "ranks").rows() == [(call["op"], call["ranks"]) for call in step["calls"]]
        assert list(read["size_bytes"]) == pytest.approx([call["size_bytes"] for call in step["calls"]], rel=0.005)


def test_facts_are_the_jobs(run):
    job, parsed, truth = run
    assert (parsed.run["gpus"], parsed.run["zero"]) == (job["ranks"], job["zero"]["stage"])
    assert parsed.run["params"] == pytest.approx(truth["params"], rel=0.005)


def test_step_time_agrees_with_the_jobs_stopwatch(run):
    _, parsed, truth = run
    assert parsed.step_stats.count == len(truth["steps"])
    stopwatch_s = statistics.mean(step["time_s"] for step in truth["steps"][1:])
    assert parsed.step_stats.mean_s == pytest.approx(stopwatch_s, rel=0.05, abs=0.003)
