"""Reading and writing activation images in a buffer's bytes."""

import math

import numpy as np

from partita.devices.fpga import formats
from partita.devices.fpga.launches import PAIR_BYTES, Image
from partita.graph.ir import Array


def pixels(memory: Array, image: Image) -> Array:
    """A view `[y, x, channel]`."""
    return formats.unpack_rows(_rows(memory, image), image.shape)


def pair_at(memory: Array, offset: int) -> Array:
    return memory[offset : offset + PAIR_BYTES].view("<f4")


def largest(halves: Array) -> float:
    """The largest magnitude, or NaN if there is one."""
    # Without its sign bit an fp16 sorts as an integer, and numpy is far quicker on those.
    return float((halves.view("<u2") & 0x7FFF).max().view(np.float16))


def store(memory: Array, image: Image, halves: Array, magnitude: float | None = None) -> None:
    """Write fp16 pixels and their scale pair, which starts with infinity if a pixel is not finite."""
    rows, length = _rows(memory, image), image.width * image.channels
    rows[:, :length] = halves.reshape(image.height, length)
    rows[:, length:] = 0
    magnitude = largest(rows) if magnitude is None else magnitude
    pair_at(memory, image.pair_offset)[:] = formats.scale_pair(
        math.inf if math.isnan(magnitude) else magnitude
    )


def _rows(memory: Array, image: Image) -> Array:
    return memory[image.offset : image.pair_offset].view("<f2").reshape(image.height, -1)
