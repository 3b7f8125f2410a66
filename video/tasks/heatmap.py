"""Boxes from the heat maps of a CenterNet-style detector, such as CenterFace.

A cell that is hotter than its neighbours is an object's centre. Four numbers of that cell give the box, in
cells: log height, log width, and the centre's offsets in y and x from the middle of the cell.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from partita.graph.ir import Array, Graph
from partita.video.preprocess import Normalisation
from partita.video.tasks.task import Record, Task

_MOST_CENTRES = 500
_SAME_OBJECT_IOU = 0.3
_LARGEST_LOG_SIZE = 20.0


class Heatmap(Task):
    name = "heatmap"
    needs = "a 1 x classes x H x W heat map, then either two outputs of 1x2xHxW or one of 1 x H*W x 4"
    normalisation = Normalisation((0,), (1,))

    @classmethod
    def fits(cls, graph: Graph) -> bool:
        heat, *rest = (graph.values[name].dims for name in graph.outputs)
        return len(heat) == 4 and (
            rest[:2] == [(1, 2, *heat[2:])] * 2 or rest[:1] == [(1, heat[2] * heat[3], 4)]
        )

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Record:
        heat, *rest = (array[0].astype(np.float32) for array in outputs.values())
        _, rows, columns = heat.shape
        cells = rest[0].T.reshape(4, rows, columns) if rest[0].ndim == 2 else np.concatenate(rest[:2])
        around = sliding_window_view(np.pad(heat, [(0, 0), (1, 1), (1, 1)], "edge"), (3, 3), axis=(1, 2))
        hot = np.nonzero(heat >= self._options.threshold)
        centres = np.stack(hot)[:, heat[hot] >= around[hot].max(axis=(1, 2))]
        classes, y, x = centres[:, np.argsort(-heat[tuple(centres)], kind="stable")[:_MOST_CENTRES]]
        half_height, half_width = np.exp(np.minimum(cells[:2, y, x], _LARGEST_LOG_SIZE)) / 2
        middle_y, middle_x = y + 0.5 + cells[2, y, x], x + 0.5 + cells[3, y, x]
        corners = [
            middle_x - half_width,
            middle_y - half_height,
            middle_x + half_width,
            middle_y + half_height,
        ]
        boxes = np.clip(np.stack(corners, axis=1) / ([columns, rows] * 2), 0, 1) * ([width, height] * 2)
        kept: list[int] = []
        for index, box in enumerate(boxes):
            rivals = [other for other in kept if classes[other] == classes[index]]
            if not (iou(box, boxes[rivals]) > _SAME_OBJECT_IOU).any():
                kept.append(index)
        scores = heat[classes, y, x]
        return {
            "detections": [
                self._scored(classes[i], scores[i]) | {"box": boxes[i].round(1).tolist()} for i in kept
            ]
        }


def iou(box: Array | Sequence[float], others: Array | Sequence[Sequence[float]]) -> Array:
    """Intersection over union of one left, top, right, bottom box with each of the others."""
    one, many = np.asarray(box, float), np.asarray(others, float).reshape(-1, 4)
    shared = np.clip(np.minimum(one[2:], many[:, 2:]) - np.maximum(one[:2], many[:, :2]), 0, None).prod(
        axis=1
    )
    union = (one[2:] - one[:2]).prod() + (many[:, 2:] - many[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-9))
