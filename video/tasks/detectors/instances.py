"""The shapes of objects beyond an upright box: turned boxes, and masks made of prototypes."""

import numpy as np
from PIL import Image

from partita.graph.ir import Array
from partita.video.tasks.mask import runs_of
from partita.video.tasks.task import Record
from partita.video.transforms.view import View

_UNIT_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


class TurnedBoxes:
    """From rows of the centre's x and y, width and height, and the angles in radians, clockwise."""

    def __init__(self, centred: Array, angles: Array) -> None:
        self._centres, sides = centred[:, :2].astype(float), centred[:, 2:4].astype(float)
        cos, sin = np.cos(angles.astype(float)), np.sin(angles.astype(float))
        edges = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) * sides[:, :, None]
        self.polygons = self._centres[:, None] + _UNIT_SQUARE @ edges
        self.upright = np.hstack([self.polygons.min(axis=1), self.polygons.max(axis=1)])
        # The covariance of a point that is spread evenly over the box.
        self._spreads = edges.transpose(0, 2, 1) @ edges / 12 + 1e-6 * np.eye(2)

    def overlap(self, one: int, others: Array) -> Array:
        """ProbIoU, which these heads are trained with: 1 less the Hellinger distance of two Gaussians."""
        spreads, apart = self._spreads[others], self._centres[others] - self._centres[one]
        shared = (spreads + self._spreads[one]) / 2
        squared = (apart * np.linalg.solve(shared, apart[..., None])[..., 0]).sum(axis=1)
        areas = np.sqrt(np.linalg.det(spreads) * np.linalg.det(self._spreads[one]))
        likeness = np.exp(-squared / 8) * np.sqrt(areas / np.linalg.det(shared))
        return np.asarray(1 - np.sqrt(np.maximum(1 - likeness, 0)))


def instance_mask(weights: Array, prototypes: Array, box: Array, view: View) -> Record:
    """`area` and `rle` of where the weighted prototypes are positive, within a box in the frame's pixels."""
    left, top, right, bottom = (int(edge) for edge in box.round())
    inside = np.zeros((0, 0), bool)
    if right > left and bottom > top:
        logits = np.einsum("p,phw->hw", weights, prototypes, dtype=np.float32, casting="same_kind")
        sides = np.array(logits.shape[::-1])
        in_input = np.array([(left, top), (right, bottom)]) * view.scale + view.corner
        x0, y0, x1, y1 = np.clip(in_input * sides / view.input_size, 0, sides).ravel()
        size = right - left, bottom - top
        scaled = Image.fromarray(logits).resize(size, Image.Resampling.BILINEAR, (x0, y0, x1, y1))
        inside = np.asarray(scaled) > 0
    return runs_of(inside, (left, top), (view.width, view.height))
