import random

import pytest

import partita
from partita.devices import PacedDevice
from tests.support.graphs import chain, weights

CONV = ("Conv", weights(8, 8, 1, 1))


def test_rivals_and_the_bound():
    graph = partita.load(chain((1,), *["Sin"] * 5))
    plan = partita.partition(graph, [PacedDevice("slow", 0.03), PacedDevice("fast", 0.01)], fallback=False)
    found = partita.explain(plan)
    assert {rival.name: 1 / rival.fps for rival in found.rivals} == pytest.approx(
        {"priority": 0.15, "slow": 0.15, "fast": 0.05}
    )
    assert (1 / plan.predicted_fps, 1 / found.bound_fps) == pytest.approx((0.04, 0.0375))


@pytest.mark.parametrize("objective", ["throughput", "latency", "priority"])
def test_the_dearest_fallback_comes_first(objective):
    graph = partita.load(chain((1,), "Sin", "Abs", "Sin", "Cos", "Cos", "Sin", "Cos", "Cos"))
    devices = [PacedDevice("npu", 0.001, ops={"Sin"}), PacedDevice("slow", 0.01)]
    dear, cheap = partita.explain(partita.partition(graph, devices, objective=objective)).fallbacks
    assert (dear.nodes, dear.places, dear.crossings, dear.homes) == (
        ("n3", "n4", "n6", "n7"),
        2,
        3,
        ("slow",),
    )
    assert (dear.device, dear.reasons) == ("npu", ("Cos is not among its ops ('Sin')",))
    assert (dear.fps_without, dear.latency_without_s) == pytest.approx((100, 0.013))
    assert (cheap.nodes, cheap.crossings, cheap.fps_without) == (("n1",), 2, pytest.approx(25))


def test_a_fallback_that_keeps_a_device_out_of_the_plan_has_a_price():
    graph = partita.load(chain((1,), *["Sin", "Cos"] * 10))
    npu = PacedDevice("npu", 0.001, ops={"Sin"})
    npu.launch_s = 0.05
    plan = partita.partition(graph, [npu, PacedDevice("slow", 0.01)], objective="latency")
    [fallback] = partita.explain(plan).fallbacks
    assert (list(plan.devices), fallback.crossings) == (["slow"], 0)
    assert fallback.latency_without_s == pytest.approx(0.06)


def test_a_provisional_plan_has_reasons_and_no_prices():
    found = partita.explain(partita.partition(partita.load(chain((1, 8, "H", "W"), CONV)), ["fpga:sim"]))
    assert (found.rivals, found.fallbacks[0].fps_without) == ((), None)
    assert "not fixed" in found.fallbacks[0].reasons[0]


def test_fallbacks_are_grouped_by_op_and_reason_whatever_their_values_are_called():
    graph = partita.load(chain((1, 2, 3), "Relu", "Abs", "Relu", "Relu"))
    found = partita.explain(partita.partition(graph, ["fpga:sim", PacedDevice("rest")]))
    assert {item.op: (item.nodes, item.places) for item in found.fallbacks} == {
        "Relu": (("n0", "n2", "n3"), 2),
        "Abs": (("n1",), 1),
    }
    [total] = found.fallback_totals
    assert (total.nodes, total.places, total.op) == (("n0", "n1", "n2", "n3"), 1, "")


@pytest.mark.parametrize("objective", ["throughput", "latency", "priority"])
@pytest.mark.parametrize("seed", range(6))
def test_no_price_is_worse_than_the_plan_and_no_total_than_its_parts(objective, seed):
    rng = random.Random(seed)
    graph = partita.load(chain((1,), "Abs", *rng.choices(["Sin", "Cos", "Abs"], k=7)))
    npu = PacedDevice("npu", rng.uniform(0.001, 0.01), ops={"Sin"})
    npu.launch_s = rng.uniform(0, 0.02)
    plan = partita.partition(graph, [npu, PacedDevice("rest", 0.002)], objective=objective)
    found = partita.explain(plan)
    [total] = found.fallback_totals
    for item in found.fallbacks:
        assert plan.predicted_fps <= item.fps_without <= total.fps_without
        assert plan.predicted_latency_s >= item.latency_without_s >= total.latency_without_s


def test_a_device_alone_gives_the_share_that_falls_to_the_cpu():
    graph = partita.load(chain((1,), "Sin", "Cos", "Cos"))
    plan = partita.partition(graph, [PacedDevice("npu", 1.0, ops={"Sin"}), "cpu"], objective="priority")
    _, npu, cpu = partita.explain(plan).rivals
    assert (npu.fallback_device, npu.fallback_nodes, cpu.fallback_nodes) == ("cpu", 2, 0)
    assert npu.fallback_share == pytest.approx(plan.segments[1].cost_s / (1 + plan.segments[1].cost_s))
