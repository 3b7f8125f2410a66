"""The oracle: onnxruntime on the uncut model, reached without any of Partita's code."""

import os

import numpy as np
import onnx

import partita

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


def reference_session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def reference(model, inputs):
    outputs = reference_session(model).run(None, inputs)
    return dict(zip((item.name for item in model.graph.output), outputs, strict=True))


def random_inputs(model, seed=0):
    rng, inputs = np.random.default_rng(seed), {}
    for item in model.graph.input:
        tensor = item.type.tensor_type
        data = rng.standard_normal([dim.dim_value for dim in tensor.shape.dim])
        inputs[item.name] = data.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return inputs


def assert_matches(found, right, tolerance=1e-5):
    """The same names, order, dtypes and shapes, and values within `tolerance` of the largest output."""
    assert list(found) == list(right)
    for name, array in right.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        limit = tolerance * np.abs(array).max(initial=0) if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(found[name], array, rtol=0, atol=limit, err_msg=name)


def run_and_compare(model, devices, tolerance=1e-5, inputs=None, **options):
    """Run a model by priority, compare it with the oracle, and return the plan that it ended on."""
    inputs = random_inputs(model) if inputs is None else inputs
    plan = partita.partition(partita.load(model), devices, **{"objective": "priority", **options})
    with partita.Engine(plan) as engine:
        assert_matches(engine.run(inputs), reference(model, inputs), tolerance)
    return engine.plan


def cosine(a, b):
    a, b = (x.ravel().astype(np.float64) - x.mean() for x in (a, b))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)
