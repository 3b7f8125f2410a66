"""What the detectors share: suppressing overlaps, and the way back to the frame's pixels."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from partita.graph.ir import Array
from partita.video.tasks.task import Record, Task
from partita.video.transforms.view import View

_MOST_CANDIDATES = 3000


class Detector(Task):
    iou: ClassVar[float] = 0.45

    def _detections(self, centred: Array, scores: Array, classes: Array, view: View) -> Record:
        """From boxes as the centre's x and y, width and height, in the input's pixels. Best first."""
        most_iou = self.iou if self._settings.iou is None else self._settings.iou
        order = np.flatnonzero(scores >= self._threshold)
        order = order[np.argsort(-scores[order], kind="stable")[:_MOST_CANDIDATES]]
        middles, halves = centred[order, :2].astype(float), centred[order, 2:].astype(float) / 2
        boxes = view.to_frame(np.hstack([middles - halves, middles + halves]))
        scores, classes = scores[order], classes[order]
        left = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))  # not those in a letterbox's bars
        found = []
        while left.size:
            best, left = left[0], left[1:]
            found.append(self._scored(classes[best], scores[best]) | {"box": boxes[best].round(1).tolist()})
            left = left[(classes[left] != classes[best]) | (iou(boxes[best], boxes[left]) <= most_iou)]
        return {"detections": found}


def iou(box: Array | Sequence[float], others: Array | Sequence[Sequence[float]]) -> Array:
    """Intersection over union of one left, top, right, bottom box with each of the others."""
    one, many = np.asarray(box, float), np.asarray(others, float).reshape(-1, 4)
    shared = np.clip(np.minimum(one[2:], many[:, 2:]) - np.maximum(one[:2], many[:, :2]), 0, None).prod(
        axis=1
    )
    union = (one[2:] - one[:2]).prod() + (many[:, 2:] - many[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-9))
