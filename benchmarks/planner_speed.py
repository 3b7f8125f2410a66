"""How long planning takes: large graphs with a cold cache, and ResNet-18 with a warm one.

python -m benchmarks.planner_speed
"""

import os
import tempfile
import time

import numpy as np
import onnx

import partita
from examples.resnet18 import build_resnet18

DEVICES = ["fpga:sim", "bm:emu", "cpu"]


def residual_model(nodes: int) -> onnx.ModelProto:
    """Blocks of five nodes with a skip, some with an op that only the CPU has."""
    rng, b = np.random.default_rng(0), partita.GraphBuilder()
    x = b.input("x", (1, 16, 32, 32))
    for block in range(nodes // 5):
        y = x
        for side, activation in ((3, "Relu"), (1, "Sin" if rng.random() < 0.1 else "Sigmoid")):
            filters = 0.05 * rng.standard_normal((16, 16, side, side))
            y = b.op("Conv", y, filters, pads=[side // 2] * 4, name=f"conv{block}.{side}")
            y = b.op(activation, y, name=f"activation{block}.{side}")
        x = b.op("Add", x, y, name=f"add{block}")
    return b.to_onnx(x)


def planning_s(model: onnx.ModelProto) -> float:
    start_s = time.perf_counter()
    plan = partita.partition(partita.load(model), DEVICES)
    took_s = time.perf_counter() - start_s
    share = plan.predicted_fps / partita.explain(plan).bound_fps
    print(f"{len(plan.placement)} nodes: {took_s:.2f} s, {len(plan.segments)} segments, {share:.0%} of bound")
    return took_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PARTITA_CACHE_DIR"]:
        print("ResNet-18, cold and then warm (target: under 2 s)")
        for model in [build_resnet18()] * 2:
            planning_s(model)
        print("Cold (target: under 15 s)")
        small_s, large_s = (planning_s(residual_model(nodes)) for nodes in (1_000, 10_000))
        print(f"Ten times the nodes take {large_s / small_s:.1f} times as long (target: at most 15)")
