import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import partita
from partita.devices import PacedDevice
from tests.support.graphs import chain, fan_out, parse, random_dags, weights


def kinds(plan):
    return [(step.value, step.kind) for step in plan.conversions]


@given(random_dags(most=20), st.data(), st.sampled_from(["throughput", "latency", "priority"]))
def test_segments_are_in_dependency_order_under_any_pins(model, data, objective):
    graph = partita.load(model)
    pins = {node.name: data.draw(st.sampled_from("abc")) for node in graph.nodes}
    plan = partita.partition(
        graph, [PacedDevice(name, 0.01) for name in "abc"], objective=objective, pin=pins
    )
    placed = [(node.name, index, s.device) for index, s in enumerate(plan.segments) for node in s.nodes]
    assert sorted((name, device) for name, _, device in placed) == sorted(pins.items())
    position = {name: index for name, index, _ in placed}
    assert all(position[source] <= position[target] for source, target in graph.dag.edges)


def test_a_trip_through_the_fpga_is_converted_both_ways():
    plan = partita.partition(partita.load(chain((1, 3, 4, 4), "Relu", "Sin")), ["fpga:sim"])
    path = [plan.dag.nodes[name] for name in nx.topological_sort(plan.dag)]
    steps = [item["conversion"].change if "conversion" in item else item["node"].op for item in path]
    assert steps == [
        *("fp32 to fp16", "NCHW to NHWC", "host to fpga:sim", "Relu"),
        *("fpga:sim to host", "NHWC to NCHW", "fp16 to fp32", "Sin"),
    ]
    assert nx.is_arborescence(plan.dag)


def test_consumers_and_the_caller_share_one_conversion():
    pins = {"a": "fpga:sim", "b": "cpu", "c": "bm:emu", "d": "cpu"}
    plan = partita.partition(partita.load(fan_out()), ["fpga:sim", "bm:emu", "cpu"], pin=pins)
    of_a = [step for step in plan.conversions if step.value == "a"]
    assert [step.kind for step in of_a] == ["transfer", "layout", "precision", "transfer"]
    assert set(plan.dag.successors(of_a[2].name)) == {"b", "d", of_a[3].name}


def test_a_vector_has_no_layout_to_convert():
    plan = partita.partition(partita.load(chain((1, 8), ("MatMul", weights(8, 2)))), ["fpga:sim"])
    assert kinds(plan) == [("x", "precision"), ("x", "transfer"), ("n0", "transfer"), ("n0", "precision")]


def test_integers_are_never_converted():
    class Narrow(PacedDevice):
        def port(self, value):
            return partita.devices.Format("NHWC", "fp16")

    graph = partita.load(parse("g (int64[1,2,2,2] i) => (y) { y = Cast<to = 1>(i) }"))
    assert kinds(partita.partition(graph, [Narrow("narrow")])) == [("y", "layout"), ("y", "precision")]


@pytest.mark.parametrize("devices", [["cpu"], [PacedDevice("a", ops={"Sin"})]])
def test_devices_on_the_host_need_no_conversion(devices):
    assert partita.partition(partita.load(chain((1, 2, 2, 2), "Sin", "Cos")), devices).conversions == ()
