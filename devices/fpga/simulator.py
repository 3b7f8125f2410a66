"""The FPGA's engines, working from launches and their bytes alone.

The logic on the board is not public, so its arithmetic is inferred from the vendor's host code. The
convolution engine quantises its input to int8 by the image's scale pair, sums exactly, and finishes in fp32.
The other engines sum fp16 operands in fp32. Every engine writes fp16.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from partita.devices.fpga import formats
from partita.devices.fpga.launches import (
    Activation,
    ActivationCode,
    Convolution,
    Depthwise,
    JoinChannels,
    JoinPhases,
    Kernel,
    Launch,
    Pooling,
    Sum,
)
from partita.graph.builder import GraphBuilder
from partita.graph.evaluate import Session
from partita.graph.ir import Array

_ZERO = np.uint8(128)  # an int8 zero, as an unsigned byte


@dataclass(frozen=True)
class Image:
    """A row-aligned fp16 image, and the largest magnitude in it, from which its scale pair follows."""

    data: Array
    shape: tuple[int, ...]
    largest: float

    @classmethod
    def of(cls, pixels: Array, largest: float | None = None) -> "Image":
        """Store `[y, x, channel]` pixels. If one does not fit fp16, `largest` is not finite."""
        with np.errstate(over="ignore"):
            data = formats.pack_rows(pixels.astype("<f2", copy=False))
        if largest is None:
            # Without its sign bit an fp16 sorts as an integer, and numpy is far quicker on those.
            largest = float((data.view("<u2") & 0x7FFF).max().view(np.float16))
        return cls(data, pixels.shape, largest)

    @property
    def pixels(self) -> Array:
        return formats.unpack_rows(self.data, self.shape)

    def widened(self) -> Array:
        return self.pixels.astype(np.float32)


Engine = Callable[[Sequence[Image]], Image]


def load(launch: Launch) -> Engine:
    """Decode a launch's bytes, once, into a function from its source images to its target."""
    match launch:
        case Convolution():
            return _convolution(launch)
        case Depthwise():
            return _depthwise(launch)
        case Pooling():
            return lambda sources: _pool(launch, sources[0])
        case Sum():
            return lambda sources: _finish(reduce(np.add, map(Image.widened, sources)), launch.activation)
        case JoinChannels():
            return lambda parts: Image.of(np.concatenate([part.pixels for part in parts], axis=2))
        case JoinPhases():
            return lambda parts: _join_phases(launch, parts)
    raise TypeError(f"no engine takes a {type(launch).__name__}")


def _convolution(launch: Convolution) -> Engine:
    count = launch.target.channels
    bias, multiplier = formats.unpack_bias_scale(launch.bias_scale, count, count // launch.groups)
    accumulate = _accumulator(launch)

    def run(sources: Sequence[Image]) -> Image:
        pair = formats.scale_pair(sources[0].largest)
        sums = accumulate(np.clip(formats.quantise(sources[0].widened(), pair), -127, 127))
        with np.errstate(over="ignore", invalid="ignore"):
            return _finish(sums * (pair[0] * launch.filter_pair[0]) * multiplier + bias, launch.activation)

    return run


def _accumulator(launch: Convolution) -> Callable[[Array], Array]:
    """Exact sums of int8 products, as fp32, from and to `[y, x, channel]` pixels.

    They come from onnxruntime's ConvInteger on unsigned bytes. Its signed kernels saturate on AVX2, and a
    product of fp32 matrices is inexact for filters of over 1,040 weights.
    """
    (source,), kernel, groups, count = launch.sources, launch.kernel, launch.groups, launch.target.channels
    length = source.channels // groups * math.prod(kernel.size)
    filters = formats.unpack_filters(launch.filters, count, count // groups, length)
    unsigned = (filters.view(np.uint8) + _ZERO).reshape(count, *kernel.size, -1).transpose(0, 3, 1, 2)
    b = GraphBuilder()
    x = b.input("x", (1, *source.shape), np.uint8)
    window: dict[str, Any] = {"strides": kernel.strides, "pads": kernel.padding * 2, "group": groups}
    sums = b.op("ConvInteger", b.op("Transpose", x, perm=(0, 3, 1, 2)), unsigned, _ZERO, _ZERO, **window)
    y = b.op("Cast", b.op("Transpose", sums, perm=(0, 2, 3, 1)), to=onnx.TensorProto.FLOAT)
    session = Session(b.build(y), optimise=False)
    return lambda levels: session.run({x: (levels[None] + _ZERO).astype(np.uint8)})[y][0]


def _depthwise(launch: Depthwise) -> Engine:
    channels = launch.target.channels
    shape = (math.prod(launch.kernel.size), channels)
    weights = formats.unpack_rows(np.frombuffer(launch.weights, "<f2"), shape).astype(np.float32)
    bias = np.frombuffer(launch.bias, "<f2")[:channels].astype(np.float32)

    def run(sources: Sequence[Image]) -> Image:
        taps = _taps(_windows(sources[0].widened(), launch.kernel, 0.0))
        return _finish(reduce(np.add, map(np.multiply, taps, weights)) + bias, launch.activation)

    return run


def _pool(launch: Pooling, source: Image) -> Image:
    if launch.reciprocal is None:
        return Image.of(_windows(source.widened(), launch.kernel, -np.inf).max(axis=(2, 3)))
    sums = _windows(source.widened(), launch.kernel, 0.0).sum(axis=(2, 3))
    return Image.of(sums * np.float32(launch.reciprocal))


def _join_phases(launch: JoinPhases, parts: Sequence[Image]) -> Image:
    height, width, channels = launch.target.shape
    rows = np.stack([part.pixels for part in reversed(parts)], axis=1)
    full = rows.reshape(len(rows) * len(parts), -1, channels)
    trimmed = full[launch.trim : launch.trim + height, launch.trim : launch.trim + width]
    return Image.of(trimmed, max(part.largest for part in parts))


def _windows(pixels: Array, kernel: Kernel, fill: float) -> Array:
    """A view `[row, column, y, x, channel]` of every window."""
    if any(kernel.padding):
        pixels = np.pad(pixels, [(side, side) for side in (*kernel.padding, 0)], constant_values=fill)
    windows = sliding_window_view(pixels, kernel.size, axis=(0, 1))
    return np.moveaxis(windows[:: kernel.strides[0], :: kernel.strides[1]], 2, 4)


def _taps(windows: Array) -> Iterator[Array]:
    return (windows[:, :, y, x] for y, x in np.ndindex(windows.shape[2:4]))


def _finish(values: Array, activation: Activation) -> Image:
    match activation.code:
        case ActivationCode.RELU:
            values = np.maximum(values, 0)
        case ActivationCode.RELU6:
            values = np.clip(values, 0, 6)
        case ActivationCode.LEAKY_RELU:
            values = np.where(values < 0, values * np.float32(np.float16(activation.slope)), values)
        case ActivationCode.SIGMOID:
            with np.errstate(over="ignore"):
                values = 1 / (1 + np.exp(-values))
    return Image.of(values)
