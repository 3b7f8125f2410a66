"""Hard cases, with every device first in turn."""

import numpy as np
import pytest

import partita
from tests.support.graphs import chain, diamond, fan_out, parse, weights
from tests.support.oracle import run_and_compare

IMAGE = (1, 3, 4, 5)
TOLERANCES = {
    "cpu": 1e-5,
    "fpga:sim": 0.03,
    "bm:emu": 2e-3,
    "openvino:CPU": 1e-5,
    "ort:CPU": 1e-5,
    "bm:sim:bm1684x": 2e-3,
}
SAME = {"auto_pad": "SAME_UPPER", "strides": [2, 2]}
NMS = parse(
    """g (float[1,2,4] boxes, float[1,1,2] scores) => (y)
    <int64[1] most = {9}, float[1] iou = {0.5}, float[1] floor = {0.5}, int64 two = {2}> {
        chosen = NonMaxSuppression(boxes, scores, most, iou, floor)
        index = Gather<axis = 1>(chosen, two)  kept = Gather<axis = 1>(boxes, index)  y = Relu(kept) }"""
)
BOXES = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
CASES = {
    "diamond": (diamond(), None),
    "strides that skip the edge": (
        chain((1, 1, 8, 8), ("Conv", weights(1, 1, 1, 1), {**SAME, "strides": [4, 4]})),
        None,
    ),
    "the same in 1-D": (chain((1, 1, 8), ("Conv", weights(1, 1, 1), {**SAME, "strides": [4]})), None),
    "fan-out": (fan_out(), None),
    "flatten": (chain(IMAGE, "Relu", "Flatten", ("Mul", np.arange(60.0))), None),
    "softmax": (chain(IMAGE, "Relu", ("Softmax", {"axis": 1})), None),
    "old softmax": (chain(IMAGE, "Relu", ("Softmax", {"axis": 1}), opset=11), None),
    "broadcast": (chain(IMAGE, "Relu", ("Add", weights(5))), None),
    "concat": (parse("g (float[1,2,2,3] x) => (y) { a = Relu(x) y = Concat<axis = 1>(a, x) }"), None),
    "same padding": (chain(IMAGE, ("Conv", weights(2, 3, 3, 3), SAME)), None),
    "same deconv": (chain(IMAGE, ("ConvTranspose", weights(3, 2, 3, 3), SAME)), None),
    "even deconv": (chain(IMAGE, ("ConvTranspose", weights(3, 2, 4, 4), SAME)), None),
    "even output shape": (
        chain(IMAGE, ("ConvTranspose", weights(3, 2, 3, 3), {"output_shape": [6, 7]})),
        None,
    ),
    "output shape": (chain(IMAGE, ("ConvTranspose", weights(3, 2, 3, 3), {"output_shape": [5, 6]})), None),
    "same deconv with output padding": (
        chain(IMAGE, ("ConvTranspose", weights(3, 2, 3, 3), {**SAME, "output_padding": [1, 1]}), "Relu"),
        None,
    ),
    "large mean": (chain((1, 1, 64, 64), "GlobalAveragePool"), {"x": np.full((1, 1, 64, 64), 20, "f")}),
    "large integers": (
        parse("g (float[1,4096] x) => (y) { a = Relu(x) y = ArgMax<axis = 1>(a) }"),
        {"x": np.eye(1, 4096, 2049, "f")},
    ),
    "captured value": (
        parse(
            """g (float[1,1,2,2] x, bool c) => (y) { a = Relu(x)
            y = If(c) <then_branch = t () => (float[1,1,2,2] u) { u = Add(a, x) },
                       else_branch = e () => (float[1,1,2,2] v) { v = Neg(a) }> }"""
        ),
        None,
    ),
    "two boxes": (NMS, {"boxes": BOXES, "scores": np.float32([[[0.9, 0.8]]])}),
    "no box": (NMS, {"boxes": BOXES, "scores": np.float32([[[0.1, 0.1]]])}),
    "input and constant as outputs": (
        parse("g (float[1,2] x) => (float[1] w, y, float[1,2] x) <float[1] w = {3}> { y = Relu(x) }"),
        None,
    ),
    "branches of unlike batch": (
        parse("g (float[1,2,2,2] a, float[3,2,2,2] b) => (c, d) { c = Relu(a) d = Relu(b) }"),
        None,
    ),
}
EVERY = ("fpga", "bm", "openvino", "ort")
# By case and kind of device, the nodes that it refuses. It has to run all the others itself.
LEFT_TO_THE_CPU = {
    "diamond": dict.fromkeys(EVERY[:2], "left right"),
    "strides that skip the edge": dict.fromkeys(EVERY[:3], "n0"),
    "the same in 1-D": dict.fromkeys(EVERY[:3], "n0"),
    "fan-out": {"fpga": "c d"},
    "flatten": {"fpga": "n1"},
    "softmax": {"fpga": "n1"},
    "old softmax": {"fpga": "n1"},
    "broadcast": {"fpga": "n1"},
    "concat": {"fpga": "y"},
    "same deconv": {"fpga": "n0"},
    "output shape": {"fpga": "n0"},
    "same deconv with output padding": dict.fromkeys(EVERY, "n0 n1"),
    "large integers": dict.fromkeys(EVERY, "y"),
    "captured value": dict.fromkeys(EVERY, "y"),
    "two boxes": dict.fromkeys(EVERY, "chosen index kept y"),
    "no box": dict.fromkeys(EVERY, "chosen index kept y"),
}


@pytest.mark.parametrize("device", TOLERANCES, indirect=True)
@pytest.mark.parametrize("case", CASES)
def test_matches_onnxruntime(case, device):
    model, inputs = CASES[case]
    plan = run_and_compare(model, [device], TOLERANCES[device.name], inputs)
    left = LEFT_TO_THE_CPU.get(case, {}).get(device.name.partition(":")[0], "").split()
    assert plan.placement == {node: "cpu" if node in left else device.name for node in plan.graph.dag}


@pytest.mark.parametrize("rank", [2, 3])
def test_2d_and_3d_transposes_go_to_the_cpu_with_a_reason(rank):
    plan = run_and_compare(chain((2, 3, 4)[:rank], "Transpose"), ["fpga:sim", "bm:emu"])
    assert plan.placement == {"n0": "cpu"}
    assert [f"{rank}-D" in reason for reason in plan.refusals["n0"].values()] == [True, True]


def test_the_fixed_names_are_reached_from_the_package():
    assert partita.devices.fpga.formats.pack_conv(np.ones((1, 1, 1, 1))).per_division == 1
    assert all(getattr(partita, name) for name in partita.__all__)
