"""rank_groups.jsonl holds groups that Megatron Core 0.16.1's own RankGenerator made."""

import json
from pathlib import Path

import pytest

from commtrace.parsers.derived_rows import rank_groups
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts
from commtrace.trace.operations import Role
from commtrace.training.mesh import Axis, Mesh, mesh_of

CAPTURED = [json.loads(line) for line in Path(__file__).with_name("rank_groups.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CAPTURED, ids=lambda case: "{order}-{world}-{tp}-{cp}-{ep}".format(**case))
def test_groups_are_those_that_megatron_makes(case):
    layout = Mesh(case["world"], case["tp"], case["cp"], case["pp"], case["ep"], case["expert_tp"], case["order"])
    dense, expert = case["dense"], case["expert"]
    for role in (Role.TP, Role.CP, Role.PP, Role.DP):
        assert layout.groups(role) == sorted(dense[role])
    assert layout.groups(Role.EP) == sorted(expert["ep"])
    for role, axis, expected in [
        (Role.TP, layout.axis(Role.TP), dense["tp"]),
        (Role.CP, layout.axis(Role.CP), dense["cp"]),
        (Role.PP, layout.axis(Role.PP), dense["pp"]),
        (Role.DP, layout.gradient_axis, dense["dp-cp"]),
        (Role.DP, layout.expert_gradient_axis, expert["dp"]),
        (Role.EP, layout.axis(Role.EP), expert["ep"]),
        (Role.TP, Axis(layout.etp, 1), expert["tp"]),
        (Role.EP, Axis(layout.etp * layout.ep, 1), expert["tp-ep"]),
    ]:
        assert rank_groups(layout, role, axis)["ranks"].to_list() == sorted(expected)


@pytest.mark.parametrize(
    ("order", "expected"),
    [("tp-cp-ep-dp-pp", [[0, 6], [1, 7]]), ("tp-cp-ep-pp-dp", [[0, 3], [4, 7]])],
)
def test_an_embedding_group_is_the_two_ends_of_a_pipeline(order, expected):
    layout = Mesh(8, pp=4, rank_order=order)
    assert layout.groups(Role.EMBEDDING) == expected
    assert rank_groups(layout, Role.EMBEDDING, layout.axis(Role.EMBEDDING))["ranks"].to_list() == expected


def test_expert_parallelism_does_not_multiply_the_gpus():
    layout = mesh_of(Facts(tp=2, pp=2, ep=4, dp=8))
    assert (layout.gpus, layout.expert_dp) == (32, 2)


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        (Facts(gpus=12, tp=8), "tp=8 x cp=1 x pp=1 does not divide 12"),
        (Facts(gpus=8, tp=2, ep=8), "etp=2 x ep=8 x pp=1 does not divide 8"),
        (Facts(gpus=8, tp=2, dp=8), "is not 8 GPUs"),
    ],
)
def test_sizes_that_do_not_fit_the_gpus_are_refused(facts, cause):
    with pytest.raises(InputError, match=cause):
        mesh_of(facts)
