"""From starting a process to its first record, for ResNet-18 with every cache warm.

python -m benchmarks.warm_start

The plain script decodes with PyAV, resizes with Pillow, runs onnxruntime and prints the top classes.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from tests.support.downloads import fetch
from tests.support.models import real_model

ROUNDS = 9
PLAIN = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import av, numpy as np, onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1])
for frame in av.open(sys.argv[2]).decode(video=0):
    pixels = np.float32(frame.to_image().resize((224, 224), Image.Resampling.BILINEAR))
    x = (pixels - np.float32([123.675, 116.28, 103.53])) / np.float32([58.395, 57.12, 57.375])
    [[logits]] = session.run(None, {session.get_inputs()[0].name: x.transpose(2, 0, 1)[None].copy()})
    print(json.dumps(np.argsort(-logits)[:5].tolist()), flush=True)
"""


def first_record_s(*arguments: object) -> float:
    start_s, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        record, time_s = process.stdout.readline(), time.perf_counter() - start_s
        process.kill()
    assert record, f"{command} gave no record"
    return time_s


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its bytecode, as the libraries do
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(real_model("resnet18"), model := Path(folder, "resnet18.onnx"))
        files = model, fetch("bikes.mp4")
        rounds = [
            (first_record_s("-m", "partita", "run", *files), first_record_s("-c", PLAIN, *files))
            for _ in range(ROUNDS + 1)
        ][1:]
    ours_s, plain_s = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    print(f"{ours_s:.2f} s against {plain_s:.2f} s, ratio {ratio:.2f} (target: 2 or less)")
