"""No GPU is used. onnxruntime's CPU provider stands in for the others, under their names."""

import numpy as np
import onnxruntime
import pytest

import partita
from partita.devices.ort import device as ort_device
from partita.devices.ort import installation
from partita.devices.registry import open_device
from partita.graph.evaluate import Session
from tests.support.graphs import chain, weights
from tests.support.oracle import run_and_compare

MODEL = chain((1, 8, 32, 32), ("Conv", weights(8, 8, 3, 3)), "Relu")


@pytest.fixture
def installed(monkeypatch):
    names = [f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "Dml", "CoreML", "QNN")]
    monkeypatch.setattr(ort_device, "installed_providers", lambda: names)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "")  # so that it is put back
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    installation.preload_nvidia_libraries.cache_clear()
    yield
    installation.preload_nvidia_libraries.cache_clear()


@pytest.fixture
def calls(installed, monkeypatch):
    """Gains "preload", and the provider of each session."""
    made = []
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: made.append("preload"))
    monkeypatch.setattr(ort_device, "Session", lambda x, provider, **_: made.append(provider) or Session(x))
    return made


def test_cuda_is_preloaded_and_gets_the_options_in_its_name(calls):
    open_device(r"ort:cuda:1:gpu_mem_limit=9:folder=C:\engines")
    options = {"use_tf32": "0", "device_id": "1", "gpu_mem_limit": "9", "folder": r"C:\engines"}
    assert calls == ["preload", ("CUDAExecutionProvider", options)]


@pytest.mark.usefixtures("installed")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_missing_libraries_are_named_and_not_printed(monkeypatch, capsys):
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcublas.so.13: no file"))
    with pytest.raises(partita.PartitaError, match=r"does not start.*libcublas.so.13. Run: pip install"):
        open_device("ort:CUDA")
    assert capsys.readouterr().out == ""


def test_builds_that_overwrite_each_other_are_named(monkeypatch):
    builds = {"onnxruntime": ["onnxruntime-directml", "onnxruntime"]}
    monkeypatch.setattr(installation, "packages_distributions", lambda: builds)
    monkeypatch.setattr(ort_device, "installed_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(partita.PartitaError, match=r"overwrite each other.*install 'onnxruntime-directml'"):
        open_device("ort:DirectML")


@pytest.mark.usefixtures("calls")
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("ort:CUDA", "fp32"),
        ("ort:CUDA:use_tf32=1", "fp16"),
        ("ort:TensorRT", "fp32"),
        ("ort:TensorRT:trt_fp16_enable=False", "fp32"),
        ("ort:TensorRT:trt_fp16_enable=True", "fp16"),
        ("ort:CoreML", "fp16"),
        ("ort:QNN", "fp16"),
    ],
)
def test_the_plan_says_what_a_provider_really_computes_in(name, precision):
    assert set(run_and_compare(MODEL, [name]).precisions.values()) == {precision}


@pytest.mark.usefixtures("calls")
@pytest.mark.parametrize(("name", "lanes"), [("ort:DirectML", 1), ("ort:CUDA", 2)])
def test_directml_gets_one_lane(name, lanes):
    assert open_device(name).untimed(soonest=False).lanes == lanes


def test_tensorrt_is_told_when_the_graph_is_in_fp16(calls):
    plan = run_and_compare(MODEL, ["ort:TensorRT"], 5e-3, precision="fp16")
    assert set(plan.precisions.values()) == {"fp16"}
    assert calls[-1].options == {"trt_fp16_enable": "True"}


def test_a_node_that_openvino_gets_wrong_moves_to_the_cpu():
    attributes = {"strides": [2, 2], "output_shape": [10, 10], "group": 2}
    model = chain((1, 4, 5, 5), "Tanh", ("ConvTranspose", weights(4, 3, 3, 3), attributes), "Abs")
    plan = run_and_compare(model, ["openvino:CPU"], inputs={"x": np.float32(weights(1, 4, 5, 5))})
    assert (plan.placement["n0"], plan.placement["n2"]) == ("openvino:CPU",) * 2
