import gc
import subprocess
import sys
import threading
import unittest
import warnings

import numpy as np
import onnx
import pytest

import partita
from benchmarks.onnx_operators import count, usable_cases
from tests.support.graphs import chain, parse, weights
from tests.support.oracle import assert_matches, random_inputs, reference

X = np.float32([1, -2])
ROWS = [
    ("cpu", False),
    *((device, constant) for device in ("fpga:sim", "bm:emu") for constant in (False, True)),
]


@pytest.mark.parametrize("start", ["import partita.backend", "import partita"])
def test_both_ways_to_reach_it(start):
    subprocess.run(
        [sys.executable, "-c", f"{start}; assert partita.backend.supports_device('CPU')"], check=True
    )


def test_inputs_and_outputs_go_by_position_or_name():
    model = parse("g (float[2] w, float[2] x) => (y, x, y) <float[2] w = {3, 4}> { y = Mul(x, w) }")
    with partita.backend.prepare(model) as prepared:
        for inputs in (X, [X], {"x": X}):
            outputs = prepared.run(inputs)
            assert [item.tolist() for item in (*outputs, outputs["x"])] == [[3, -8], [1, -2]] * 2
        with pytest.raises(partita.PartitaError, match="give 1 of them, not 2"):
            prepared.run([X, X])


def test_one_node_runs_at_the_opset_that_is_asked_for():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert partita.backend.run_node(node, [x])["y"].max() == 0.5
    assert partita.backend.run_node(node, [x], opset_version=11)["y"].max() == 0.25
    twice = onnx.helper.make_node("Add", ["x", "x"], ["y"])
    assert partita.backend.run_node(twice, [X, X])[0].tolist() == [2, -4]


def test_devices_are_chosen_in_the_call_or_beforehand():
    model, options = chain((1, 3, 8, 8), ("Conv", weights(4, 3, 3, 3)), "Sin"), {"objective": "priority"}
    inputs, backend = random_inputs(model), partita.backend.using(["fpga:sim"], **options)
    with (
        backend.prepare(model) as one,
        partita.backend.prepare(model, devices=["bm:emu"], **options) as other,
    ):
        assert [item.engine.plan.placement["n0"] for item in (one, other)] == ["fpga:sim", "bm:emu"]
    assert_matches(backend.run_model(model, inputs)._asdict(), reference(model, inputs), 0.03)
    assert (backend.is_compatible(model), backend.is_compatible(model, fallback=False)) == (True, False)
    with pytest.raises(partita.PartitaError, match="devices="):
        partita.backend.prepare(model, "CUDA")


@pytest.mark.parametrize("devices", [None, ["bm:emu"]])
def test_onnxs_own_runner_drives_it(devices):
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test import BackendTest

        runner = BackendTest(partita.backend.using(devices) if devices else partita.backend, __name__)
    runner.include("^test_(relu|if|loop11|sequence_insert_at_back|string_concat|identity_opt)_cpu$")
    result = runner.test_suite.run(unittest.TestResult())
    assert (result.errors, result.failures, result.testsRun - len(result.skipped)) == ([], [], 6)
    gc.collect()  # the runner closes nothing, so its engines must end when they are dropped
    for lane in [thread for thread in threading.enumerate() if thread.name.startswith("partita")]:
        lane.join(60)


@pytest.mark.parametrize(("first", "constant_weights"), ROWS)
def test_the_operator_tests_of_the_commonest_and_the_hardest_ops(first, constant_weights):
    cases = usable_cases("^test_(conv|basic_conv|gemm|maxpool_2d|affine_grid_2d)|pad_axes")
    result = count(cases, first, constant_weights=constant_weights)
    assert result.failures == {}
    assert result.on_device >= 5


@pytest.mark.slow
@pytest.mark.parametrize(("first", "constant_weights"), ROWS)
def test_all_the_operator_tests(first, constant_weights):
    result = count(usable_cases(), first, constant_weights=constant_weights)
    assert result.passed >= 0.99 * result.cases > 1000, result.failures
