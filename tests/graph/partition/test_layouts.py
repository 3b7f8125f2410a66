import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partita
from tests.support.graphs import chain, parse, random_dags, weights
from tests.support.oracle import run_and_compare

IMAGE = (2, 3, 4, 5)
POOL = ("MaxPool", {"kernel_shape": [1, 1]})  # the FPGA runs it, and changes nothing but the precision
TO_NHWC, TO_NCHW = (("Transpose", {"perm": perm}) for perm in ([0, 2, 3, 1], [0, 3, 1, 2]))


def relaid(model):
    """The values whose layout is converted."""
    plan = run_and_compare(model, ["fpga:sim"], 2e-3)
    assert set(plan.devices) == {"fpga:sim", "cpu"}
    return [step.value for step in plan.conversions if step.kind == "layout"]


@pytest.mark.parametrize(
    "steps",
    [
        ["Tanh"],
        ["HardSwish", "Abs", ("Clip", 0.1, 0.9)],
        [("Mul", weights(5))],
        [("Max", weights(4, 1), weights(3, 1, 1))],
        [("PRelu", weights(3, 1, 1))],
        [("Softmax", {"axis": 1})],
        ["Softmax"],
        [("Concat", weights(2, 3, 1, 5), {"axis": -2})],
    ],
    ids=str,
)
def test_ops_that_ignore_layout_stay_in_nhwc_between_fpga_segments(steps):
    assert relaid(chain(IMAGE, POOL, *steps, POOL)) == ["x", f"n{len(steps) + 1}"]


def test_a_gate_and_a_split_stay_in_nhwc():
    model = parse(
        """g (float[1,4,3,5] x) => (y) <int64[2] sizes = {1, 3}> {
            a = Relu(x)  mean = GlobalAveragePool(a)  gate = HardSigmoid(mean)  gated = Mul(a, gate)
            one, three = Split<axis = 1>(gated, sizes)
            turned = Concat<axis = 1>(three, one)  y = Relu(turned) }"""
    )
    assert relaid(model) == ["x", "y"]


@pytest.mark.parametrize(
    "model",
    [
        chain(IMAGE, POOL, ("Softmax", {"axis": 1}), "Tanh", POOL, opset=11),
        chain(IMAGE, POOL, "Tanh", ("Transpose", {"perm": [0, 1, 3, 2]}), POOL),
    ],
)
def test_ops_that_care_get_the_models_order(model):
    assert relaid(model) == ["x", "n0", "n2", "n3"]


def test_an_operand_of_lower_rank_keeps_the_models_order():
    model = parse("g (float[1,3,3,3] x, float[3] v) => (y) { a = Relu(x) b = Mul(a, v) y = Relu(b) }")
    assert relaid(model) == ["x", "a", "b", "y"]


@pytest.mark.parametrize("steps", [[TO_NHWC], [TO_NHWC, "Flatten"], ["Tanh", TO_NHWC, "Tanh"]], ids=str)
def test_a_transpose_to_channels_last_cancels_after_the_fpga(steps):
    assert relaid(chain(IMAGE, POOL, *steps)) == ["x"]


def test_a_channels_last_input_goes_straight_to_the_fpga():
    assert relaid(chain(IMAGE, TO_NCHW, POOL, TO_NHWC)) == []


def test_a_cancelled_transpose_moves_no_data():
    plan = partita.partition(partita.load(chain(IMAGE, POOL, TO_NHWC)), ["fpga:sim"])
    stored = np.zeros((2, 4, 5, 3), np.float32)
    assert plan.devices["cpu"].compile(plan.segments[1]).dispatch({"n0": stored})["n1"] is stored


@settings(max_examples=40)
@given(random_dags(most=16), st.data())
def test_any_mix_of_layouts_gives_onnxruntimes_answer(model, data):
    nodes = partita.load(model).nodes
    pins = {node.name: "cpu" for node in nodes if node.op == "Conv" or data.draw(st.booleans())}
    run_and_compare(model, ["fpga:sim", "cpu"], 0.02, pin=pins)


def test_a_value_that_passes_through_is_still_an_output_of_its_own():
    model = parse("g (float[2] x) => (float[2] x, y) { y = Identity(x) }")
    with partita.Engine(partita.partition(partita.load(model))) as engine:
        assert not np.shares_memory(*engine.run({"x": np.ones(2, np.float32)}).values())
