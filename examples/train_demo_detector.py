"""Train the detector that `partita demo` runs, and write it as ONNX. Needs PyTorch, and no GPU.

    python examples/train_demo_detector.py cli/demo/detector.onnx

The network is a small CenterNet: a heat map a class at stride 4, and a box for each cell of the map.
"""

import argparse

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from partita import GraphBuilder
from partita.cli.demo.scene import LABELS, WIDTH, Scene

INPUT_HEIGHT, INPUT_WIDTH, STRIDE = 96, 160, 4
ROWS, COLUMNS = INPUT_HEIGHT // STRIDE, INPUT_WIDTH // STRIDE
FIRST_SEED = 1000  # the demo's own scene has a lower seed, so it is never trained on


def block(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(block(3, 16, 3, 2), block(16, 16, 3, 2, groups=16), block(16, 24, 1))
        self.context = nn.Sequential(
            block(24, 32, 3, 2), block(32, 32, 5, groups=32), block(32, 48, 1), block(48, 32, 3)
        )
        self.up = nn.ConvTranspose2d(32, 24, 2, 2)
        self.head = nn.Sequential(block(24, 24, 3, groups=24), block(24, 32, 1))
        self.heat = nn.Conv2d(32, len(LABELS), 1)
        self.boxes = nn.Conv2d(32, 4, 1)
        nn.init.constant_(self.heat.bias, -4.0)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.stem(pixels / 255)
        features = self.head(torch.relu(fine + self.up(self.context(fine))))
        return self.heat(features), self.boxes(features)


def sample(seed: int) -> tuple[np.ndarray, ...]:
    """A picture, its heat maps, each cell's box (log height, log width, dy, dx) and that box's weight."""
    scene = Scene(seed)
    picture = Image.fromarray(scene.draw(0)).resize((INPUT_WIDTH, INPUT_HEIGHT), Image.Resampling.BILINEAR)
    heat = np.zeros((len(LABELS), ROWS, COLUMNS), np.float32)
    boxes = np.zeros((4, ROWS, COLUMNS), np.float32)
    weight = np.zeros((1, ROWS, COLUMNS), np.float32)
    rows, columns = np.mgrid[:ROWS, :COLUMNS]
    for shape in scene.shapes:
        left, top, right, bottom = np.array(shape.box(0)) * COLUMNS / WIDTH
        x, y, size = (left + right) / 2, (top + bottom) / 2, right - left
        bump = np.exp(-((rows - int(y)) ** 2 + (columns - int(x)) ** 2) / (2 * (size / 5) ** 2))
        heat[shape.label] = np.maximum(heat[shape.label], bump)
        near = (bump > 0.3) & (bump > weight[0])
        log_size = np.full(bump.shape, np.log(size))
        boxes[:, near] = np.stack([log_size, log_size, y - rows - 0.5, x - columns - 0.5])[:, near]
        weight[0, near] = bump[near]
    return np.asarray(picture).transpose(2, 0, 1), heat, boxes, weight


def loss_of(model: Detector, pixels: Tensor, heat: Tensor, boxes: Tensor, weight: Tensor) -> Tensor:
    logits, predicted = model(pixels.float() + 3 * torch.randn(pixels.shape))
    p, centre = logits.sigmoid(), heat == 1
    focal = torch.where(
        centre,
        (1 - p) ** 2 * functional.logsigmoid(logits),
        (1 - heat) ** 4 * p**2 * functional.logsigmoid(-logits),
    )
    return -focal.sum() / centre.sum() + ((predicted - boxes).abs() * weight).sum() / weight.sum()


def train(steps: int, pictures: int) -> Detector:
    torch.manual_seed(0)
    samples = [sample(FIRST_SEED + index) for index in range(pictures)]
    data = [torch.from_numpy(np.stack(column)) for column in zip(*samples, strict=True)]
    model = Detector()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for step in range(steps):
        chosen = torch.randint(pictures, (32,))
        loss = loss_of(model, *(column[chosen] for column in data))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return model.eval()


def export(model: Detector) -> onnx.ModelProto:
    b = GraphBuilder("detector")

    def conv(layer: nn.Conv2d, x: str, name: str, scale: float = 1.0) -> str:
        bias = [] if layer.bias is None else [layer.bias.numpy()]
        window = {"strides": layer.stride, "pads": layer.padding * 2, "group": layer.groups}
        return b.op("Conv", x, layer.weight.numpy() * scale, *bias, name=name, **window)

    def blocks(stage: nn.Sequential, x: str, name: str) -> str:
        for index, (layer, norm, _) in enumerate(stage):
            x = conv(layer, x, f"{name}.{index}.conv", 1 / 255 if x == "image" else 1.0)
            statistics = [t.numpy() for t in (norm.weight, norm.bias, norm.running_mean, norm.running_var)]
            x = b.op("BatchNormalization", x, *statistics, name=f"{name}.{index}.norm")
            x = b.op("Relu", x, name=f"{name}.{index}.relu")
        return x

    fine = blocks(model.stem, b.input("image", (1, 3, INPUT_HEIGHT, INPUT_WIDTH)), "stem")
    coarse = blocks(model.context, fine, "context")
    x = b.op("ConvTranspose", coarse, model.up.weight.numpy(), strides=[2, 2], name="up.deconv")
    x = b.op("Add", x, model.up.bias.numpy().reshape(1, -1, 1, 1), name="up.bias")
    x = b.op("Relu", b.op("Add", x, fine, name="up.add"), name="up.relu")
    x = blocks(model.head, x, "head")
    heat = b.op("Sigmoid", conv(model.heat, x, "heat.conv"), name="heat")
    cells = b.op("Reshape", conv(model.boxes, x, "boxes.conv"), [0, 4, -1], name="boxes.cells")
    return b.build(heat, b.op("Transpose", cells, perm=[0, 2, 1], name="boxes")).to_onnx()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train the demo's detector.")
    parser.add_argument("out", help="the ONNX file to write")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--pictures", type=int, default=6000)
    arguments = parser.parse_args()
    onnx.save(export(train(arguments.steps, arguments.pictures).requires_grad_(False)), arguments.out)
