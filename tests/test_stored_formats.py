"""What users stored opens in every later release. The files in stored/ are never edited; a new version adds one."""

from pathlib import Path

import pytest

from commtrace import api

STORED = Path(__file__).with_name("stored")
RUN = STORED / "run_v1.toml"


def test_a_saved_trace_of_version_1():
    parsed = api.parse(STORED / "trace_v1")
    assert (parsed.run["gpus"], parsed.run["backend"]) == (4, "gloo")
    rows = {
        "events": 600,
        "groups": 3,
        "steps": 12,
        "ranks": 4,
        "dependencies": 164,
    }
    assert {name: table.height for name, table in parsed.trace.tables().items() if table.height} == rows
    assert api.replay(parsed.trace).baseline_step_s == pytest.approx(0.33, rel=0.01)


def test_a_saved_trace_of_version_2():
    trace = api.load(STORED / "trace_v2")
    assert (trace.facts.params, trace.facts.unmodelled, trace.events.height) == (8_030_261_248, "next_year", 4)
    assert [note.code for note in trace.notes] == ["settings that are not modelled", "derived collectives"]


def test_a_run_description_of_version_1():
    assert api.replay(RUN).baseline_step_s == pytest.approx(0.5)


def test_a_catalog_of_version_1():
    catalog = api.hardware(STORED / "catalog_v1.toml")
    assert (catalog.gpu("own").memory_gb, catalog.fabric("own").node_gbps, catalog.prices["own"].spot) == (94, 800, 1)


def test_a_cluster_file_of_version_1():
    assert any("calibrated" in line for line in api.replay(RUN, cluster=STORED / "cluster_v1.toml").assumptions)


def test_a_cluster_file_of_version_2():
    slow = api.replay(RUN, cluster=STORED / "cluster_v2.toml")
    assert slow.step_s > 1.2 * api.replay(RUN, {"gpu": "h100"}).step_s


def test_a_jobs_file_of_version_1(cli):
    assert all(name in cli.text("contend", STORED / "jobs_v1.toml") for name in ("first", "second"))


def test_a_plan_file_of_version_1(cli):
    plans = cli.json("plan", RUN, "--space", STORED / "plan_v1.toml")["plans"]
    assert {plan["settings"]["gpus"] for plan in plans} == {16, 32}


def test_a_plan_history_of_version_1_resumes_and_is_timed_again(write):
    stored = (STORED / "plan_history_v1.csv").read_text()
    answer = api.plan(RUN, file=STORED / "plan_v1.toml", history=(path := write(stored, "history.csv")))
    assert answer.effort.resumed > 50  # Those of them that a bound does not rule out.
    assert len(path.read_text().splitlines()) >= len(stored.splitlines())
    assert answer.best == api.plan(RUN, file=STORED / "plan_v1.toml").best
    assert [copy.read_text() for copy in path.parent.glob("history-*.csv")] == [stored]
    assert any("begun by another release" in warning for warning in answer.warnings)


def test_a_saved_search_space_of_version_1(cli):
    assert cli.json("search", "landscape", STORED / "space_v1.json")["minima"] >= 1
