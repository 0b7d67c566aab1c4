import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace.planning.cost.bill import Plan
from commtrace.planning.rank.comparisons import cost_frontier, energy_frontier, enough_node_gbps
from commtrace.planning.rank.frontier import hypervolume, mean_saving, pareto, saving_at
from commtrace.planning.rank.goal import Goal

POINTS = [(1, 8), (2, 4), (3, 5), (4, 2), (5, 9)]
A, B = [(1, 8), (2, 4), (4, 2)], [(1, 10), (3, 6), (5, 4)]


def rented(name, gpus, usd_per_hour, watts, hours, first_step_s, error=0.0):
    time_s, unknown = hours * 3600, dict.fromkeys(Plan.__struct_fields__)
    figures = {"usd": gpus * usd_per_hour * hours, "kwh": watts and gpus * watts * hours / 1000}
    times = {"time_s": time_s, "time_low_s": time_s * (1 - error), "time_high_s": time_s * (1 + error)}
    return Plan(**unknown | figures | times | {"settings": name, "first_step_s": first_step_s})


PLANS = [
    rented("P", 8, 1.07, 400, 10, 60),
    rented("Q", 16, 1.07, 400, 5.2, 40),
    rented("R", 8, 4.03, 700, 4, 30),
    rented("S", 16, 4.03, 700, 3.2, 35),
    rented("T", 32, 1.07, 400, 4.5, 25),
]


@pytest.mark.parametrize(
    ("objective", "name"), [("time", "S"), ("first-step", "T"), ("cost", "P"), ("cost-time", "Q"), ("energy-time", "R")]
)
def test_each_picker_has_its_own_winner(objective, name):
    assert Goal(objective).best(PLANS).settings == name


def test_limits_come_before_the_objective():
    assert Goal("cost", deadline_s=4.6 * 3600).best(PLANS).settings == "R"
    assert Goal("time", budget_usd=100).best(PLANS).settings == "Q"
    assert Goal("cost", deadline_s=3 * 3600).best(PLANS) is None


def test_an_optimiser_ranks_near_misses_after_every_plan_within_limits():
    ranked = sorted(PLANS, key=Goal("cost", deadline_s=4.2 * 3600).fitness)
    assert [plan.settings for plan in ranked] == list("RSTQP")


def test_frontiers_drop_dominated_plans():
    assert [plan.settings for plan in cost_frontier(PLANS)] == list("SRQP")
    assert [plan.settings for plan in energy_frontier(PLANS)] == list("SR")


def test_unknown_energy_wins_nothing():
    unknown = [msgspec.structs.replace(plan, kwh=None) for plan in PLANS]
    assert Goal("energy-time").best(unknown) is None
    assert energy_frontier(unknown) == []


def test_plans_tie_when_one_lies_in_the_range_of_the_other():
    best, near, far = (rented("", 8, 1, 400, hours, 1, error) for hours, error in ((10, 0.1), (10.9, 0), (11.1, 0)))
    assert Goal("cost").tied(best, near)
    assert not Goal("cost").tied(best, far)


def test_savings_compare_real_plans_and_not_points_between_them():
    assert [saving_at(A, B, x) for x in (1, 2, 3, 4)] == pytest.approx([0.2, 0.6, 1 / 3, 2 / 3])
    assert mean_saving(A, B) == pytest.approx(0.3778, abs=1e-4)
    assert [hypervolume(frontier, (6, 12)) for frontier in (A, B)] == [40, 24]


def test_frontiers_that_do_not_overlap_or_cost_nothing_have_no_saving():
    assert mean_saving(A, [(7, 1), (9, 0.5)]) is None
    assert saving_at(A, [(1, 0)], 2) is None
    assert saving_at(A, B, 0.5) is None


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6))))
def test_the_sweep_agrees_with_the_definition(points):
    undominated = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}
    assert pareto(points, lambda point: point) == sorted(undominated)


def test_enough_bandwidth_is_where_the_network_is_one_percent_of_the_step():
    assert enough_node_gbps(lambda gbps: 1 + 4 / gbps) == pytest.approx(400, rel=0.03)
    assert enough_node_gbps(lambda gbps: 1.0) is None
