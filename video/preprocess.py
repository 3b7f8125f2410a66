"""From a frame to a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from partita.graph.errors import VideoError, listing
from partita.graph.ir import Array, Graph, format_shape
from partita.graph.passes.bind_shapes import bind_shapes

_SIDE_MULTIPLE = 32  # what five halvings need, as in most backbones


@dataclass(frozen=True)
class Normalisation:
    """The model gets `(pixel - mean) / std`, for pixels of 0 to 255, with one number or one a channel."""

    mean: Sequence[float]
    std: Sequence[float]


class ImageInput:
    """A model's one input, understood as a single picture in NCHW or NHWC."""

    def __init__(self, graph: Graph) -> None:
        if len(graph.inputs) != 1:
            raise VideoError(
                f"A video feeds one input, and the model has {listing(graph.inputs)}. Use partita.Engine."
            )
        self.value = graph.values[graph.inputs[0]]
        shape, dtype = self.value.shape or (), self.value.dtype
        described = f"The input {self.value.name!r} is {dtype} {format_shape(self.value.shape)}"
        advice = f"Give its shape, as in --shape {self.value.name}=1x3x480x640."
        if dtype is None or (dtype.kind != "f" and dtype != np.uint8) or len(shape) != 4:
            raise VideoError(f"{described}, and a picture needs 4 dimensions of floats or uint8.")
        if shape[1] not in (1, 3) and shape[3] not in (1, 3):
            raise VideoError(f"{described}, and a picture has 1 or 3 channels. {advice}")
        if self.value.size == 0:
            raise VideoError(f"{described}, which holds no pixel. {advice}")
        if self.value.dims[0] != 1:
            raise VideoError(f"{described}, and frames come one at a time. {advice}")
        self.channels_last = shape[1] not in (1, 3)
        self.axes = (1, 2) if self.channels_last else (2, 3)
        """Those of the height and the width."""
        self.channels = self.value.dims[3 if self.channels_last else 1]


def fit_to_frame(graph: Graph, rgb: Array) -> Graph:
    """Fix the sizes that the model leaves open: a batch of 1, and about the frame's own height and width."""
    image = ImageInput(graph)
    if image.value.is_static:
        return graph
    dims = list(image.value.dims)
    for axis, side in zip(image.axes, rgb.shape, strict=False):
        if (image.value.shape or ())[axis] != dims[axis]:
            dims[axis] = max(1, round(side / _SIDE_MULTIPLE)) * _SIDE_MULTIPLE
    return bind_shapes(graph, {image.value.name: dims})


class Preprocessor:
    """Stretches a frame to the input's size, and normalises it. A uint8 input gets the pixels as they are."""

    def __init__(self, graph: Graph, normalisation: Normalisation, *, bgr: bool = False) -> None:
        self._image, self._bgr = ImageInput(graph), bgr
        self._height, self._width = (self._image.value.dims[axis] for axis in self._image.axes)
        self._mean, self._std = (self._per_channel(x) for x in (normalisation.mean, normalisation.std))
        if not (np.isfinite(self._mean).all() and np.isfinite(self._std).all() and self._std.all()):
            raise VideoError("The mean and std must be finite, and no std may be 0.")

    def __call__(self, rgb: Array) -> dict[str, Array]:
        picture = Image.fromarray(rgb).resize((self._width, self._height), Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(picture.convert("L") if self._image.channels == 1 else picture))
        planes = (pixels[..., ::-1] if self._bgr else pixels).transpose(2, 0, 1)
        if self._image.value.dtype != np.uint8:
            planes = (planes.astype(np.float32, order="C") - self._mean) / self._std
        tensor = planes.transpose(1, 2, 0) if self._image.channels_last else planes
        return {self._image.value.name: tensor[None].astype(self._image.value.dtype, copy=False)}

    def __str__(self) -> str:
        colours = "grey" if self._image.channels == 1 else "BGR" if self._bgr else "RGB"
        mean, std = (",".join(f"{x:g}" for x in v.ravel()) for v in (self._mean, self._std))
        levels = "as uint8" if self._image.value.dtype == np.uint8 else f"mean {mean}, std {std}"
        return f"{self._width}x{self._height} {colours}, {levels}"

    def _per_channel(self, numbers: Sequence[float]) -> Array:
        if len(numbers) not in (1, 3):
            raise VideoError(f"A mean or std is one number or three, not {len(numbers)}.")
        array = np.array(numbers, np.float32).reshape(-1, 1, 1)
        return array.mean(keepdims=True) if self._image.channels == 1 else array
