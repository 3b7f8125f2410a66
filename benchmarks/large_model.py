"""Peak memory for a large model, from its file to eight results, against a plain onnxruntime script.

python -m benchmarks.large_model

Each runs in a process of its own. Partita starts with an empty cache, so its trials are counted too.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import partita

PEAK = "\nprint(next(int(x.split()[1]) for x in open('/proc/self/status') if x.startswith('VmHWM')) / 1e3)"
PLAIN = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
for _ in range(8):
    session.run(None, {"x": numpy.ones(session.get_inputs()[0].shape, "f")})
"""
OURS = """
import sys, numpy, partita
graph = partita.load(sys.argv[1])
with partita.Engine(partita.partition(graph)) as engine:
    list(engine.map([{"x": numpy.ones(graph.values["x"].shape, "f")}] * 8))
"""


def model_of(kind: str) -> onnx.ModelProto:
    """About 335 MB of random weights."""
    rng, b = np.random.default_rng(0), partita.GraphBuilder()
    if kind == "matrices":
        x, layers, op, shape, attributes = b.input("x", (1, 16, 2048)), 20, "MatMul", (2048, 2048), {}
    else:
        x, layers, op, shape = b.input("x", (1, 512, 8, 8)), 36, "Conv", (512, 512, 3, 3)
        attributes = {"pads": [1] * 4}
    for _ in range(layers):
        x = b.op("Relu", b.op(op, x, rng.standard_normal(shape, np.float32) / 48, **attributes))
    return b.build(x).to_onnx()


def peak_mb(script: str, model: Path) -> float:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PARTITA_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
        return float(subprocess.check_output([sys.executable, "-c", script + PEAK, model], env=env))


if __name__ == "__main__":
    for kind in ("matrices", "convolutions"):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model_of(kind), path := Path(folder, "large.onnx"))
            theirs, ours = peak_mb(PLAIN, path), peak_mb(OURS, path)
            print(
                f"{kind}, {path.stat().st_size / 1e6:.0f} MB: {ours:.0f} MB against {theirs:.0f} MB, "
                f"ratio {ours / theirs:.2f} (target: 2 or less)"
            )
