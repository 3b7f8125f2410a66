"""Seeded pictures of text, as PP-OCR's models take them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = "north gate open until seven fresh bread daily platform 12 exit speed limit 50 parcel lane 2048 stop"


def _colours(rng):
    """Paper and ink."""
    light, dark = (tuple(rng.integers(low, low + 70, 3)) for low in (185, 0))
    return (light, dark) if rng.random() < 0.75 else (dark, light)


def _phrase(rng, most):
    return " ".join(rng.choice(WORDS.split(), rng.integers(1, most + 1)))


def page(seed, size=(480, 320)):
    rng = np.random.default_rng(seed)
    paper, ink = _colours(rng)
    picture, top = Image.new("RGB", size, paper), int(rng.integers(5, 25))
    while top + 36 < size[1]:
        height = int(rng.integers(16, 34))
        place = int(rng.integers(5, size[0] // 3)), top
        ImageDraw.Draw(picture).text(place, _phrase(rng, 4), ink, ImageFont.load_default(height))
        top += height + int(rng.integers(14, 34))
    return picture


def line(seed, width):
    rng = np.random.default_rng(seed)
    paper, ink = _colours(rng)
    picture = Image.new("RGB", (width, 48), paper)
    ImageDraw.Draw(picture).text((4, 3), _phrase(rng, 3), ink, ImageFont.load_default(32))
    return picture


def as_batch(picture):
    return {"x": (np.float32(picture)[..., ::-1] / 127.5 - 1).transpose(2, 0, 1)[None]}


def mask_iou(found, right):
    found, right = found > 0.3, right > 0.3
    return (found & right).sum() / (found | right).sum()
