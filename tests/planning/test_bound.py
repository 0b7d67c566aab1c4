"""The bound may save replays, but never change the answer."""

import pytest

from commtrace import api
from commtrace.planning import planner
from commtrace.planning.evaluate.contenders import MARGIN, Bounder
from commtrace.planning.prune import rules
from commtrace.replay.memory_fit import MemoryAnchor

HARDWARE = {"gpu": "a100,b200", "gpus": "16,32"}
JOBS = {
    "megatron": ({"layers": 30, "hidden": 6144, "heads": 48, "pp": 4, "step_s": 6.0}, {}),
    "experts": ({"experts": 16, "top_k": 2, "layers": 13, "ep": 4, "tp": 1, "step_s": 4.0}, {"tp": "1,2"}),
    "torchtitan": ({"framework": "torchtitan", "zero": 3, "pp": 1}, {"micro_batch": "1,2"}),
    "deepspeed": ({"framework": "deepspeed", "zero": 3, "pp": 1, "tp": 1, "node_gbps": 100, "step_s": 9.0}, {}),
}


@pytest.mark.parametrize(("facts", "space"), JOBS.values(), ids=JOBS)
def test_the_answer_is_the_same_without_any_bound(run, monkeypatch, facts, space):
    def answer():
        return api.plan(run(**facts), steps=1000, space=HARDWARE | space, prune_slower=True)

    bounded, bounds_s, least_step_s = answer(), [], Bounder.least_step_s

    def checked(points, bounder, pruner, runner):
        kept = contenders(points, bounder, pruner, runner)
        bounds_s.extend((least_step_s(bounder, c), t.step_s) for c, t in runner.done.values() if not t.refusal)
        return kept

    contenders = planner.contenders
    monkeypatch.setattr(planner, "contenders", checked)
    monkeypatch.setattr(Bounder, "least_step_s", lambda *_: 0.0)
    monkeypatch.setattr(MemoryAnchor, "least_bytes", lambda *_: 0.0)
    whole = answer()
    assert bounded.effort.trials < whole.effort.trials and rules.SLOWER not in whole.effort.pruned
    assert (bounded.best, bounded.by_gpu, bounded.plans) == (whole.best, whole.by_gpu, whole.plans)
    assert [pair for pair in bounds_s if not 0 < pair[0] <= pair[1]] == []


def test_the_plans_kept_are_those_near_the_quickest(plan):
    space = {"tp": "1,2,4", "pp": "1,2,4", "micro_batch": "1,2"}
    every, bounded = plan(space).plans, plan(space, prune_slower=True)
    near = [each for each in every if each.step_s <= (1 + MARGIN) * every[0].step_s]
    assert bounded.effort.exact and bounded.plans[: len(near)] == near and len(bounded.plans) < len(every)
