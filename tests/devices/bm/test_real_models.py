"""Whole real models on Sophgo's simulator. `pytest -m slow -rP` prints the figures."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import partita
from benchmarks import bm_int8
from partita.graph.work import multiply_adds
from partita.video import read
from tests.support.downloads import fetch
from tests.support.models import NAMES, real_model
from tests.support.oracle import assert_matches, reference

pytestmark = pytest.mark.usefixtures("bm_toolchain")


def picture(name, model):
    """Print for PP-OCR and a face for the rest: on noise, a detector gives nearly nothing to compare."""

    (value,) = model.graph.input
    _, _, height, width = (dim.dim_value for dim in value.type.tensor_type.shape.dim)
    if name.startswith("ocr"):
        image = Image.new("RGB", (width, height), "white")
        ImageDraw.Draw(image).text((8, 4), "Partita 1688", "black", font_size=30)
    else:
        frames = iter(read(fetch("carphone_pristine.mp4")))
        image = Image.fromarray(next(frames).rgb).resize((width, height))
        frames.close()
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1)[None]
    return {value.name: np.ascontiguousarray(pixels if name == "centerface" else pixels / 127.5 - 1)}


@pytest.mark.parametrize(
    "name", [name if name == "ocr_cls" else pytest.param(name, marks=pytest.mark.slow) for name in NAMES]
)
def test_a_real_model_runs_on_the_simulator(name):
    model = real_model(name)
    graph, inputs = partita.load(model), picture(name, model)
    with partita.Engine(partita.partition(graph, ["bm:sim"], objective="priority")) as engine:
        found, right = engine.run(inputs), reference(model, inputs)
    plan = engine.plan
    work = {node.name: multiply_adds(plan.graph, node) for node in plan.graph.nodes}
    there = [count for node, count in work.items() if plan.placement[node] == "bm:sim"]
    share = sum(there) / sum(work.values())
    error = max(np.abs(found[key] - array).max() / np.abs(array).max() for key, array in right.items())
    print(f"{name}: {len(there)} of {len(work)} nodes, {share:.1%} of multiply-adds, error {error:.1e}")
    assert_matches(found, right, 1e-4)
    assert share >= 0.95
    assert ("cpu" in plan.placement.values()) == (name == "ocr_rec")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "precision"), [("resnet18", "int8"), ("centerface", "auto")])
def test_int8_keeps_a_real_models_answers_on_frames_outside_the_calibration(name, precision):
    cosine, share_in_int8 = bm_int8.measure(name, precision, "bm:sim", frames=3)
    assert cosine >= 0.98
    assert share_in_int8 >= (0.99 if precision == "int8" else 0.3)
