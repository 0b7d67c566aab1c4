"""An answer is of one job, whatever else lies beside it."""

import gzip
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.io.sources import sources_of
from commtrace.parsers.jobs.pieces import read_pieces
from commtrace.parsers.jobs.sorting import sort_into_jobs


def start(day=1, gpus=8, hour=10):
    """What the first node of a synthetic Megatron job prints."""
    arguments = {"hidden_size": 1024, "num_layers": 8, "tensor_model_parallel_size": 2, "world_size": gpus}
    dump = "".join(f"  {name} ........ {value}\n" for name, value in arguments.items())
    return f"--- arguments ---\n{dump}[before the start of training step] datetime: 2025-03-{day:02} {hour}:00:00\n"


def steps(step_s, day=1, numbers=range(1, 6), hour=10):
    """What its last node prints."""
    return "".join(
        f" [2025-03-{day:02} {hour}:{n:02}:00] iteration {n}/ 100 | elapsed time per iteration (ms): {step_s}000.0 |\n"
        for n in numbers
    )


def figures(inputs, **options):
    parsed = api.parse(inputs, **options)
    return parsed.run, parsed.step_stats, parsed.rows


def step_s(inputs, **options):
    return api.parse(inputs, **options).step_stats.median_s


def test_different_jobs_are_refused_with_their_files_and_the_flag_that_picks_one(cli, write, tmp_path):
    write(start(2, gpus=16) + steps(3, 2), "a.log")
    write(start(1) + steps(2), "b.log")
    listed = r"--run 1: \S+b.log \(gpus=8.*2025-03-01 10:00\); --run 2: \S+a.log \(gpus=16"
    assert re.search(listed, cli.error("parse", tmp_path))
    assert [step_s(tmp_path, run=run) for run in (1, 2)] == [2, 3]
    assert "from 1 to 2" in cli.error("parse", tmp_path, "--run", 7, status=2)


def test_the_latest_attempt_with_steps_is_read_and_named(cli, write, tmp_path):
    old = write(start(1) + steps(2), "old.log")
    write(start(2) + steps(4, 2, range(1, 4)), "job/rerun.log")
    write(start(3), "job/died.log")
    shutil.copy(old, tmp_path / "job")
    parsed = api.parse(tmp_path / "job")
    assert (parsed.step_stats.median_s, parsed.step_stats.count) == (4, 3)
    assert re.search(r"this is run 2, the latest that has steps: \S+rerun.log", parsed.trace.warnings[0])
    assert cli.run("compare", old, tmp_path / "job", "--fail-over", "5%").exit_code == 1


def test_jobs_that_ran_side_by_side_are_no_attempts(cli, write, tmp_path):
    write(start() + steps(2), "a.log")
    write(start() + steps(3), "b.log")
    assert "2 jobs" in cli.error("parse", tmp_path)


def test_a_restart_that_died_before_its_first_step_is_not_the_run(write):
    log = write(start(1) + steps(2) + start(2))
    assert (step_s(log), step_s(log, run=2)) == (2, None)


def test_two_runs_of_one_file_can_be_compared(cli, write):
    log = write(start(1) + steps(2) + start(2) + steps(3, 2))
    assert cli.run("compare", log, "--run-a", 1, "--run-b", 2, "--fail-over", "5%").exit_code == 1
    assert cli.run("compare", log, log, "--run", 1, "--fail-over", "5%").exit_code == 0


def test_slurm_numbers_order_undated_attempts_as_numbers(write, tmp_path):
    for number, seconds in ((99999, 2), (100000, 3)):
        write(re.sub(r"\[2025.*?\]|.*datetime.*", "", start() + steps(seconds)), f"slurm-{number}.out")
    assert step_s(tmp_path) == 3


@settings(max_examples=10)
@given(st.permutations(range(9)))
def test_each_nodes_log_finds_its_job_whatever_the_names(tmp_path_factory, names):
    folder, expected = tmp_path_factory.mktemp("fleet"), []
    for job, hour in enumerate((10, 12, 14)):
        texts = (start(hour=hour), steps(job + 1, hour=hour), steps(job + 1, numbers=range(6, 9), hour=hour))
        paths = [folder / f"{name}.log" for name in names[3 * job : 3 * job + 3]]
        expected.append(set(map(str, paths)))
        list(map(Path.write_text, paths, texts))
    with sources_of([folder]) as sources:
        jobs = sort_into_jobs(read_pieces(sources, ReadOptions()).pieces).jobs
    assert [set(job.files) for job in jobs] == expected


def test_two_profiled_jobs_of_one_size_are_not_blended(cli, samples, write, tmp_path):
    for path in (samples / "profiler" / "synthetic_gpu_8rank").iterdir():
        trace = json.loads(gzip.decompress(path.read_bytes()))
        write(json.dumps(trace), f"a-{path.stem}")
        write(
            json.dumps(trace | {"baseTimeNanoseconds": trace.get("baseTimeNanoseconds", 0) + 10**11}), f"b-{path.stem}"
        )
    assert re.search(r"2 jobs.*/a-\S+, \S+/a-\S+, \S+/a-\S+ and 5 more", cli.error("parse", tmp_path))
    assert figures(tmp_path, run=1) == figures(samples / "profiler" / "synthetic_gpu_8rank")


def test_jobs_of_two_frameworks_are_not_blended(cli, samples, write):
    deepspeed = samples / "deepspeed" / "cpu_zero3_2rank.log"
    day = re.search(r"\d{4}-\d\d-\d\d", deepspeed.read_text())[0]
    megatron = write((start(gpus=2) + steps(2)).replace("2025-03-01", day).replace("parallel_size ........ 2", "x"))
    assert "2 jobs" in cli.error("parse", megatron, deepspeed)


@pytest.mark.parametrize(
    "name",
    [
        "nccl/synthetic_nccl_debug.log",
        "nccl/synthetic_nccl_tests.log",
        "nccl/synthetic_inspector.log",
        "aicb/synthetic.log",
        "aicb/synthetic_result.csv",
        "simai/synthetic_workload.txt",
        "deepspeed/cpu_zero3_2rank.log",
        "megatron/synthetic_mixtral_64gpu.log",
    ],
)
def test_a_copy_counts_once(samples, write, tmp_path, name):
    data = (samples / name).read_bytes()
    write(data, "run.log")
    write(gzip.compress(data), "run.log.gz")
    assert figures(tmp_path) == figures(samples / name)
    assert any("counts once" in warning for warning in api.load(tmp_path).warnings)


def test_an_earlier_copy_of_a_growing_log_counts_once(write, tmp_path):
    write(start() + steps(2, numbers=range(1, 3)), "a.log")
    whole = write(start() + steps(2), "b.log")
    assert figures(tmp_path) == figures(whole)


def test_what_is_only_found_beside_a_log_neither_hides_nor_spoils_it(cli, samples, write, tmp_path):
    log = write((samples / "deepspeed" / "cpu_zero3_2rank.log").read_text(), "run.log")
    cli.text("parse", tmp_path, "-o", tmp_path / "saved")
    cli.text("export", tmp_path, "--to", "chakra", "-o", tmp_path / "exported")
    log.write_text(start() + steps(2))
    write("#!/bin/bash\nGPUS=8\nTP=2\nPRECISION=bf16\n", "env.sh")
    write("gpus = 8\ntp = two\n", "broken.toml")
    shutil.copy(samples / "contention" / "llm.toml", tmp_path)
    shutil.copy(samples / "nccl" / "synthetic_nccl_tests.log", tmp_path)
    assert figures(tmp_path) == figures(log)
    warnings = " ".join(api.load(tmp_path).warnings)
    assert all(name in warnings for name in ("earlier output", "broken.toml", "llm.toml", "nccl_tests"))
    cli.text("parse", tmp_path, "-o", tmp_path / "saved")


def test_a_found_description_that_agrees_adds_facts_but_no_step(write, tmp_path):
    write(start() + steps(2), "run.log")
    write('gpus = 8\ngpu = "h100"\nstep_s = 9\n', "run.toml")
    assert (api.load(tmp_path).facts.gpu, step_s(tmp_path)) == ("h100-sxm", 2)


def test_a_named_description_or_saved_trace_of_another_job_is_refused(cli, samples, write, tmp_path):
    log = write(start() + steps(2))
    api.parse(write(start() + steps(3), "other.log"), output=tmp_path / "saved")
    assert "2 jobs" in cli.error("parse", log, samples / "contention" / "llm.toml")
    assert "2 jobs" in cli.error("parse", log, tmp_path / "saved")


def test_a_found_job_is_no_rival_to_a_named_one(write):
    other = write(start(2, gpus=16) + steps(3, 2), "folder/b.log")
    assert step_s([write(start() + steps(2)), other.parent]) == 2


def test_an_unreadable_subfolder_is_named_and_passed_over(write, tmp_path, monkeypatch):
    write(start() + steps(2), "run.log")
    (tmp_path / "private").mkdir()

    def guarded(function):  # Permissions do not stop root.
        def call(path, *arguments, **options):
            if "private" in Path(path).parts[-2:]:
                raise PermissionError(13, os.strerror(13))
            return function(path, *arguments, **options)

        return call

    for name in ("iterdir", "open"):
        monkeypatch.setattr(Path, name, guarded(getattr(Path, name)))
    assert "private was left out: cannot read (Permission denied)" in api.load(tmp_path).warnings[0]
