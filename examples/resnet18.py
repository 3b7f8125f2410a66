"""Build ResNet-18 from its hub weights, and classify a clip with it. Needs the `hub` extra, and no PyTorch.

python examples/resnet18.py clip.mp4 --devices fpga:sim,bm:emu,cpu --save resnet18.onnx
"""

import argparse
import json
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import partita

try:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
except ImportError:
    sys.exit("This example needs the hub extra. In Partita's folder, run: pip install '.[hub]'")

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def build_resnet18() -> onnx.ModelProto:
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    b = partita.GraphBuilder("resnet18")

    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        filters = weights[f"{conv}.weight"]
        x = b.op("Conv", x, filters, strides=[stride] * 2, pads=[filters.shape[2] // 2] * 4, name=conv)
        statistics = [weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
        return b.op("BatchNormalization", x, *statistics, name=norm)

    x = b.op("Relu", conv_norm(b.input("x", (1, 3, 224, 224)), "conv1", "bn1", 2), name="act1")
    x = b.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, name="maxpool")
    for name in (f"layer{layer}.{block}" for layer in (1, 2, 3, 4) for block in (0, 1)):
        halves = f"{name}.downsample.0.weight" in weights
        y = b.op(
            "Relu", conv_norm(x, f"{name}.conv1", f"{name}.bn1", 2 if halves else 1), name=f"{name}.act1"
        )
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if halves:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = b.op("Relu", b.op("Add", y, x, name=f"{name}.add"), name=f"{name}.act2")
    x = b.op("Flatten", b.op("GlobalAveragePool", x, name="global_pool"))
    return b.build(b.op("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1, name="fc")).to_onnx()


def imagenet_labels() -> dict[str, str]:
    """The weights' own repository has no class names. This one lists the same 1,000."""
    return json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]


def preprocess(rgb: np.ndarray) -> np.ndarray:
    pixels = np.asarray(Image.fromarray(rgb).resize((224, 224), Image.Resampling.BILINEAR), np.float32)
    return ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a clip with ResNet-18.")
    parser.add_argument("clip")
    parser.add_argument("--devices", default="cpu", help="as `partita devices` names them, with commas")
    parser.add_argument("--save", metavar="FILE", help="also write the model, for `partita run` and `plan`")
    arguments = parser.parse_args()

    video = partita.video.read(arguments.clip)
    model, labels = build_resnet18(), imagenet_labels()
    if arguments.save:
        onnx.save(model, arguments.save)
    plan = partita.partition(partita.load(model), arguments.devices.split(","))
    print(plan, file=sys.stderr)
    times: deque[float] = deque()  # results keep their order, so a queue pairs them with their frames

    def batches() -> Iterator[dict[str, np.ndarray]]:
        for frame in video:
            times.append(frame.time)
            yield {"x": preprocess(frame.rgb)}

    with video, partita.Engine(plan) as engine:
        for outputs in engine.map(batches()):
            print(f"{times.popleft():7.2f} s  {labels[str(outputs['fc'].argmax())]}")


if __name__ == "__main__":
    try:
        main()
    except partita.PartitaError as error:
        sys.exit(f"error: {error}")
