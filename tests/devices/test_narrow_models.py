"""Models that arrive quantised or in fp16 reach the FPGA and BM. onnxruntime's own tools make them."""

import numpy as np
import onnx
import pytest

import partita
from tests.support.graphs import chain, weights
from tests.support.oracle import cosine, random_inputs, reference

PADS = {"pads": [1] * 4}
MODEL = chain(
    (1, 3, 8, 8),
    ("Conv", weights(8, 3, 3, 3), weights(8), PADS),
    "Relu",
    ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ("Conv", weights(8, 8, 3, 3), weights(8), PADS),
)
DEVICES = ["fpga:sim", "bm:emu", "bm:sim:bm1684x"]


def quantised(folder, **options):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Samples(CalibrationDataReader):
        batches = iter([random_inputs(MODEL, seed) for seed in range(8)])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(MODEL, folder / "float.onnx")
    quantize_static(folder / "float.onnx", folder / "qdq.onnx", Samples(), per_channel=True, **options)
    return onnx.load(folder / "qdq.onnx")


def convolutions_and_output(model, device):
    inputs = random_inputs(model)
    with partita.Engine(partita.partition(partita.load(model), [device], objective="priority")) as engine:
        (found,), (right,) = engine.run(inputs).values(), reference(model, inputs).values()
    plan = engine.plan
    names = [node.name for node in plan.graph.nodes if node.op == "Conv"]
    assert found.dtype == right.dtype
    return [(plan.placement[name], plan.precisions[name]) for name in names], found, right


@pytest.mark.parametrize("device", DEVICES, indirect=True)
def test_a_qdq_models_convolutions_run_there_in_int8(device, tmp_path):
    homes, found, right = convolutions_and_output(quantised(tmp_path), device)
    assert homes == [(device.name, "int8")] * 2
    assert cosine(found, right) > 0.999


@pytest.mark.parametrize("device", DEVICES[1:], indirect=True)
def test_bm_keeps_a_symmetric_models_own_scales(device, tmp_path):
    model = quantised(tmp_path, extra_options={"ActivationSymmetric": True})
    _, found, right = convolutions_and_output(model, device)
    constants = {item.name: onnx.numpy_helper.to_array(item) for item in model.graph.initializer}
    level = constants[model.graph.node[-1].input[1]]
    np.testing.assert_allclose(found / level, np.rint(found / level), atol=1e-3)
    assert np.abs(found - right).max() <= 2.01 * level


@pytest.mark.parametrize("device", DEVICES, indirect=True)
def test_an_fp16_models_convolutions_run_there(device):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load_from_string(MODEL.SerializeToString()))
    homes, found, right = convolutions_and_output(model, device)
    assert homes == [(device.name, "int8" if device.name == "fpga:sim" else "fp16")] * 2
    assert cosine(found, right) > 0.999
