"""Drawing a record onto its frame. All but `annotate` draw in place, and only where they must."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from partita.graph.ir import Array
from partita.video.tasks.mask import column_runs
from partita.video.tasks.task import Record

Colour = tuple[int, int, int]
# Okabe and Ito's colours, which colour-blind viewers can tell apart; those that black text reads on.
COLOURS = (240, 228, 66), (86, 180, 233), (230, 159, 0), (0, 158, 115), (204, 121, 167), (213, 94, 0)
_WHITE = 255, 255, 255
_LONGEST_CAPTION = 80
_BAND_ROWS = 48
_SEEN = 0.5  # the lowest score of a keypoint that is drawn
# Chains through COCO's 17 keypoints: the face, arm to arm, leg to leg, and the two sides.
_SKELETON = (3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12)
_LIMBS = np.array([pair for chain in _SKELETON for pair in pairwise(chain)])


def annotate(rgb: Array, record: Record) -> Array:
    picture = rgb.copy()
    draw_fields(picture, record)
    return picture


def draw_fields(picture: Array, fields: Record) -> None:
    """One step's `masks`, `detections` and `classes`, and its `text` if it read the whole picture."""
    items = (*fields.get("masks", ()), *reversed(fields.get("detections", ())))  # the best on top
    for item in items:
        if "rle" in item:
            _tint(picture, item["rle"], _colour(item))
    for item in items:
        if "polygon" in item:
            draw_lines(picture, item["polygon"], _colour(item), closed=True)
        elif "rle" not in item or "score" in item:
            _draw_box(picture, item["box"], _colour(item))
        if "keypoints" in item:
            _draw_keypoints(picture, item["keypoints"], _colour(item))
    line = _line_height(picture)
    for item in items:
        x, y = min(item["polygon"], key=lambda point: point[1]) if "polygon" in item else item["box"][:2]
        draw_caption(picture, _caption(item, item.get("label", "")), x, y - line, _colour(item))
    for rank, item in enumerate(fields.get("classes", ())):
        name = item["label"] if "label" in item else f"#{item['class']}"
        draw_caption(picture, _caption(item, name), 0, rank * line, _WHITE if rank else COLOURS[0])
    if isinstance(fields.get("text"), str):
        draw_caption(picture, fields["text"], 0, 0, COLOURS[0])


def draw_lines(picture: Array, points: ArrayLike, colour: Colour, closed: bool = False) -> None:
    """Through points of x and y."""
    places = np.asarray(points, float).reshape(-1, 2)
    ends = np.roll(places, -1, axis=0)
    _draw_segments(picture, np.stack([places, ends], axis=1)[: None if closed else -1], colour)


def draw_caption(picture: Array, text: str, x: float, y: float, colour: Colour) -> None:
    """Black on the colour, with its top left corner at x and y, or as near as lets it fit."""
    if not (words := text[:_LONGEST_CAPTION].split()) or not np.isfinite([x, y]).all():
        return
    # Words are kept apart, since a label comes again with every score.
    patch = np.hstack([_word(word, _text_size(picture), tuple(colour)) for word in words])
    patch = patch[: picture.shape[0], : picture.shape[1]]
    left = int(max(0, min(x, picture.shape[1] - patch.shape[1])))
    top = int(max(0, min(y, picture.shape[0] - patch.shape[0])))
    picture[top : top + patch.shape[0], left : left + patch.shape[1]] = patch


def _caption(item: Record, name: object) -> str:
    words = [f"#{item['track']}" if "track" in item else "", str(item.get("text") or name)]
    return " ".join([*words, f"{item['score']:.2f}" if "score" in item else ""])


def _draw_box(picture: Array, box: Sequence[float], colour: Colour) -> None:
    if not np.isfinite(box).all():
        return
    left, top, right, bottom = (max(0, int(edge)) for edge in box)
    inside, width = picture[top : bottom + 1, left : right + 1], _line_width(picture)
    row = np.tile(np.array(colour, np.uint8), (inside.shape[1], 1))  # whole rows copy faster than pixels
    inside[:width] = inside[-width:] = row
    inside[:, :width] = inside[:, -width:] = row[:width]


def _draw_keypoints(picture: Array, keypoints: ArrayLike, colour: Colour) -> None:
    points = np.atleast_2d(np.asarray(keypoints, float))
    if not points.size:
        return
    seen = (points[:, 2:] >= _SEEN).all(axis=1) & np.isfinite(points).all(axis=1)
    if len(points) == _LIMBS.max() + 1:
        _draw_segments(picture, points[_LIMBS[seen[_LIMBS].all(axis=1)], :2], colour)
    _stamp(picture, points[seen, :2], _line_width(picture) + 2, _WHITE)


def _draw_segments(picture: Array, segments: Array, colour: Colour) -> None:
    width, longest = _line_width(picture), 4 * max(picture.shape)
    segments = segments[np.isfinite(segments).all(axis=(1, 2))]
    starts, spans = segments[:, 0], segments[:, 1] - segments[:, 0]
    counts = np.minimum(np.abs(spans).max(axis=1) / max(1, width // 2), longest).astype(int) + 2
    owners = np.repeat(np.arange(len(counts)), counts)
    shares = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) / (counts[owners] - 1)
    _stamp(picture, starts[owners] + spans[owners] * shares[:, None], width, colour)


def _stamp(picture: Array, points: Array, side: int, colour: Colour) -> None:
    """A square around each point."""
    height, width = picture.shape[:2]
    points = points[((points >= 0) & (points <= (width, height))).all(axis=1)]
    places = points.round().astype(int)[:, :, None] + (np.arange(side) - side // 2)
    picture[places[:, 1, :, None].clip(0, height - 1), places[:, 0, None, :].clip(0, width - 1)] = colour


def _tint(picture: Array, rle: Record, colour: Colour) -> None:
    """Half way to the colour. It goes by bands of rows that fit a cache, since columns are slow to reach."""
    columns, tops, bottoms = column_runs(rle)
    if not columns.size:
        return
    part = picture[: bottoms.max(), columns[0] : columns[-1] + 1]
    half = np.tile(np.array(colour, np.uint8) >> 1, (part.shape[1], 1))
    rows, columns = np.r_[tops, bottoms], np.tile(columns - columns[0], 2)
    # A byte for each channel flips at each edge. Eight at a time, the flips are carried down the rows.
    flips = np.zeros((_BAND_ROWS + 1, columns[-1] // 8 * 8 + 8, 3), np.uint8)
    words = flips.reshape(len(flips), -1).view(np.uint64)
    for top in range(tops.min(), len(part), _BAND_ROWS):
        flips[0], flips[1:] = flips[-1], 0
        here = (rows >= top) & (rows < top + _BAND_ROWS)
        flips[1 + rows[here] - top, columns[here]] = 255
        np.bitwise_xor.accumulate(words, out=words)
        band = part[top : top + _BAND_ROWS]
        band += (half - (band >> 1)) & flips[1 : len(band) + 1, : band.shape[1]]  # it wraps, back into range


def _colour(item: Record) -> Colour:
    number = item["track"] if "track" in item else item.get("class")
    return COLOURS[int(number or 0) % len(COLOURS)]


def _text_size(picture: Array) -> int:
    return max(12, int(picture.shape[0]) // 36)


def _line_height(picture: Array) -> int:
    return round(_text_size(picture) * 1.3)


def _line_width(picture: Array) -> int:
    return _text_size(picture) // 6


@lru_cache(1024)
def _word(word: str, size: int, colour: Colour) -> Array:
    margin = size // 5
    patch = Image.new("RGB", (round(_font(size).getlength(word)) + 2 * margin, round(size * 1.3)), colour)
    ImageDraw.Draw(patch).text((margin, patch.height / 2), word, "black", _font(size), anchor="lm")
    return np.asarray(patch)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
