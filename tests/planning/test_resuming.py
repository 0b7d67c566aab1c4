import signal
import subprocess
import sys
import time

import msgspec
import pytest

from commtrace import api
from commtrace.planning.evaluate import runner

SPACE = {"gpu": "a100,h100", "gpus": "16,32", "tp": "auto", "pp": "1,2,4", "micro_batch": "1,2"}


def outcome(answer):
    return msgspec.structs.replace(answer, effort=msgspec.structs.replace(answer.effort, resumed=0))


def rows(history):
    """The trials that were written whole."""
    return history.read_text().split("\n")[2:-1] if history.exists() else []


def test_a_killed_search_resumes_without_redoing_or_losing_a_trial(run, tmp_path):
    history, space = tmp_path / "history.csv", {"gpu": "a100,h100", "gpus": "16,32"}
    flags = ["--gpu", space["gpu"], "--gpus", space["gpus"], "--history", history]
    with subprocess.Popen(
        [sys.executable, "-m", "commtrace", "plan", run(), *flags], stdout=subprocess.DEVNULL
    ) as child:
        while len(rows(history)) < 20 and child.poll() is None:
            time.sleep(0.002)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    before, whole = rows(history), api.plan(run(), space=space)
    assert 20 <= len(before) < whole.effort.trials

    resumed = api.plan(run(), space=space, history=history)
    assert resumed.effort.resumed == len(before)
    assert rows(history)[: len(before)] == before
    assert len(rows(history)) == len(set(rows(history))) == whole.effort.trials
    assert outcome(resumed) == whole


@pytest.mark.parametrize("trials", [30, 1000])
def test_a_torn_last_line_is_run_again_and_the_answer_is_the_same(plan, tmp_path, trials):
    history = tmp_path / "history.csv"
    whole, text = plan(SPACE, trials=trials, history=history), history.read_text()
    history.write_text("\n".join(text.split("\n")[:13])[:-4])
    resumed = plan(SPACE, trials=trials, history=history)
    assert (resumed.effort.resumed, resumed.effort.exact) == (10, trials == 1000)
    assert outcome(resumed) == whole
    assert sorted(history.read_text().split("\n")) == sorted(text.split("\n"))


def test_a_history_serves_another_question_about_the_same_run(plan, tmp_path):
    history = tmp_path / "history.csv"
    plan({"gpus": "16,32"}, history=history)
    assert plan({"gpus": "32,64"}, history=history, deadline="1h").effort.resumed == 1
    assert plan({"node_gbps": 400}, history=history).effort.resumed == 0
    assert len(rows(history)) == 4


@pytest.mark.parametrize("other", [{"facts": {"step_s": 2.7}}, {"catalog": api.hardware(prices={"h100": 2})}])
def test_a_history_of_other_inputs_is_refused_and_kept(plan, tmp_path, other):
    history = tmp_path / "history.csv"
    plan(history=history)
    text = history.read_text()
    with pytest.raises(api.InputError, match="another trace, catalog"):
        plan(history=history, **other)
    assert history.read_text() == text


def test_another_file_is_not_overwritten_and_a_bad_row_is_named(plan, write, tmp_path):
    with pytest.raises(api.InputError, match="not a history"):
        plan(history=write("a,b\n1,2\n", "results.csv"))
    plan(history=(history := tmp_path / "history.csv"))
    history.write_text(history.read_text().replace("\n16,", "\nx,"))
    with pytest.raises(api.InputError, match="line 3: gpus must be"):
        plan(history=history)


def test_past_the_trial_limit_an_optimiser_comes_near_and_says_that_it_is_not_exact(plan, tmp_path):
    space, history = SPACE | {"gpus": "8..64", "pp": "auto"}, tmp_path / "history.csv"
    whole = plan(space, history=history)
    found = plan(space, trials=whole.effort.trials // 4, history=history)
    assert (found.effort.trials, found.effort.stopped_by) == (whole.effort.trials // 4, "trial limit")
    assert found.effort.optimiser and not found.effort.exact
    assert found.best.usd <= 1.02 * whole.best.usd
    assert plan(space, trials=20, optimiser="random", history=history).effort.optimiser == "random"


def test_a_search_of_a_space_with_nothing_feasible_ends(plan):
    with pytest.raises(api.InputError, match="no plan is feasible"):
        plan({"gpus": "17,19", "tp": "2..8"}, optimiser="ils")


def test_the_time_limit_stops_with_the_best_so_far(plan):
    effort = plan(SPACE, time_limit="1us").effort
    assert (effort.trials, effort.exact, effort.stopped_by) == (1, False, "time limit")


def test_workers_give_the_same_answer(plan, monkeypatch):
    local, trials = plan(SPACE), []
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    monkeypatch.setattr(runner, "_SAMPLE_S", 0)
    monkeypatch.setattr(runner, "_WORTH_WORKERS_S", 1e-9)
    monkeypatch.setattr(
        runner.Runner, "run_one", lambda self, c, run=runner.Runner.run_one: trials.append(run(self, c))
    )
    assert plan(SPACE) == local
    assert len(trials) == 1


def test_a_saved_space_is_what_search_reads(plan, tmp_path):
    answer = plan(SPACE, save_space=tmp_path / "space.json")
    assert api.search_landscape(tmp_path / "space.json").optimum == pytest.approx(answer.best.usd)
    with pytest.raises(api.UsageError, match="evaluated in full"):
        plan(SPACE, trials=5, save_space=tmp_path / "part.json")
