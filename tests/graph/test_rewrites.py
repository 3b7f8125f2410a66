import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import partita
from partita.devices.hosted.rewrites import rewritten
from tests.support.graphs import chain, norm, parse, weights
from tests.support.models import real_model
from tests.support.oracle import assert_matches, random_inputs, reference

IMAGE = (2, 4, 5, 6)
CONV = ("Conv", weights(4, 4, 1, 1), weights(4))
PADDED = ("Conv", weights(4, 1, 3, 3), {"pads": [1] * 4, "group": 4})
GROUPED = ("Conv", weights(4, 2, 1, 1), {"group": 2})
SCALE, SHIFT = ("Mul", weights(4, 1, 1)), ("Sub", [0.5])
SWISH = "g (float[1,2,3,3] x) => ({}) <float three = {{3}}, float zero = {{0}}, float six = {{6}}> {{ {} }}"


def ops_after(model, tolerance=1e-5):
    graph, inputs = (
        rewritten(partita.load(model), ["rebuild_hard_swish", "fold_scales"]),
        random_inputs(model),
    )
    assert_matches(reference(graph.to_onnx(), inputs), reference(model, inputs), tolerance)
    return [node.op for node in graph.nodes]


@pytest.mark.parametrize(
    ("steps", "ops"),
    [
        ([CONV, SCALE, SHIFT], ["Conv"]),
        ([SHIFT, ("Div", 3.0), GROUPED], ["Conv"]),
        ([SCALE, PADDED], ["Conv"]),
        ([SCALE, CONV, SHIFT, "Relu", SHIFT, GROUPED, SCALE], ["Conv", "Relu", "Conv"]),
        ([SCALE, SHIFT, PADDED], ["BatchNormalization", "Conv"]),
        ([SHIFT, PADDED], ["Sub", "Conv"]),
        ([CONV, ("Mul", weights(6))], ["Conv", "Mul"]),
        ([CONV, ("Mul", 1e20), ("Mul", 1e-20)], ["Conv", "Mul", "Mul"]),
    ],
)
def test_scales_fold_where_that_keeps_the_answer(steps, ops):
    assert ops_after(chain(IMAGE, *steps)) == ops


def test_shared_weights_and_values_that_others_read_are_left_alone():
    model = parse(
        """g (float[1,1,2,2] x) => (b, c, d) <float[1,1,1,1] w = {2}, float k = {3}>
        { a = Conv(x, w) b = Mul(a, k) c = Conv(x, w) d = Mul(c, k) }"""
    )
    assert ops_after(model) == ["Conv", "Conv", "Mul"]


@pytest.mark.parametrize(
    ("outputs", "tail", "rebuilt"),
    [
        ("y", "p = Mul(x, c) y = Div(p, six)", True),
        ("y", "p = Div(c, six) y = Mul(p, x)", True),
        ("y, c", "p = Mul(x, c) y = Div(p, six)", False),
        ("y", "p = Mul(x, c) y = Div(p, three)", False),
        ("y", "p = Mul(c, c) y = Div(p, six)", False),
    ],
)
def test_hard_swish_is_rebuilt_only_where_it_is_one(outputs, tail, rebuilt):
    model = parse(SWISH.format(outputs, f"a = Add(x, three) c = Clip(a, zero, six) {tail}"))
    assert (ops_after(model) == ["HardSigmoid", "Mul"]) == rebuilt


@given(
    st.lists(
        st.sampled_from([CONV, PADDED, GROUPED, SCALE, SHIFT, "Tanh", ("BatchNormalization", *norm(4))]),
        min_size=1,
    )
)
def test_any_chain_keeps_its_answer(steps):
    assert len(ops_after(chain(IMAGE, *steps), 1e-4)) <= len(steps)


def test_ocr_loses_its_scales_and_keeps_its_answer():
    ops = ops_after(real_model("ocr_rec"), 1e-4)
    assert (len(ops), ops.count("Clip")) == (251, 0)


def test_a_graph_with_nothing_to_rewrite_is_returned_as_it_is():
    graph = partita.load(chain(IMAGE, CONV, ("BatchNormalization", *norm(4)), ("Add", np.ones(IMAGE))))
    assert rewritten(graph) is graph
