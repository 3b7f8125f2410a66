"""Seeded scenes of moving shapes whose boxes are known exactly: the demo's clip and its training data."""

import colorsys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

LABELS = ("disc", "square", "triangle")
WIDTH, HEIGHT = 640, 384
FPS = 25

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Shape:
    """One object, which bounces around inside its own part of the picture."""

    label: int
    colour: tuple[int, ...]
    size: float
    area: Box
    phase: tuple[float, float]
    speed: tuple[float, float]

    def box(self, frame: int) -> Box:
        corner = []
        for axis in (0, 1):
            room = self.area[axis + 2] - self.area[axis] - self.size
            travelled = self.phase[axis] * 2 * room + self.speed[axis] * frame
            corner.append(self.area[axis] + abs(travelled % (2 * room) - room))
        return corner[0], corner[1], corner[0] + self.size, corner[1] + self.size


class Scene:
    """A mottled background and four shapes. Their areas overlap, so one may hide part of another."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        patches = rng.integers(15, 70, 3) + rng.integers(0, 45, (4, 6, 3))
        self._background = Image.fromarray(patches.astype(np.uint8)).resize(
            (WIDTH, HEIGHT), Image.Resampling.BICUBIC
        )
        labels = rng.permutation([0, 1, 2, int(rng.integers(3))])
        self.shapes = [_random_shape(rng, int(label), column) for column, label in enumerate(labels)]

    def draw(self, frame: int) -> NDArray[np.uint8]:
        image = self._background.copy()
        pen = ImageDraw.Draw(image)
        for shape in self.shapes:
            left, top, right, bottom = box = shape.box(frame)
            match LABELS[shape.label]:
                case "disc":
                    pen.ellipse(box, fill=shape.colour)
                case "square":
                    pen.rectangle(box, fill=shape.colour)
                case _:
                    pen.polygon([((left + right) / 2, top), (right, bottom), (left, bottom)], shape.colour)
        return np.asarray(image)


def _random_shape(rng: np.random.Generator, label: int, column: int) -> Shape:
    colour = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.3, 0.8), rng.uniform(0.8, 1.0))
    step, overlap = WIDTH / 4, 24
    return Shape(
        label=label,
        colour=tuple(round(255 * level) for level in colour),
        size=rng.uniform(48, 104),
        area=(max(0, column * step - overlap), 0, min(WIDTH, (column + 1) * step + overlap), HEIGHT),
        phase=(rng.random(), rng.random()),
        speed=(rng.uniform(1, 4), rng.uniform(3, 8)),
    )
