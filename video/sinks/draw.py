"""Drawing a record onto its frame."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from partita.graph.ir import Array
from partita.video.tasks.mask import from_runs
from partita.video.tasks.task import Record

# Okabe and Ito's colours, which colour-blind viewers can tell apart; those that black text reads on.
_COLOURS = ("#F0E442", "#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#D55E00")
_MASK_OPACITY = 128  # of 255


def annotate(rgb: Array, record: Record) -> Array:
    picture = Image.fromarray(rgb)
    pen, size = ImageDraw.Draw(picture), max(12, picture.height // 28)
    line = round(size * 1.3)

    def caption(item: Record, x: float, y: float, colour: str, name: str) -> None:
        if text := (f"{name}  {item['score']:.2f}" if "score" in item else name).strip():
            length = pen.textlength(text, _font(size)) + 6
            x, y = max(0, min(x, picture.width - length)), max(0, y)
            pen.rectangle((x, y, x + length, y + line), colour)
            pen.text((x + 3, y + line / 2), text, "black", _font(size), anchor="lm")

    for item in record.get("masks", ()):
        picture.paste(_colour(item), Image.fromarray(from_runs(item["rle"]) * np.uint8(_MASK_OPACITY)))
    for item in (*record.get("masks", ()), *reversed(record.get("detections", ()))):  # the best on top
        box = [float(edge) for edge in item["box"]]
        if "rle" not in item:
            pen.rectangle(box, outline=_colour(item), width=max(1, size // 6))
        caption(item, box[0], box[1] - line, _colour(item), item.get("label", ""))
    for rank, item in enumerate(record.get("classes", ())):
        name = item["label"] if "label" in item else f"#{item['class']}"
        caption(item, 0, rank * line, "white" if rank else _COLOURS[0], name)
    return np.asarray(picture)


def _colour(item: Record) -> str:
    return _COLOURS[int(item.get("class", 0)) % len(_COLOURS)]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
