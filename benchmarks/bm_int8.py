"""The accuracy of int8 bmodels on Sophgo's simulator, on frames that the calibration did not see.

    python -m benchmarks.bm_int8 [--chip bm1688] [--frames 3] [MODEL:PRECISION ...]

Nothing is timed: a time here is the compiler's estimate for one core, with assumed transfers.
"""

import argparse

import numpy as np
from PIL import Image

import partita
from examples.resnet18 import preprocess
from partita.graph.ir import Array
from partita.graph.work import multiply_adds
from tests.support.downloads import fetch
from tests.support.models import real_model
from tests.support.oracle import reference

MIN_COSINE, SAMPLES = 0.98, 24
CLIPS = {
    "resnet18": ("carphone_pristine.mp4", "bikes.mp4", "bigbuckbunny.mp4"),
    "centerface": ("carphone_pristine.mp4",),
}


def batches(name: str, count: int, offset: int) -> list[dict[str, Array]]:
    """So many frames, spread over the model's clips from `offset` on."""
    (value,) = real_model(name).graph.input
    _, _, height, width = (dim.dim_value for dim in value.type.tensor_type.shape.dim)
    each, pictures = -(-count // len(CLIPS[name])), []
    for clip in CLIPS[name]:
        with partita.video.read(fetch(clip)) as video:
            wanted = range(offset, 120, 120 // each)[:each]
            pictures += [frame.rgb for index, frame in enumerate(video) if index in wanted]
    if name == "resnet18":
        return [{value.name: preprocess(rgb)} for rgb in pictures[:count]]
    resized = (np.asarray(Image.fromarray(rgb).resize((width, height)), np.float32) for rgb in pictures)
    return [{value.name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])} for pixels in resized]


def worst_cosine(name: str, plan: partita.Plan, frames: list[dict[str, Array]]) -> tuple[float, partita.Plan]:
    """The mean over the frames, for the worst output. Also the plan that the engine ended on."""
    with partita.Engine(plan) as engine:
        pairs = [(engine.run(batch), reference(real_model(name), batch)) for batch in frames]
    means = (np.mean([cosine(found[key], right[key]) for found, right in pairs]) for key in pairs[0][1])
    return float(min(means)), engine.plan


def cosine(a: Array, b: Array) -> float:
    a, b = (x.ravel().astype(np.float64) - x.mean() for x in (a, b))
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def measure(name: str, precision: str, device: str, frames: int) -> tuple[float, float]:
    """The cosine, and the share of the multiply-adds that the chip does in int8."""
    budget = {"min_cosine": MIN_COSINE} if precision == "auto" else {}
    graph, samples = partita.load(real_model(name)), batches(name, SAMPLES, 0)
    plan = partita.partition(graph, [device], precision=precision, samples=samples, **budget)
    found, plan = worst_cosine(name, plan, batches(name, frames, 7))
    work = {node.name: multiply_adds(plan.graph, node) for node in plan.graph.nodes}
    narrow = [node for node in work if (plan.placement[node], plan.precisions[node]) == (device, "int8")]
    share = sum(work[node] for node in narrow) / sum(work.values())
    print(
        f"{name}, {precision}, {device}: cosine {found:.4f}; {len(narrow)} of {len(work)} nodes and "
        f"{share:.0%} of the multiply-adds in int8; {len(plan.segments)} segments, "
        f"modelled at {sum(segment.cost_s for segment in plan.segments) * 1e3:.2f} ms",
        flush=True,
    )
    return found, share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["resnet18:int8", "centerface:auto"])
    parser.add_argument("--chip", default="bm1688", choices=["bm1684x", "bm1688"])
    parser.add_argument("--kinds", nargs="+", default=["emu", "sim"], choices=["emu", "sim"])
    parser.add_argument("--frames", type=int, default=3, help="the simulator takes seconds over each")
    arguments = parser.parse_args()
    for case in arguments.cases:
        for kind in arguments.kinds:
            name, _, precision = case.partition(":")
            measure(name, precision, f"bm:{kind}:{arguments.chip}", arguments.frames)


if __name__ == "__main__":
    main()
