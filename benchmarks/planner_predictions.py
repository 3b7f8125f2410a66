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

RUN_S, ROUNDS = 2.0, 3


def compare(name: str, model: onnx.ModelProto, devices: list) -> None:
    plan, batch, rates = partita.partition(partita.load(model), devices), random_inputs(model), []
    count = max(20, int(RUN_S * plan.predicted_fps))
    with partita.Engine(plan) as engine:
        for _ in range(ROUNDS):
            ends_s = [time.perf_counter() for _ in engine.map(itertools.repeat(batch, count))]
            rates.append((count - 5) / (ends_s[-1] - ends_s[4]))  # with the pipeline full
    measured = statistics.median(rates)
    print(f"{name:24} {plan.predicted_fps:9.1f} {measured:9.1f} {plan.predicted_fps / measured - 1:+7.1%}")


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
    with tempfile.TemporaryDirectory() as os.environ["PARTITA_CACHE_DIR"]:
        predictions()
        gains()
