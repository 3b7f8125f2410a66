import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partita
from partita.devices import Format, PacedDevice
from partita.runtime.batches import accept_batch
from tests.support.graphs import chain, parse, random_dags
from tests.support.oracle import assert_matches, random_inputs, reference, run_and_compare
from tests.support.probe import Probe, batch, number_of, through

OBJECTIVES = st.sampled_from(["throughput", "latency", "priority"])


def draw_pins(data, model, devices):
    """For each node, no pin or one to a device that takes it on its own."""
    graph = partita.load(model)
    refusals = {name: device.offer(graph).refusals for name, device in devices.items()}
    drawn = {
        n: data.draw(st.sampled_from([*(d for d in devices if n not in refusals[d]), None]))
        for n in graph.dag
    }
    return {node: device for node, device in drawn.items() if device}


def named(*devices):
    opened = partita.partition(partita.load(chain((1,), "Abs")), devices).request.devices
    return {device.name: device for device in opened}


@given(random_dags(), st.data(), OBJECTIVES)
def test_random_dags_under_random_pins_match_onnxruntime(model, data, objective):
    devices = named("bm:emu", PacedDevice("a"), PacedDevice("b", lanes=2), "cpu")
    pins = draw_pins(data, model, devices)
    plan = partita.partition(partita.load(model), devices.values(), objective=objective, pin=pins)
    assert pins.items() <= plan.placement.items()
    batches = [random_inputs(model, seed) for seed in range(3)]
    with partita.Engine(plan) as engine:
        for inputs, outputs in zip(batches, engine.map(batches), strict=True):
            assert_matches(outputs, reference(model, inputs), 1e-4)


@settings(max_examples=150)
@given(random_dags(), st.data(), OBJECTIVES)
def test_random_dags_across_the_fpga_match_within_its_precision(model, data, objective):
    devices, inputs = named("fpga:sim", "bm:emu", "cpu"), random_inputs(model)
    pins = draw_pins(data, model, devices)
    plan = partita.partition(partita.load(model), devices.values(), objective=objective, pin=pins)
    with partita.Engine(plan) as engine:
        outputs = engine.run(inputs)
    for name, right in reference(model, inputs).items():
        # Two nearly equal values may be subtracted, so the scale is at least that of the inputs.
        np.testing.assert_allclose(outputs[name], right, atol=0.03 * max(3, np.abs(right).max()), rtol=0)


def test_a_port_may_change_the_layout_alone():
    class ChannelsLast(PacedDevice):
        def port(self, value):
            return Format(layout="NHWC")

    plan = run_and_compare(
        chain((1, 3, 3, 3), ("Softmax", {"axis": 0}), "Sin"), [ChannelsLast("a", ops={"Sin"})]
    )
    assert [step.kind for step in plan.conversions] == ["layout", "layout"]


def test_a_source_may_refill_one_array():
    def refilling():
        inputs = batch(0)
        for number in range(30):
            inputs["x"][:] = number
            yield inputs

    with partita.Engine(through(Probe("a", node_s=0.001))) as engine:
        assert [number_of(outputs) for outputs in list(engine.map(refilling()))] == list(range(30))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"xx": np.zeros((1, 2), "f")}, "no input 'xx'.*Did you mean 'x'"),
        ({}, "lacks 'x'"),
        ({"x": np.zeros((2, 1), "f")}, "'x' must have shape 1x2, not 2x1"),
        ({"x": np.zeros((1, 2))}, "'x' must have dtype float32, not float64"),
        ({"x": [[1], [1, 2]]}, "not an array"),
        (np.zeros((1, 2), "f"), "dict of arrays"),
    ],
)
def test_a_bad_batch_is_refused_by_name(inputs, cause):
    with partita.Engine(partita.partition(partita.load(chain((1, 2), "Abs")))) as engine:
        with pytest.raises(partita.PartitaError, match=cause):
            engine.run(inputs)
        with pytest.raises(partita.PartitaError, match=cause):
            list(engine.map([inputs]))


def test_misuse_is_explained():
    plan = through(Probe("a"))
    with pytest.raises(partita.PartitaError, match=r"partita\.partition"):
        partita.Engine(plan.graph)
    with partita.Engine(plan) as engine, pytest.raises(partita.PartitaError, match=r"Engine\.run"):
        next(engine.map(batch(0)))
    with pytest.raises(partita.PartitaError, match="closed"):
        engine.run(batch(0))


def test_a_source_may_refill_a_sequence():
    model = parse("g (seq(float[1]) x) => (y) { y = ConcatFromSequence<axis = 0>(x) }")
    items = [np.zeros(1, np.float32)]
    kept = accept_batch(partita.load(model), {"x": items})
    items[0][:] = 1
    assert kept["x"][0].tolist() == [0]
