import numpy as np
import pytest

import partita
from partita.devices import PacedDevice
from partita.graph.partition.together import joint_loads_s
from partita.support.errors import PlanError
from tests.support.graphs import chain
from tests.support.joint_problems import best_joint_period_s, joint_problem


def model(*ops):
    return partita.load(chain((1,), *ops))


def period_s(plans, rates=None):
    return max(joint_loads_s(plans, dict.fromkeys(plans, 1) | (rates or {})).values())


@pytest.mark.parametrize("seed", range(24))
def test_small_models_reach_the_best_of_all_joint_placements(seed):
    graphs, devices, rates = joint_problem(seed, [(4, 5), (3, 3, 3), (1, 1, 2, 2)][seed % 3])
    plans = partita.partition_together(graphs, devices, rates=rates)
    assert period_s(plans, rates) == pytest.approx(best_joint_period_s(graphs, devices, rates))


def test_models_that_would_crowd_one_device_spread_out_and_run():
    devices = [PacedDevice("fast", 0.002), PacedDevice("slow", 0.003)]
    graphs = {"find": model("Abs"), "read": model("Neg")}
    plans = partita.partition_together(graphs, devices, rates={"read": 2})
    assert {name: list(plan.devices) for name, plan in plans.items()} == {"find": ["slow"], "read": ["fast"]}
    assert plans["find"].predicted_fps == pytest.approx(1 / 0.003)
    with partita.Engine(plans["read"]) as engine:
        assert [*engine.run({"x": np.float32([2])}).values()] == [-2]


def test_a_pinned_model_and_one_planned_for_latency_stay_where_they_are():
    devices = [PacedDevice("fast", 0.002), PacedDevice("slow", 0.003)]
    graphs = {"find": model("Abs"), "read": model("Neg")}
    for own in ({"pin": {"*": "fast"}}, {"objective": "latency"}):
        plans = partita.partition_together(graphs, devices, rates={"read": 2.5}, options={"find": own})
        assert list(plans["find"].devices) == ["fast"]
        assert period_s(plans, {"read": 2.5}) == pytest.approx(0.007)


def test_a_model_that_moves_has_its_accuracy_budget_held_again():
    devices = [PacedDevice("fast", 0.002), PacedDevice("slow", 0.003)]
    budget = {"min_cosine": 0.99, "samples": iter([{"x": np.float32([2])}])}
    graphs = {"find": model("Abs"), "read": model("Neg")}
    plans = partita.partition_together(graphs, devices, rates={"read": 2}, options={"find": budget})
    assert list(plans["find"].devices) == ["slow"]
    assert plans["find"].budget.cosine >= 0.99


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"rates": {"raed": 2}}, "Did you mean 'read'"),
        ({"rates": {"read": 0}}, "over 0"),
        ({"rates": [1, 2]}, "a dict"),
        ({"options": {"read": {"pins": {}}}}, "'pins' is not one of"),
        ({"options": {"read": {"pin": {"nothing": "a"}}}}, "For 'read': The pin"),
    ],
)
def test_what_is_refused(keywords, cause):
    with pytest.raises(PlanError, match=cause):
        partita.partition_together(
            {"find": model("Abs"), "read": model("Neg")}, [PacedDevice("a")], **keywords
        )
