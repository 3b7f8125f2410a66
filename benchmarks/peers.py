"""Partita against the loops that one would write by hand, from a video file to the model's outputs.

python -m benchmarks.peers [MODEL...]

All decode the same clip with PyAV, resize it with Pillow, normalise it alike and compute in fp32. The
transformer gets seeded tokens instead, and "widths" is the text recogniser on twenty widths in turn. They
take turns in each round, in rotating order, and a ratio is the median of the rounds' ratios. Loading and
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
from huggingface_hub import hf_hub_download
from PIL import Image

import partita
from partita.devices.openvino.library import core, library
from partita.support.cores import usable_cores
from tests.support.downloads import fetch
from tests.support.models import real_model
from tests.support.oracle import onnxruntime

ROUNDS = int(os.environ.get("ROUNDS", 7))
WIDTHS = range(96, 416, 16)
# The shape, the mean and std, and how many frames make a round.
MODELS = {
    "resnet18": ((1, 3, 224, 224), (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), 60),
    "centerface": ((1, 3, 288, 640), (0, 0, 0), (1, 1, 1), 60),
    "ocr_det": ((1, 3, 288, 640), (127.5,) * 3, (127.5,) * 3, 40),
    "ocr_rec": ((1, 3, 48, 320), (127.5,) * 3, (127.5,) * 3, 60),
    "ocr_cls": ((1, 3, 48, 192), (127.5,) * 3, (127.5,) * 3, 250),
    "yolov8n": ((1, 3, 128, 160), (0, 0, 0), (255,) * 3, 200),
    "yolox": ((1, 3, 416, 416), (0, 0, 0), (1, 1, 1), 30),
    "minilm": ((1, 32), (), (), 200),
    "widths": ((1, 3, 48, None), (127.5,) * 3, (127.5,) * 3, 80),
}
Batch = dict[str, np.ndarray]
Loop = Callable[[], list[np.ndarray]]
"""Goes through the clip, and gives each frame's first output."""


def model_of(name: str) -> onnx.ModelProto:
    shape = MODELS[name][0]
    if name == "minilm":
        model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    elif name in ("yolov8n", "yolox", "widths"):
        files = {"yolov8n": "320n.onnx", "yolox": "common_det.onnx", "widths": "ch_PP-OCRv4_rec_infer.onnx"}
        model = onnx.load(fetch(files[name]))
    else:
        return real_model(name, shape)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=True):
            dim.Clear()
            dim.MergeFrom(type(dim)(dim_value=size) if size else type(dim)(dim_param="width"))
    return model


def inputs(name: str, model: onnx.ModelProto) -> Iterator[Batch]:
    (shape, mean, std, frames), first = MODELS[name], model.graph.input[0].name
    if name == "minilm":
        for tokens in np.random.default_rng(0).integers(1000, 30_000, (frames, *shape)):
            yield {first: tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
        return
    mean, std = (np.float32(x).reshape(3, 1, 1) for x in (mean, std))
    with av.open(str(fetch("bikes.mp4"))) as clip:
        for frame, width in zip(itertools.islice(clip.decode(video=0), frames), itertools.cycle(WIDTHS)):
            picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
            pixels = np.asarray(picture.resize((shape[3] or width, shape[2]), Image.Resampling.BILINEAR))
            x = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
            if mean.any() or (std != 1).any():
                x -= mean
                x /= std
            yield {first: x[None]}


def read_ahead(items: Iterator[Batch]) -> Iterator[Batch]:
    ready: queue.Queue = queue.Queue(4)
    threading.Thread(target=lambda: deque(map(ready.put, itertools.chain(items, [None])), 0)).start()
    while (item := ready.get()) is not None:
        yield item


def onnxruntime_call(model: onnx.ModelProto, threads: int) -> Callable[[Batch], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, x)[0]


def plain_loop(name: str, model: onnx.ModelProto) -> Loop:
    call = onnxruntime_call(model, usable_cores())
    return lambda: [call(x) for x in inputs(name, model)]


def worker_a_core(name: str, model: onnx.ModelProto) -> Loop:
    call, pool = onnxruntime_call(model, 1), ThreadPoolExecutor(usable_cores())

    def loop() -> list[np.ndarray]:
        flying: deque[Future] = deque()
        outputs = []
        for x in read_ahead(inputs(name, model)):
            flying.append(pool.submit(call, x))
            if len(flying) > 2 * usable_cores():
                outputs.append(flying.popleft().result())
        return outputs + [future.result() for future in flying]

    return loop


def openvino_queue(name: str, model: onnx.ModelProto) -> Loop:
    config = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core().compile_model(core().read_model(model.SerializeToString()), "CPU", config)
    requests, outputs = library().AsyncInferQueue(compiled), {}
    requests.set_callback(lambda done, job: outputs.update({job[0]: done.get_output_tensor(0).data.copy()}))

    def loop() -> list[np.ndarray]:
        for index, x in enumerate(read_ahead(inputs(name, model))):
            requests.start_async(x, (index, x), share_inputs=True)  # which does not keep x alive
        requests.wait_all()
        return [outputs[index] for index in sorted(outputs)]

    return loop


def ours(
    name: str, model: onnx.ModelProto, devices: list[str], stack: contextlib.ExitStack, rewrites: bool = True
) -> Loop:
    engine = stack.enter_context(
        partita.Engine(partita.partition(partita.load(model), devices, rewrites=rewrites))
    )
    used = (", ".join([f"{d.name} x{d.lanes}", *d.rewrites]) for d in engine.plan.devices.values())
    print(f"  {','.join(devices)} is planned as {' + '.join(used)}")
    first = engine.plan.graph.outputs[0]
    return lambda: [outputs[first] for outputs in engine.map(inputs(name, model))]


def race(name: str, stack: contextlib.ExitStack) -> float | None:
    print(f"\n{name}")
    model = model_of(name)
    loops = {
        "a": plain_loop(name, model),
        "b": worker_a_core(name, model),
        "plain": ours(name, model, ["cpu"], stack, rewrites=False),
    }
    if name != "widths" and find_spec("openvino"):
        loops |= {"c": openvino_queue(name, model), "best": ours(name, model, ["cpu", "openvino:CPU"], stack)}
    right = np.concatenate(loops["a"](), axis=None)
    for loop in loops.values():
        assert np.abs(np.concatenate(loop(), axis=None) - right).max() <= 2e-3 * np.abs(right).max()
    rates: dict[str, list[float]] = {key: [] for key in loops}
    for turn in range(ROUNDS):
        for key in np.roll(list(loops), turn):
            time.sleep(0.1)  # for the last one's threads to stop spinning
            start_s = time.perf_counter()
            rates[key].append(len(loops[key]()) / (time.perf_counter() - start_s))

    def ratio(key: str, peer: str) -> float:
        return statistics.median(np.divide(rates[key], rates[peer]))

    medians = {key: statistics.median(each) for key, each in rates.items()}
    print("  frames/s: " + ", ".join(f"{key} {rate:.1f}" for key, rate in medians.items()))
    print(f"  cpu with rewrites off: over a {ratio('plain', 'a'):.2f}, over b {ratio('plain', 'b'):.2f}")
    if "c" not in loops:
        return None
    peer = max("abc", key=medians.__getitem__)
    print(f"  with rewrites and OpenVINO, over the best peer ({peer}) {ratio('best', peer):.2f}")
    return ratio("best", peer)


if __name__ == "__main__":
    print("Targets: 0.99 or more over b and over the best peer, and 1.2 in geometric mean over the latter")
    results = []
    with tempfile.TemporaryDirectory() as os.environ["PARTITA_CACHE_DIR"]:
        for name in sys.argv[1:] or MODELS:
            with contextlib.ExitStack() as engines:
                results += filter(None, [race(name, engines)])
    if results:
        print(f"\nGeometric mean against the best peer: {statistics.geometric_mean(results):.2f}")
