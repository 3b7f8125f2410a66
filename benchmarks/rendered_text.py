"""Seeded pictures of lines of text, with what they say."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = (
    "North Gate open until seven fresh bread daily Platform 12 EXIT speed limit 50 parcel lane 2048 STOP "
    "Harbour Street visitors only AB12 keep clear loading bay 7.30 tickets KX59 museum 365 river crossing"
)


def page(seed: int, size: tuple[int, int]) -> tuple[np.ndarray, list[str]]:
    """Lines of one to four words, 16 to 40 pixels high. A third of the pages are slanted."""
    rng = np.random.default_rng(seed)
    light, dark = (tuple(rng.integers(low, low + 70, 3).tolist()) for low in (185, 0))
    paper, ink = (light, dark) if rng.random() < 0.75 else (dark, light)
    picture, lines, margin = Image.new("RGB", size, paper), [], min(size) // 8
    top = margin
    while top + 40 < size[1] - margin:
        font = ImageFont.load_default(int(rng.integers(16, 41)))
        text = " ".join(rng.choice(WORDS.split(), rng.integers(1, 5)))
        if (room := size[0] - 2 * margin - font.getlength(text)) > 0:
            ImageDraw.Draw(picture).text((margin + rng.uniform(0, room), top), text, ink, font)
            lines.append(text)
            top += font.size + int(rng.integers(20, 50))
    if seed % 3 == 2:
        picture = picture.rotate(rng.uniform(-6, 6), Image.Resampling.BICUBIC, fillcolor=paper)
    return np.asarray(picture), lines
