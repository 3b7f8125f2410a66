import json

import numpy as np
import onnx
import pytest

from tests.support.command import partita_command
from tests.support.graphs import chain, weights


@pytest.fixture
def folder(tmp_path):
    steps = ("Conv", weights(8, 3, 3, 3)), "Relu", "Flatten", ("Gemm", weights(10, 288), {"transB": 1})
    onnx.save(chain((1, 3, 8, 8), *steps), tmp_path / "m.onnx")
    np.savez(tmp_path / "frames.npz", x=np.random.default_rng(0).standard_normal((6, 3, 8, 8), np.float32))
    return tmp_path


def test_an_int8_plan_is_saved_and_checked_without_samples(folder):
    flags = "--devices", "cpu", "--precision", "int8", "--samples", "frames.npz"
    made = partita_command("plan", "m.onnx", *flags, "-o", "plan.json", cwd=folder)
    assert made.returncode == 0, made.stderr
    assert "int8" in made.stdout
    checked = partita_command("check", "m.onnx", "frames.npz", "--plan", "plan.json", "--json", cwd=folder)
    found = json.loads(checked.stdout)
    assert 0.99 < found["outputs"]["n3"]["cosine"] < 1 - 1e-7
    assert found["agreement"]["same_top_class"] > 0.6


def test_auto_asks_for_a_budget(folder):
    run = partita_command("plan", "m.onnx", "--precision", "auto", cwd=folder)
    assert run.returncode == 2
    assert "--min-cosine" in run.stderr
