"""The FPGA simulator's CPU time on ResNet-18 against onnxruntime's, and the time to pack ResNet-50.

python -m benchmarks.fpga_simulator
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

import partita
from examples.resnet18 import build_resnet18
from partita.devices.fpga import formats
from tests.support.oracle import onnxruntime

ROUNDS, RUNS = 9, 5


def cpu_s(work: Callable[[], object]) -> float:
    start_s = time.process_time()
    for _ in range(RUNS):
        work()
    return (time.process_time() - start_s) / RUNS


def simulate() -> None:
    model = build_resnet18()
    batch = {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    plan = partita.partition(partita.load(model), ["fpga:sim", "cpu"], objective="priority")
    with partita.Engine(plan) as engine:
        contenders = (lambda: engine.run(batch), lambda: session.run(None, batch))
        rounds = [[cpu_s(work) for work in contenders] for _ in range(ROUNDS + 1)][1:]
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    print(f"ResNet-18: simulator {ours * 1e3:.1f} ms, onnxruntime {theirs * 1e3:.1f} ms of CPU time")
    print(f"  ratio {ratio:.2f} (target: at most 2.5)")


def pack() -> None:
    """The onnx package has ResNet-50's shapes. The values make no difference to the time."""
    graph = partita.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    shapes = [graph.values[node.inputs[1]].dims for node in graph.nodes if node.op in ("Conv", "Gemm")]
    *filters, matrix = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
    start_s = time.perf_counter()
    images = [*map(formats.pack_conv, filters), formats.pack_fc(matrix.T, (matrix.shape[1], 1, 1))]
    took_s = time.perf_counter() - start_s
    megabytes = sum(len(image.data) for image in images) / 1e6
    print(f"ResNet-50: {megabytes:.1f} MB packed in {took_s:.2f} s (target: under 2)")


if __name__ == "__main__":
    simulate()
    pack()
