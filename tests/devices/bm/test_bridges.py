"""Each bridge through Sophgo's real compiler and simulator. They share a bmodel, as loading is slow."""

import pytest

import partita
from partita.devices.bm.bridges import BRIDGES
from tests.support.graphs import chain, norm, weights
from tests.support.oracle import run_and_compare

IMAGE = (1, 6, 7, 9)
SMALL_NETWORK = chain(IMAGE, ("Conv", weights(8, 6, 3, 3)), "Relu", "Flatten", ("MatMul", weights(280, 5)))


def every_bridge():
    b = partita.GraphBuilder()
    x = b.op("Add", b.input("x", IMAGE), b.input('a "name" <with>: 卷积\\', IMAGE))
    pooled, padded = b.op("GlobalAveragePool", x), {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}
    flat = b.op("Flatten", b.op("Tanh", x))
    outputs = [
        x,
        b.op("Conv", x, weights(5, 6, 3, 2), weights(5), pads=[0, 1, 2, 3], strides=[2, 1], dilations=[1, 2]),
        b.op("Conv", x, weights(6, 1, 2, 2), group=6, auto_pad="SAME_UPPER"),
        b.op("Conv", x, weights(4, 3, 2, 2), group=2, auto_pad="SAME_LOWER"),
        b.op("ConvTranspose", x, weights(6, 2, 4, 3), weights(2), strides=[2, 3], pads=[1, 0, 2, 1]),
        b.op("MaxPool", x, **padded),
        *(b.op("AveragePool", x, **padded, count_include_pad=flag) for flag in (0, 1)),
        b.op("Gemm", flat, weights(4, 378), weights(4), transB=1, alpha=2.0, beta=0.5),
        b.op("MatMul", x, weights(9, 3)),
        b.op("BatchNormalization", x, *norm(6), epsilon=1e-3),
        *(b.op(op, x) for op in ("Relu", "Sigmoid", "LeakyRelu")),
        b.op("Clip", x, "", 0.5),
        b.op("Softmax", x, axis=1),
        b.op("Mul", x, pooled),
        b.op("Sub", weights(6, 1, 1), x),
        b.op("Concat", x, b.op("Mul", x, 2.0), axis=-1),
        b.op("Reshape", b.op("Transpose", x, perm=[0, 2, 3, 1]), [1, -1, 6]),
        b.op("Unsqueeze", b.op("Squeeze", b.op("GlobalMaxPool", x), [2, 3]), [0]),
    ]
    return b.to_onnx(*outputs)


def test_the_model_of_every_bridge_has_them_all():
    assert {node.op_type for node in every_bridge().graph.node} == set(BRIDGES)


@pytest.mark.parametrize("device", ["bm:sim", "bm:emu"], indirect=True)
def test_every_bridge_matches_onnxruntime(device, capfd):
    run_and_compare(every_bridge(), [device], 1e-4, fallback=False)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("device", "tolerance"),
    [
        ("bm:sim:bm1684", 1e-5),
        ("bm:sim:bm1684x", 1e-5),
        ("bm:sim:bm1684x:f16", 2e-3),
        ("bm:emu:bm1684x:f16", 2e-3),
        ("bm:emu:bm1684x:bf16", 2e-2),
    ],
    indirect=["device"],
)
def test_other_chips_and_precisions(device, tolerance):
    run_and_compare(SMALL_NETWORK, [device], tolerance, fallback=False)
    if tolerance > 1e-5:
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            run_and_compare(SMALL_NETWORK, [device], 1e-5, fallback=False)


REFUSED = {
    "no bridge for Sin": chain(IMAGE, "Sin"),
    "one group": chain(IMAGE, ("ConvTranspose", weights(6, 2, 2, 2), {"group": 2})),
    "reaches its kernel": chain(IMAGE, ("ConvTranspose", weights(6, 2, 1, 1), {"pads": [1] * 4})),
    "ceil_mode": chain(IMAGE, ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1})),
    "before opset 13": chain(IMAGE, ("Softmax", {"axis": 1}), opset=11),
    "5-D": chain((1, 2, 2, 2, 2), "Relu"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_bridge_refuses_what_it_cannot_express(reason):
    assert reason in run_and_compare(REFUSED[reason], ["bm:emu"]).refusals["n0"]["bm:emu"]
