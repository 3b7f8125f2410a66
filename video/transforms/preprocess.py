"""From a frame to a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from partita.graph.ir import Array, Value, format_shape
from partita.support.errors import VideoError, listing
from partita.video.transforms.view import View

_SIDE_MULTIPLE = 32  # what five halvings need, as in most backbones
_BAR_LEVEL = 114  # the grey that YOLO's letterbox is trained with


@dataclass(frozen=True)
class Normalisation:
    """The model gets `(pixel - mean) / std`, for pixels of 0 to 255, with one number or one a channel."""

    mean: Sequence[float]
    std: Sequence[float]


IMAGENET = Normalisation((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
UNIT_RANGE = Normalisation((0,), (255,))


class ImageInput:
    """A model's one input, understood as a single picture in NCHW or NHWC."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        if len(inputs) != 1:
            raise VideoError(
                f"A picture feeds one input, and the model has {listing(value.name for value in inputs)}. "
                "Give an .npz file with an array for each."
            )
        self.value = inputs[0]
        shape, dtype = self.value.shape or (), self.value.dtype
        described = f"The input {self.value.name!r} is {dtype} {format_shape(self.value.shape)}"
        advice = f"Give its shape, as in --shape {self.value.name}=1x3x480x640."
        if dtype is None or (dtype.kind != "f" and dtype != np.uint8) or len(shape) != 4:
            raise VideoError(f"{described}, and a picture needs 4 dimensions of floats or uint8.")
        if shape[1] not in (1, 3) and shape[3] not in (1, 3):
            raise VideoError(f"{described}, and a picture has 1 or 3 channels. {advice}")
        if self.value.size == 0:
            raise VideoError(f"{described}, which holds no pixel. {advice}")
        if (rows := self.value.dims[0]) != 1:
            raise VideoError(f"{described}, and frames come one at a time without --batch {rows}. {advice}")
        self.channels_last = shape[1] not in (1, 3)
        self._axes = (1, 2) if self.channels_last else (2, 3)  # of the height and the width
        self.channels = self.value.dims[3 if self.channels_last else 1]
        self.size = self.value.dims[self._axes[1]], self.value.dims[self._axes[0]]
        self.follows_frame = any(shape[axis] != self.value.dims[axis] for axis in self._axes)

    def shape_for(self, rgb: Array) -> tuple[int, ...]:
        """Sizes that the model leaves open become about the frame's own."""
        dims = list(self.value.dims)
        for axis, side in zip(self._axes, rgb.shape, strict=False):
            if (self.value.shape or ())[axis] != dims[axis]:
                dims[axis] = max(1, round(side / _SIDE_MULTIPLE)) * _SIDE_MULTIPLE
        return tuple(dims)


class Preprocessor:
    """Fits a frame to the input's size, and normalises it. A uint8 input gets the pixels as they are."""

    def __init__(self, image: ImageInput, normalisation: Normalisation, resize: str, *, bgr: bool) -> None:
        self._image, self._resize, self._bgr = image, resize, bgr
        self._mean, self._std = (self._per_channel(x) for x in (normalisation.mean, normalisation.std))
        self._as_is = image.value.dtype == np.uint8 or (not self._mean.any() and (self._std == 1).all())

    def view(self, rgb: Array) -> View:
        """With no picture, as when a frame comes as tensors, the input stands for the frame."""
        width, height = rgb.shape[1::-1] if rgb.size else self._image.size
        return View.of(width, height, self._image.size, self._resize)

    def fill(self, row: Array, rgb: Array) -> None:
        """Write a frame straight into its row of a batch."""
        pixels = self._fitted(rgb)
        source = (pixels[..., ::-1] if self._bgr else pixels).transpose(2, 0, 1)
        planes = row.transpose(2, 0, 1) if self._image.channels_last else row
        planes[...] = source
        if not self._as_is:
            planes -= self._mean
            planes /= self._std

    def __str__(self) -> str:
        colours = "grey" if self._image.channels == 1 else "BGR" if self._bgr else "RGB"
        mean, std = (",".join(f"{x:g}" for x in v.ravel()) for v in (self._mean, self._std))
        levels = "as uint8" if self._image.value.dtype == np.uint8 else f"mean {mean}, std {std}"
        return "{}x{} {}, {}, by {}".format(*self._image.size, colours, levels, self._resize)

    def _fitted(self, rgb: Array) -> Array:
        view = self.view(rgb)
        if (view.width, view.height) == view.input_size and self._image.channels == 3:
            return rgb
        picture = Image.fromarray(rgb).resize(view.scaled, Image.Resampling.BILINEAR)
        if view.scaled != view.input_size:
            scaled, picture = picture, Image.new("RGB", view.input_size, (_BAR_LEVEL,) * 3)
            picture.paste(scaled, view.corner)
        return np.atleast_3d(np.asarray(picture.convert("L") if self._image.channels == 1 else picture))

    def _per_channel(self, numbers: Sequence[float]) -> Array:
        array = np.array(numbers, np.float32).reshape(-1, 1, 1)
        return array.mean(keepdims=True) if self._image.channels == 1 else array
