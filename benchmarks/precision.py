"""`--precision auto` beside the best fp32 runtime, and beside plain int8 from the runtimes' own quantisers.

python -m benchmarks.precision [MODEL[=MIN_COSINE]...] [--devices cpu,openvino:CPU] [--rounds 5] [--cpu-time]

All get the same samples, and are timed and judged on other frames, already in memory, with every core at
work. They take turns in each round, and a speed is the median of the rounds' ratios to the best fp32 peer.
A cosine is that of the worst output, against onnxruntime in fp32. OpenVINO's quantiser is the `nncf` package.
Planning starts from an empty cache, and so does loading the saved plan.
"""

import argparse
import contextlib
import logging
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import onnx

import partita
from partita.devices.hosted import timing
from partita.devices.openvino.library import core, library
from partita.support.cores import usable_cores
from tests.support import text
from tests.support.downloads import fetch
from tests.support.models import NAMES, real_model
from tests.support.oracle import cosine, onnxruntime

Batch = dict[str, np.ndarray]
Loop = Callable[[list[Batch]], list[list[np.ndarray]]]
"""Gives each batch's outputs."""

SAMPLES, FRAMES, TURN_S = 32, 32, 0.5
FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")
# The clip, the shape, the mean and the std.
FILMED = {
    "resnet18": ("bikes.mp4", (1, 3, 224, 224), (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "centerface": ("carphone_pristine.mp4", (1, 3, 288, 352), (0, 0, 0), (1, 1, 1)),
}
DRAWN = {"ocr_det": text.page, "ocr_rec": lambda n: text.line(n, 320), "ocr_cls": lambda n: text.line(n, 192)}


def model_and_batches(name: str) -> tuple[onnx.ModelProto, list[Batch]]:
    """The samples come first, and then the frames, which are spread over the clip in the same way."""
    if name in DRAWN:
        drawn = (text.as_batch(DRAWN[name](seed))["x"] for seed in range(SAMPLES + FRAMES))
        return real_model(name), [{"x": np.ascontiguousarray(array)} for array in drawn]
    file, shape, mean, std = FILMED[name]
    model = real_model(name, shape)
    with av.open(str(fetch(file))) as clip:
        pictures = [frame.to_image().resize(shape[:1:-1]) for frame in clip.decode(video=0)]
    chosen = np.random.default_rng(0).permutation(len(pictures))[: SAMPLES + FRAMES]
    arrays = (np.float32((np.asarray(pictures[n]) - mean) / std).transpose(2, 0, 1)[None] for n in chosen)
    return model, [{model.graph.input[0].name: np.ascontiguousarray(array)} for array in arrays]


def onnxruntime_loop(model: onnx.ModelProto) -> Loop:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    pool = ThreadPoolExecutor(usable_cores())
    return lambda batches: list(pool.map(lambda batch: session.run(None, batch), batches))


def openvino_loop(model: object) -> Loop:
    config = {"NUM_STREAMS": usable_cores(), "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    compiled = core().compile_model(model, "CPU", config | {"ENABLE_HYPER_THREADING": True})
    requests, outputs = library().AsyncInferQueue(compiled, 2 * usable_cores()), {}
    requests.set_callback(lambda done, n: outputs.update({n: [x.data.copy() for x in done.output_tensors]}))

    def loop(batches: list[Batch]) -> list[list[np.ndarray]]:
        for number, batch in enumerate(batches):
            requests.start_async(batch, number, share_inputs=True)
        requests.wait_all()
        return [outputs[number] for number in range(len(batches))]

    return loop


def onnxruntime_int8(model: onnx.ModelProto, samples: list[Batch], folder: Path) -> onnx.ModelProto:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self) -> Batch | None:
            return next(self.rest, None)

    if model.opset_import[0].version < 13:  # which a scale for each filter needs
        model = onnx.version_converter.convert_version(model, 13)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(folder / "folded.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    quantization.quantize_static(
        folder / "folded.onnx",
        folder / "int8.onnx",
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return onnx.load(folder / "int8.onnx")


def openvino_int8(model: object, samples: list[Batch]) -> object:
    sys.modules["openvino_telemetry"] = None  # so that it reports to nobody
    os.environ["NNCF_CI"] = "1"
    import nncf

    with contextlib.redirect_stdout(None):
        return nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples))


def peers(model: onnx.ModelProto, samples: list[Batch], folder: Path) -> dict[str, Loop]:
    loops = {"fp32, onnxruntime": onnxruntime_loop(model)}
    loops["plain int8, onnxruntime"] = onnxruntime_loop(onnxruntime_int8(model, samples, folder))
    if find_spec("openvino"):
        loops["fp32, OpenVINO"] = openvino_loop(core().read_model(model.SerializeToString()))
        if find_spec("nncf"):
            quantised = openvino_int8(core().read_model(model.SerializeToString()), samples)
            loops["plain int8, OpenVINO"] = openvino_loop(quantised)
    return loops


def empty_the_cache(folder: Path) -> None:
    os.environ["PARTITA_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)


def our_loop(
    model: onnx.ModelProto,
    samples: list[Batch],
    min_cosine: float,
    options: argparse.Namespace,
    folder: Path,
    stack: contextlib.ExitStack,
) -> Loop:
    """It runs the plan as that comes back from its file."""
    empty_the_cache(folder)
    start_s = options.clock()
    plan = partita.partition(
        partita.load(model), options.devices, precision="auto", min_cosine=min_cosine, samples=samples
    )
    planning_s = options.clock() - start_s
    partita.save_plan(plan, folder / "plan.json")
    empty_the_cache(folder)
    start_s = options.clock()
    saved = partita.load_plan(folder / "plan.json", partita.load(model))
    loading_s = options.clock() - start_s
    engine = stack.enter_context(partita.Engine(saved))
    mix = Counter((saved.placement[name], precision) for name, precision in saved.precisions.items())
    print(
        f"  planned in {planning_s:.1f} s; from its file in {loading_s:.2f} s, and compiled after "
        f"{options.clock() - start_s:.2f} s; held-out cosine {plan.budget.held_out_cosine:.4f}\n"
        f"  nodes: {', '.join(f'{n} {precision} on {home}' for (home, precision), n in mix.items())}"
    )
    return lambda batches: [list(outputs.values()) for outputs in engine.map(batches)]


def batch_s(loop: Loop, batches: list[Batch], clock: Callable[[], float]) -> float:
    start_s, count = clock(), 0
    while clock() - start_s < TURN_S:
        count += len(loop(batches))
    return (clock() - start_s) / count


def race(
    name: str, min_cosine: float, options: argparse.Namespace, folder: Path, stack: contextlib.ExitStack
) -> float:
    print(f"\n{name}, within a cosine of {min_cosine}", flush=True)
    model, batches = model_and_batches(name)
    samples, frames = batches[:SAMPLES], batches[SAMPLES:]
    loops = peers(model, samples, folder)
    loops["Partita, auto"] = our_loop(model, samples, min_cosine, options, folder, stack)
    outputs = {label: loop(frames) for label, loop in loops.items()}
    times_s = {label: [] for label in loops}
    for number in range(options.rounds):
        for label in np.roll(list(loops), number):
            times_s[label].append(batch_s(loops[label], frames, options.clock))
    best = min((label for label in loops if "fp32" in label), key=lambda x: statistics.median(times_s[x]))
    speeds = {label: statistics.median(np.divide(times_s[best], each)) for label, each in times_s.items()}
    for label, found in outputs.items():
        pairs = zip(found, outputs["fp32, onnxruntime"], strict=True)
        cosines = np.nan_to_num([min(map(cosine, *pair)) for pair in pairs])
        print(
            f"  {label:24} {statistics.median(times_s[label]) * 1e3:7.2f} ms {speeds[label]:5.2f}x   cosine: "
            f"mean {cosines.mean():.4f}, least {cosines.min():.4f}, "
            f"{sum(cosines < min_cosine)} of {FRAMES} below",
            flush=True,
        )
    return speeds["Partita, auto"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["resnet18=0.98", *NAMES])
    usual = "cpu,openvino:CPU" if find_spec("openvino") else "cpu"
    parser.add_argument("--devices", default=usual, type=lambda names: names.split(","))
    parser.add_argument("--rounds", default=5, type=int)
    parser.add_argument(
        "--cpu-time", dest="clock", action="store_const", const=time.process_time, default=time.perf_counter
    )
    options, speeds = parser.parse_args(), []
    logging.disable(logging.WARNING)
    flags = " ".join(timing.processor()).split()
    print(f"{usable_cores()} cores with {', '.join(name for name in FEATURES if name in flags)}")
    for name, _, budget in (item.partition("=") for item in options.models):
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            speed = race(name, float(budget or 0.99), options, Path(folder), stack)
        speeds += [] if budget else [speed]
    if speeds:
        print(f"\nWithin 0.99, over {len(speeds)} model(s): {statistics.geometric_mean(speeds):.2f}x")


if __name__ == "__main__":
    main()
