"""The command as a process on a shared machine: its streams, its signals, its threads and a full disk."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices and limits")
COMMAND = [sys.executable, "-B", "-m", "commtrace"]


@pytest.fixture
def log(samples):
    return samples / "deepspeed" / "synthetic_zero3_64gpu.log"


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *arguments], **{"stdout": subprocess.PIPE} | options, stderr=subprocess.PIPE, text=True
    )


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


def eventually(holds):
    ends_s = time.monotonic() + 30
    while not holds() and time.monotonic() < ends_s:
        time.sleep(0.02)
    return holds()


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_appended_to(log, write, name):
    table = write("earlier\n", "all.csv")
    with table.open("a") as file:
        assert run("export", log, "--to", "csv", "-o", name, stdout=file).returncode == 0
    assert table.read_text().startswith("earlier\nrank,")


@pytest.mark.parametrize("call", ["parse", "export --to csv -o -"])
def test_a_closed_pipe_ends_the_command_quietly(log, call):
    reading, writing = os.pipe()
    os.close(reading)
    done = run(*call.split(), log, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("call", ["parse", "parse --json", "export --to csv -o -", "--help"])
def test_a_full_standard_output_is_one_line(log, call):
    with Path("/dev/full").open("w") as full:
        done = run(*call.split(), log, stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No space left" in done.stderr


def test_a_full_disk_is_one_line_and_leaves_nothing(log, tmp_path):
    done = run("parse", log, "-o", tmp_path / "saved", preexec_fn=full_disk)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "saved: cannot write" in done.stderr
    assert not any(tmp_path.iterdir())


def test_a_full_temporary_folder_is_named_and_matters_only_for_a_pipe(log, tmp_path):
    options = {"preexec_fn": full_disk, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    assert "set COMMTRACE_SCRATCH" in run("parse", "-", input=log.read_text(), **options).stderr
    assert run("parse", log, **options).returncode == 0


def test_a_name_that_is_not_utf8_can_be_printed_and_saved(log, tmp_path):
    odd = shutil.copy(log, os.fsencode(tmp_path) + b"/caf\xe9.log")
    done = run("parse", odd, "--json", "-o", odd + b".saved")
    assert json.loads(done.stdout)["inputs"][0]["path"].endswith("caf\\xe9.log")
    assert run("export", odd + b".saved", "--to", "csv", "-o", odd + b".csv", "--json").returncode == 0


def test_a_kill_leaves_neither_a_partial_file_nor_a_worker(tmp_path):
    script = """
import sys, time
from commtrace.runtime.executor import executor_for
from commtrace.runtime.output import Output, text_kind
with Output.at(sys.argv[1], text_kind("", "")).file() as file, executor_for(None, 2) as executor:
    for _ in executor.map(time.sleep, [0.05] * 10_000):
        print(flush=True)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "out"], **pipes) as process:
        process.stdout.readline()
        children = psutil.Process(process.pid).children(recursive=True)
        assert children and any(tmp_path.iterdir())
        process.kill()
    assert eventually(lambda: not any(tmp_path.iterdir()))
    assert eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


def test_a_terminated_command_cleans_up_and_says_nothing(tmp_path):
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([*COMMAND, "parse", "-"], **options) as process:
        assert eventually(lambda: any(tmp_path.glob("*/input")))
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (128 + signal.SIGTERM, b"")
    assert not any(tmp_path.iterdir())


def test_a_small_input_gets_few_threads_on_a_large_host(samples):
    script = """
import atexit, psutil, commtrace.cli
atexit.register(lambda: print(psutil.Process().num_threads()))
commtrace.cli.run()
"""
    call = [sys.executable, "-c", script, "analyze", samples / "profiler" / "synthetic_gpu_8rank"]
    many = {"POLARS_MAX_THREADS": "128", "OPENBLAS_NUM_THREADS": "128"}
    assert int(subprocess.check_output(call, env=os.environ | many).split()[-1]) < 20
