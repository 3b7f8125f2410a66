"""Predicted against measured frames/s, and the modelled gain over placement by priority.

python -m benchmarks.planner_predictions
"""

import itertools
import os
import statistics
import tempfile
import time

import onnx

import partita
from partita.devices import PacedDevice
from tests.support.graphs import chain
from tests.support.models import NAMES, real_model
from tests.support.oracle import random_inputs

RUN_S, ROUNDS = 2.0, 5


def one_round(model: onnx.ModelProto, devices: list) -> tuple[float, float]:
    """The predicted and the measured frames/s, from an empty cache."""
    with tempfile.TemporaryDirectory() as os.environ["PARTITA_CACHE_DIR"]:
        plan = partita.partition(partita.load(model), devices)
    batches = itertools.repeat(random_inputs(model), max(20, int(RUN_S * plan.predicted_fps)))
    with partita.Engine(plan) as engine:
        ends_s = [time.perf_counter() for _ in engine.map(batches)][4:]  # with the pipeline full
    return plan.predicted_fps, (len(ends_s) - 1) / (ends_s[-1] - ends_s[0])


def compare(name: str, model: onnx.ModelProto, devices: list) -> None:
    rounds = [one_round(model, devices) for _ in range(ROUNDS)]
    predicted, measured = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    errors = sorted(a / b - 1 for a, b in rounds)
    print(
        f"{name:24} {predicted:9.1f} {measured:9.1f} {statistics.median(errors):+7.1%}, "
        f"from {errors[0]:+.0%} to {errors[-1]:+.0%}"
    )


def predictions() -> None:
    print(f"{'frames/s':24} predicted  measured   error (target: within 15%)")
    mixed = chain((1,), *["Sin", "Cos", "Sin"] * 4)
    compare("paced, unlike", mixed, [PacedDevice("a", 0.002, ops={"Sin"}), PacedDevice("b", 0.005)])
    compare("paced, replicated", chain((1,), *["Sin"] * 3), [PacedDevice(name, 0.005) for name in "ab"])
    for name in NAMES:
        compare(f"{name} on cpu", real_model(name), ["cpu"])
    for name in ("resnet18", "ocr_det"):
        compare(f"{name} on cpu x1", real_model(name), [PacedDevice("none", ops=())])


def gains() -> None:
    print(
        "\nModelled frames/s on fpga:sim,bm:emu,cpu: by priority, by cost, the gain, the best single device"
    )
    for name in NAMES:
        plan = partita.partition(partita.load(real_model(name)), ["fpga:sim", "bm:emu", "cpu"])
        priority, *singles = partita.explain(plan).rivals
        best, fps = max(singles, key=lambda rival: rival.fps), plan.predicted_fps
        print(
            f"{name:12} {priority.fps:7.1f} {fps:7.1f} {fps / priority.fps:5.1f}x {best.fps:7.1f} {best.name}"
        )


if __name__ == "__main__":
    predictions()
    with tempfile.TemporaryDirectory() as os.environ["PARTITA_CACHE_DIR"]:
        gains()
