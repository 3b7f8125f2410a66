"""Partita against the loops that one would write by hand, from a video file to the model's outputs.

python -m benchmarks.peers [MODEL...]

All decode the same clip with PyAV, resize it with Pillow, normalise it alike and compute in fp32. They take
turns in each round, in rotating order, and a ratio is the median of the rounds' ratios. Loading and
compiling are not timed. Each one's outputs are checked against the plain loop's.
"""

import contextlib
import itertools
import os
import queue
import statistics
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec

import av
import numpy as np
import onnx
from PIL import Image

import partita
from partita.devices.openvino.library import core
from partita.support.cores import usable_cores
from tests.support.downloads import fetch
from tests.support.models import real_model
from tests.support.oracle import onnxruntime

ROUNDS = 7
# The shape, the mean and std, and how many frames make a round.
MODELS = {
    "resnet18": ((1, 3, 224, 224), (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), 60),
    "centerface": ((1, 3, 288, 640), (0, 0, 0), (1, 1, 1), 60),
    "ocr_det": ((1, 3, 288, 640), (127.5,) * 3, (127.5,) * 3, 40),
}
Loop = Callable[[], list[np.ndarray]]
"""Goes through the clip, and gives each frame's first output."""


def inputs(name: str) -> Iterator[np.ndarray]:
    shape, mean, std, frames = MODELS[name]
    mean, std = (np.float32(x).reshape(3, 1, 1) for x in (mean, std))
    with av.open(str(fetch("bikes.mp4"))) as clip:
        for frame in itertools.islice(clip.decode(video=0), frames):
            picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
            pixels = np.asarray(picture.resize(shape[:1:-1], Image.Resampling.BILINEAR))
            x = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
            if mean.any():
                x -= mean
                x /= std
            yield x[None]


def read_ahead(items: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    ready: queue.Queue = queue.Queue(4)
    threading.Thread(target=lambda: deque(map(ready.put, itertools.chain(items, [None])), 0)).start()
    while (item := ready.get()) is not None:
        yield item


def onnxruntime_call(model: onnx.ModelProto, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {model.graph.input[0].name: x})[0]


def plain_loop(name: str, model: onnx.ModelProto) -> Loop:
    call = onnxruntime_call(model, usable_cores())
    return lambda: [call(x) for x in inputs(name)]


def worker_a_core(name: str, model: onnx.ModelProto) -> Loop:
    call, pool = onnxruntime_call(model, 1), ThreadPoolExecutor(usable_cores())

    def loop() -> list[np.ndarray]:
        flying: deque[Future] = deque()
        outputs = []
        for x in read_ahead(inputs(name)):
            flying.append(pool.submit(call, x))
            if len(flying) > 2 * usable_cores():
                outputs.append(flying.popleft().result())
        return outputs + [future.result() for future in flying]

    return loop


def openvino_queue(name: str, model: onnx.ModelProto) -> Loop:
    config = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core().compile_model(core().read_model(model.SerializeToString()), "CPU", config)
    requests, outputs = sys.modules["openvino"].AsyncInferQueue(compiled), {}
    requests.set_callback(lambda done, job: outputs.update({job[0]: done.get_output_tensor(0).data.copy()}))

    def loop() -> list[np.ndarray]:
        for index, x in enumerate(read_ahead(inputs(name))):
            requests.start_async([x], (index, x), share_inputs=True)  # which does not keep x alive
        requests.wait_all()
        return [outputs[index] for index in sorted(outputs)]

    return loop


def ours(name: str, model: onnx.ModelProto, devices: list[str], stack: contextlib.ExitStack) -> Loop:
    plan = partita.partition(partita.load(model), devices)
    used = (", ".join([f"{d.name} x{d.lanes}", *d.rewrites]) for d in plan.devices.values())
    print(f"  {','.join(devices)} is planned as {' + '.join(used)}")
    engine, [x], first = stack.enter_context(partita.Engine(plan)), plan.graph.inputs, plan.graph.outputs[0]
    return lambda: [outputs[first] for outputs in engine.map({x: tensor} for tensor in inputs(name))]


def race(name: str, stack: contextlib.ExitStack) -> tuple[float, float | None]:
    print(f"\n{name}")
    model = real_model(name, MODELS[name][0])
    loops = {
        "a": plain_loop(name, model),
        "b": worker_a_core(name, model),
        "cpu": ours(name, model, ["cpu"], stack),
    }
    if find_spec("openvino"):
        loops |= {"c": openvino_queue(name, model), "both": ours(name, model, ["cpu", "openvino:CPU"], stack)}
    right = np.stack(loops["a"]())
    for loop in loops.values():
        np.testing.assert_allclose(loop(), right, rtol=0, atol=2e-3 * np.abs(right).max())
    rates: dict[str, list[float]] = {key: [] for key in loops}
    for turn in range(ROUNDS):
        for key in np.roll(list(loops), turn):
            time.sleep(0.3)  # for the last one's threads to stop spinning
            start_s = time.perf_counter()
            rates[key].append(len(loops[key]()) / (time.perf_counter() - start_s))

    def ratio(key: str, peer: str) -> float:
        return statistics.median(np.divide(rates[key], rates[peer]))

    medians = {key: statistics.median(each) for key, each in rates.items()}
    print("  frames/s: " + ", ".join(f"{key} {rate:.1f}" for key, rate in medians.items()))
    print(f"  cpu / a {ratio('cpu', 'a'):.2f}, cpu / b {ratio('cpu', 'b'):.2f}")
    if "c" not in loops:
        return ratio("cpu", "b"), None
    best = max("abc", key=medians.__getitem__)
    print(f"  both / the best peer ({best}) {ratio('both', best):.2f}")
    return ratio("cpu", "b"), ratio("both", best)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PARTITA_CACHE_DIR"], contextlib.ExitStack() as engines:
        results = [race(name, engines)[1] for name in sys.argv[1:] or MODELS]
    if all(results):
        print(f"\nGeometric mean against the best peer: {statistics.geometric_mean(results):.2f}")
