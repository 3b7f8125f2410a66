"""Build DETR from its hub weights, and draw its boxes on a clip. Needs the `hub` extra, and no PyTorch.

python examples/detr.py clip.mp4 --out boxes.mp4 --out boxes.jsonl --frames 25
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

import partita

try:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
except ImportError:
    sys.exit("This example needs the hub extra. In Partita's folder, run: pip install '.[hub]'")

REPOSITORY = "facebook/detr-resnet-50"
HEIGHT, WIDTH, STRIDE = 480, 640, 32
FEATURES, HEADS, LAYERS = 256, 8, 6
Weights = dict[str, np.ndarray]


def resnet50(b: partita.GraphBuilder, x: str, weights: Weights) -> str:
    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        filters = weights[f"{conv}.weight"]
        x = b.op("Conv", x, filters, strides=[stride] * 2, pads=[filters.shape[2] // 2] * 4, name=conv)
        parts = ("weight", "bias", "running_mean", "running_var")
        return b.op("BatchNormalization", x, *(weights[f"{norm}.{part}"] for part in parts), name=norm)

    x = b.op("Relu", conv_norm(x, "conv1", "bn1", 2))
    x = b.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, blocks in enumerate((3, 4, 6, 3), 1):
        for block in range(blocks):
            name, stride = f"layer{layer}.{block}", 2 if layer > 1 and not block else 1
            y = b.op("Relu", conv_norm(x, f"{name}.conv1", f"{name}.bn1"))
            y = b.op("Relu", conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride))
            if not block:
                x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = b.op("Relu", b.op("Add", conv_norm(y, f"{name}.conv3", f"{name}.bn3"), x))
    return x


def cell_positions() -> np.ndarray:
    """Each cell's row and column, as sines and cosines of many wavelengths."""
    counts = np.array([HEIGHT, WIDTH]) // STRIDE
    turns = (np.indices(counts).reshape(2, -1).T + 1) / counts * 2 * np.pi
    angles = turns[..., None] / 10_000 ** np.linspace(0, 1, FEATURES // 4, endpoint=False)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(1, -1, FEATURES)


def build_detr() -> partita.Graph:
    stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    weights = {
        k.removeprefix("model.").removeprefix("backbone.conv_encoder.model."): v for k, v in stored.items()
    }
    b = partita.GraphBuilder("detr")

    def linear(x: str, name: str) -> str:
        return b.op("Add", b.op("MatMul", x, weights[f"{name}.weight"].T), weights[f"{name}.bias"], name=name)

    def norm(x: str, name: str) -> str:
        return b.op("LayerNormalization", x, weights[f"{name}.weight"], weights[f"{name}.bias"], name=name)

    def attend(x: str, x_places: str, to: str, to_places: str, name: str) -> str:
        def heads(y: str, part: str, order: list[int]) -> str:
            return b.op(
                "Transpose", b.op("Reshape", linear(y, f"{name}.{part}"), [0, 0, HEADS, -1]), perm=order
            )

        queries = heads(b.op("Add", x, x_places), "q_proj", [0, 2, 1, 3])
        keys = heads(b.op("Add", to, to_places), "k_proj", [0, 2, 3, 1])
        shares = b.op("Softmax", b.op("Mul", b.op("MatMul", queries, keys), (FEATURES / HEADS) ** -0.5))
        mixed = b.op(
            "Transpose", b.op("MatMul", shares, heads(to, "v_proj", [0, 2, 1, 3])), perm=[0, 2, 1, 3]
        )
        y = linear(b.op("Reshape", mixed, [0, 0, FEATURES]), f"{name}.out_proj")
        return norm(b.op("Add", x, y), f"{name}_layer_norm")

    def feed_forward(x: str, name: str) -> str:
        y = linear(b.op("Relu", linear(x, f"{name}.fc1")), f"{name}.fc2")
        return norm(b.op("Add", x, y), f"{name}.final_layer_norm")

    x = resnet50(b, b.input("image", (1, 3, HEIGHT, WIDTH)), weights)
    x = b.op("Conv", x, weights["input_projection.weight"], weights["input_projection.bias"])
    cells, places = (
        b.op("Transpose", b.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1]),
        b.constant(cell_positions()),
    )
    for name in (f"encoder.layers.{n}" for n in range(LAYERS)):
        cells = feed_forward(attend(cells, places, cells, places, f"{name}.self_attn"), name)

    # Each of 100 learnt queries looks at the others and at the picture, and ends as one object or as none.
    learnt = weights["query_position_embeddings.weight"][None]
    objects, queries = b.constant(np.zeros_like(learnt)), b.constant(learnt)
    for name in (f"decoder.layers.{n}" for n in range(LAYERS)):
        objects = attend(objects, queries, objects, queries, f"{name}.self_attn")
        objects = feed_forward(attend(objects, queries, cells, places, f"{name}.encoder_attn"), name)
    boxes = objects = norm(objects, "decoder.layernorm")
    for n, activation in enumerate(("Relu", "Relu", "Sigmoid")):
        boxes = b.op(activation, linear(boxes, f"bbox_predictor.layers.{n}"))
    return b.build(linear(objects, "class_labels_classifier"), boxes)


def coco_labels() -> list[str]:
    names = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())["id2label"]
    return [names[str(number)] for number in range(len(names))]


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw DETR's boxes on a clip.")
    parser.add_argument("clip")
    parser.add_argument("--out", action="append", metavar="FILE", help=".mp4 or .jsonl; boxes.mp4 by default")
    parser.add_argument("--devices", default="cpu", help="as `partita devices` names them, with commas")
    parser.add_argument("--frames", type=int, help="stop early: a frame takes seconds on a small CPU")
    arguments = parser.parse_args()

    plan = partita.partition(build_detr(), arguments.devices.split(","))
    settings = partita.video.Settings(task="detr", labels=coco_labels())  # the task brings the mean and std
    results = partita.video.stream(plan, [arguments.clip], settings, frames=arguments.frames)
    print("Wrote", *partita.video.write(results, *(arguments.out or ["boxes.mp4"])))


if __name__ == "__main__":
    try:
        main()
    except partita.PartitaError as error:
        sys.exit(f"error: {error}")
