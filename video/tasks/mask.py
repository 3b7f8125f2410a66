"""Masks from a segmentation model, in the frame's own pixels.

A mask is stored as COCO's uncompressed run lengths: column by column, starting with a run outside it.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from partita.graph.ir import Array, Value
from partita.video.tasks.task import Record, Task
from partita.video.transforms.view import View

_NONE = -1


class Mask(Task):
    name = "mask"
    needs = "a first output of 1 x classes x H x W scores, or of 1 x H x W class numbers"
    threshold = 0.5

    @classmethod
    def fits(cls, outputs: Sequence[Value]) -> bool:
        return len(outputs[0].dims) in (3, 4) and outputs[0].dims[0] == 1

    @classmethod
    def is_plain(cls, outputs: Sequence[Value], input_size: tuple[int, int]) -> bool:
        return False  # features, depths and pictures have the same shapes

    def decode(self, outputs: Mapping[str, Array], view: View) -> Record:
        classes = view.map_to_frame(self._classes(next(iter(outputs.values()))[0], view), _NONE)
        flat, size = classes.ravel("F"), (view.width, view.height)
        changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
        runs = np.column_stack([np.r_[0, changes], np.r_[changes, flat.size]])
        numbers = flat[runs[:, 0]]
        present = np.unique(numbers[numbers != _NONE])
        return {"masks": [self._named(int(n)) | _describe(runs[numbers == n], size) for n in present]}

    def _classes(self, maps: Array, view: View) -> Array:
        maps = maps.reshape(-1, *maps.shape[-2:])
        if _has_channels_last(maps.shape, view):
            maps = maps.transpose(2, 0, 1)
        if len(maps) == 1 and maps.dtype.kind == "f":
            # A sigmoid's own rounding can pass 1.
            are_logits = maps.min() < -1e-3 or maps.max() > 1 + 1e-3
            scores = (1 + np.tanh(maps[0] / 2)) / 2 if are_logits else maps[0]
            return np.where(scores >= self._threshold, np.int16(0), np.int16(_NONE))
        classes = (maps[0] if len(maps) == 1 else maps.argmax(0)).astype(np.int16)
        return np.where(classes == 0, np.int16(_NONE), classes)  # the background


def _has_channels_last(shape: Sequence[int], view: View) -> bool:
    """The map's height and width are the pair with the input's proportions, or else nearer its size."""

    def mismatch(height: int, width: int) -> tuple[bool, float]:
        across, down = math.log(width / view.input_size[0]), math.log(height / view.input_size[1])
        rounding = 1 / height + 1 / width
        return abs(across - down) > rounding, abs(across) + abs(down)

    return mismatch(*shape[:2]) < mismatch(*shape[1:])


def _describe(runs: Array, size: tuple[int, int]) -> Record:
    """From the start and end of each run."""
    fields = runs_between(runs, size)
    columns, tops, bottoms = column_runs(fields["rle"])
    box = [int(columns[0]), int(tops.min()), int(columns[-1]) + 1, int(bottoms.max())]
    return {"area": fields["area"], "box": box, "rle": fields["rle"]}


def runs_of(part: Array, corner: tuple[int, int], size: tuple[int, int]) -> Record:
    """`area` and `rle` of a mask that is empty but for a part, whose top left is at `corner` of the frame."""
    padded = np.zeros((part.shape[1], part.shape[0] + 2), bool)
    padded[:, 1:-1] = part.T
    columns, rows = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), part.shape[0] + 1)
    return runs_between((columns + corner[0]) * size[1] + rows + corner[1], size)


def runs_between(edges: Array, size: tuple[int, int]) -> Record:
    """`area` and `rle`, from where the mask begins or ends, as places in the frame column by column."""
    width, height = size
    edges = _lasting(edges[edges < width * height])
    counts = np.diff(edges, prepend=0, append=width * height)
    return {"area": int(counts[1::2].sum()), "rle": {"size": [height, width], "counts": counts.tolist()}}


def column_runs(rle: Record) -> tuple[Array, Array, Array]:
    """The column, top and bottom of each run inside the mask, cut where it passes to the next column."""
    height, counts = rle["size"][0], rle["counts"]
    edges = _lasting(np.cumsum(counts[: len(counts) // 2 * 2], dtype=int))
    breaks = np.arange(1, rle["size"][1]) * height
    is_within = (np.searchsorted(edges, breaks) % 2 == 1) & ~np.isin(breaks, edges)
    starts, ends = (np.sort(np.r_[side, breaks[is_within]]) for side in (edges[::2], edges[1::2]))
    columns, tops = np.divmod(starts, height)
    return columns, tops, ends - columns * height


def _lasting(edges: Array) -> Array:
    """In order. Two at one place cancel, as where a run ends a column and another starts the next."""
    places, times = np.unique(edges, return_counts=True)
    return np.asarray(places[times % 2 == 1])


def from_runs(rle: Record) -> Array:
    inside = np.arange(len(rle["counts"])) % 2 == 1
    return np.repeat(inside, rle["counts"]).reshape(rle["size"], order="F")
