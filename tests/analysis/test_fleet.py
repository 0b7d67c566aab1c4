import csv
import random
import shutil

import polars as pl
import pytest
from pytest import approx

from commtrace import api
from commtrace.analysis.fleet import survey
from commtrace.analysis.fleet.hosts import recurring_hosts
from commtrace.analysis.fleet.results import JobRow
from commtrace.runtime.output import Output
from commtrace.trace.store import SAVED_TRACE, save_trace
from tests.analysis.runs import lockstep
from tests.analysis.test_gates import log

POOL = [f"gpu{number:02}.example" for number in range(12)]


def save_job(path, hosts, slow=(), transfer_ms=10):
    trace = lockstep(
        ranks=len(hosts),
        compute_ms=lambda rank, step: 150 if hosts[rank] in slow else 100,
        transfer_ms=lambda group: transfer_ms,
        gpu="a100-sxm-80gb",
    )
    trace = trace.replace(ranks=pl.DataFrame({"rank": range(len(hosts)), "host": hosts}))
    save_trace(trace, Output.at(path, SAVED_TRACE))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """One host is slow in all its jobs, and another has one bad day."""
    folder, draw = tmp_path_factory.mktemp("secret-fleet"), random.Random(1)
    for number in range(14):
        hosts = draw.sample(POOL, 4)
        save_job(folder / f"team{number}/saved", hosts, [POOL[3], *hosts[:1] * (number == 5)], 10 + number)
    return folder


def test_only_the_planted_host_is_named(planted):
    (row,) = api.fleet(planted).hosts
    assert row.host == POOL[3] and row.slow_in == row.jobs > 2


def row_of(hosts, slow):
    return JobRow(name="", path="", message="", hosts=hosts, slow_hosts=slow)


def test_three_of_three_ranks_above_three_of_a_hundred():
    jobs = [row_of(["often", *(f"{n}-{k}" for k in range(30))], ["often"] * (n < 3)) for n in range(100)]
    jobs += [row_of(["always", f"other{n}"], ["always"]) for n in range(3)]
    assert [(row.host, row.slow_in, row.jobs) for row in recurring_hosts(jobs)] == [("always", 3, 3), ("often", 3, 100)]


def test_chance_alone_seldom_names_a_host():
    def names_one(seed):
        draw = random.Random(seed)
        jobs = [row_of(hosts := draw.sample(POOL, 4), hosts[:1] * (draw.random() < 0.5)) for _ in range(60)]
        return bool(recurring_hosts(jobs))

    assert sum(map(names_one, range(200))) <= 10


def test_what_is_lost_is_worked_out_by_hand_and_comes_first(tmp_path):
    save_job(tmp_path / "small/saved", POOL[:2], transfer_ms=25)
    save_job(tmp_path / "large/saved", POOL[:8], transfer_ms=100)
    large, small = api.fleet(tmp_path).jobs
    assert (large.name, large.comm_share, small.comm_share) == ("large", approx(0.5), approx(0.2))
    assert (large.lost_gpu_hours, large.lost_usd) == approx((8 * 4 * 0.1 / 3600, 2.70 * 8 * 4 * 0.1 / 3600))


def test_a_job_that_cannot_be_judged_keeps_its_row_and_stops_no_other(write, tmp_path, monkeypatch):
    log(write, [1.0] * 9, name="a/run.log"), log(write, [2.0] * 9, name="b/run.log"), write("hello", "notes.txt")
    judged = survey.judged
    monkeypatch.setattr(survey, "judged", lambda row, run: 1 / 0 if row.name == "a" else judged(row, run))
    fleet = api.fleet(tmp_path)
    assert [(job.name, job.comm_share, job.lost_gpu_hours) for job in fleet.jobs] == [
        ("a", None, None),
        ("b", None, None),
    ]
    assert "ZeroDivisionError" in fleet.jobs[0].message and "not where that goes" in fleet.jobs[1].message
    assert [text.rpartition("/")[2] for text in fleet.passed_over] == ["notes.txt: nothing recognised"]


def test_files_join_only_where_something_links_them(write, tmp_path):
    hung = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3, OpType=ALLREDUCE, Timeout(ms)=9)"
    log(write, [1.0] * 9, name="slurm-7.out"), write(hung, "slurm-7.err")
    log(write, [2.0] * 9, name="healthy.log"), write(hung.replace("3", "5"), "ticket.txt")
    assert {job.name: (job.step_s, job.finding) for job in api.fleet(tmp_path).jobs} == {
        "slurm-7.err": (1.0, "hang"),
        "healthy.log": (2.0, None),
        "ticket.txt": (None, "hang"),
    }


def test_a_folder_without_a_job_says_what_it_passed_over(write, tmp_path):
    write("hello", "notes.txt")
    with pytest.raises(api.InputError, match=r"holds no job; passed over .*notes.txt: nothing recognised"):
        api.fleet(tmp_path)


@pytest.mark.parametrize("ending", ["csv", "parquet", "html"])
def test_written_files_hold_no_folders_and_on_request_no_names(planted, tmp_path, ending):
    def written(**options):
        api.fleet(planted, output=(path := tmp_path / f"fleet.{ending}"), **options)
        return pl.read_parquet(path).write_csv() if ending == "parquet" else path.read_text()

    plain, anonymous = written(), written(anonymize=True)
    assert "team13" in plain and POOL[3] in plain and planted.name not in plain
    assert "team13" not in anonymous and "gpu03" not in anonymous and "host-" in anonymous


def test_a_jobs_name_is_no_formula(planted, tmp_path):
    shutil.copytree(planted / "team0", tmp_path / "jobs/=cmd()")
    api.fleet(tmp_path / "jobs", output=(path := tmp_path / "fleet.csv"))
    assert [row["name"] for row in csv.DictReader(path.read_text().splitlines())] == ["'=cmd()"]


def test_workers_give_the_same_rows(samples, monkeypatch):
    alone = api.fleet(samples / "deepspeed")
    monkeypatch.setattr(survey, "_JOBS_PER_WORKER", 1)
    shares = {job.name: job.comm_share for job in api.fleet(samples / "deepspeed").jobs}
    assert shares == approx({job.name: job.comm_share for job in alone.jobs})


@pytest.mark.parametrize("phases", [[(200, 0.5), (20, 40)], [(200, 40), (20, 0.5)]])
def test_each_phase_loses_its_own_share(write, tmp_path, phases):
    syncs_s = [sync_s for steps, sync_s in phases for _ in range(steps)]
    write(
        "".join(
            f" iteration {step}/ 999 | elapsed time per iteration (ms): {22e3 + sync_s * 1e3} | lm loss: 1 |\n"
            "(min, max) time across ranks (ms):\n    forward-compute ....: (22000.00, 22000.00)\n"
            f"    all-grads-sync .....: ({sync_s * 1e3:.2f}, {sync_s * 1e3:.2f})\n"
            for step, sync_s in enumerate(syncs_s, start=1)
        )
    )
    (row,) = api.fleet(tmp_path, assume={"gpus": 256}).jobs
    assert row.lost_gpu_hours == approx(sum(syncs_s) * 256 / 3600, rel=0.15)


def test_anonymize_leaves_words_that_are_also_a_jobs_name(tmp_path, monkeypatch):
    for name in ("2", "fault", "straggler"):
        save_job(tmp_path / name, POOL[:4], [POOL[2]], transfer_ms=len(name))
    monkeypatch.chdir(tmp_path)
    jobs = api.fleet(".", anonymize=True).jobs
    assert {(job.judgement, job.finding, job.message[:7]) for job in jobs} == {("fault", "straggler", "Rank 2 ")}
