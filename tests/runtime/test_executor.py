"""The executors, with a real Dask scheduler and two workers on the loopback interface."""

import contextlib
import os
import signal
import socket
import time

import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

from commtrace import api
from commtrace.parsers.io import parts
from commtrace.runtime.executor import executor_for


@pytest.fixture(scope="module")
def address():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def ranks(samples):
    return next(path for path in sorted((samples / "profiler").iterdir()) if path.is_dir())


def assert_same(trace, other):
    assert (trace.facts, trace.inputs, trace.warnings) == (other.facts, other.inputs, other.warnings)
    assert trace.events.height
    for name, table in trace.tables().items():
        assert_frame_equal(table, other.tables()[name])


def test_local_processes_keep_the_order_of_their_items():
    with executor_for(None, workers=2) as executor:
        assert list(executor.map(abs, range(0, -20, -1))) == list(range(20))


def test_files_read_in_local_processes_give_the_same_trace(ranks, monkeypatch):
    alone = api.load(ranks)
    monkeypatch.setattr(parts, "_BYTES_PER_WORKER", 1)
    assert_same(api.load(ranks), alone)


def test_files_read_on_dask_give_the_same_trace_and_leave_no_parts(address, ranks, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for inputs in (ranks, samples / "deepspeed" / "synthetic_zero3_64gpu.log"):
        assert_same(api.load(inputs, dask=address), api.load(inputs))
    assert not any(tmp_path.iterdir())


def test_a_plan_on_dask_is_the_local_one(address, cli, samples):
    log = samples / "megatron" / "synthetic_llama70b_256gpu.log"
    call = [
        "plan",
        log,
        "--assume",
        "gpu=a100",
        "--steps",
        100,
        "--gpu",
        "a100,h100",
        "--gpus",
        256,
        "--tp",
        8,
        "--pp",
        4,
    ]
    assert cli.json(*call, "--dask", address) == cli.json(*call)


def test_a_worker_killed_in_the_middle_loses_nothing(address, ranks, tmp_path, monkeypatch):
    spill, killed = parts._read_and_spill, tmp_path / "killed"

    def die_once_after_writing(folder, reading):
        shell = spill(folder, reading)
        with contextlib.suppress(FileExistsError):
            killed.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return shell

    alone = api.load(ranks)
    monkeypatch.setenv("COMMTRACE_SCRATCH", str(tmp_path))
    monkeypatch.setattr(parts, "_read_and_spill", die_once_after_writing)
    assert_same(api.load(ranks, dask=address), alone)
    assert killed.exists()


def test_an_unreachable_scheduler_is_one_line(cli, ranks):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"no Dask scheduler answers at {address}" in cli.error("parse", ranks, "--dask", address)


def test_a_scheduler_without_commtrace_is_one_line(address, cli, ranks, monkeypatch):
    def lacking(self, function, name):
        return function("a-package-that-is-not-installed")

    monkeypatch.setattr(Client, "run_on_scheduler", lacking)
    assert "install it on the scheduler" in cli.error("parse", ranks, "--dask", address)


def test_a_scheduler_that_stops_is_one_line():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        pytest.raises(api.InputError, match="stopped"),
        executor_for(cluster.scheduler_address, 1) as executor,
    ):
        for _ in executor.map(time.sleep, [0.05] * 100):
            cluster.close()
