"""What the board is told to do: the compiler's output, and all that the simulator sees.

A launch reads and writes activation images, which it knows by number. Each handles one image of a batch.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from partita.devices.fpga.formats import ScalePair
from partita.graph.windows import Pair


class ActivationCode(IntEnum):
    """The driver's own codes."""

    NONE = 0
    RELU = 1
    RELU6 = 2
    LEAKY_RELU = 3
    SIGMOID = 4


@dataclass(frozen=True)
class Activation:
    code: ActivationCode = ActivationCode.NONE
    slope: float = 0.0
    """Of a leaky ReLU. The board keeps it as fp16."""


@dataclass(frozen=True)
class ImageRef:
    number: int
    height: int
    width: int
    channels: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


@dataclass(frozen=True)
class Kernel:
    size: Pair
    strides: Pair
    padding: Pair
    """One number an axis, applied to both sides."""


@dataclass(frozen=True)
class Launch:
    sources: tuple[ImageRef, ...]
    target: ImageRef


@dataclass(frozen=True)
class Convolution(Launch):
    kernel: Kernel
    groups: int
    filters: bytes
    filter_pair: ScalePair
    bias_scale: bytes
    activation: Activation


@dataclass(frozen=True)
class Depthwise(Launch):
    kernel: Kernel
    weights: bytes
    bias: bytes
    activation: Activation


@dataclass(frozen=True)
class Pooling(Launch):
    kernel: Kernel
    reciprocal: np.float16 | None
    """What an average multiplies the window's sum by. None takes the maximum."""


@dataclass(frozen=True)
class Sum(Launch):
    """Two images on the add engine, or one through the bypass engine."""

    activation: Activation


@dataclass(frozen=True)
class JoinChannels(Launch):
    """The ARM core puts the parts of a split convolution side by side."""


@dataclass(frozen=True)
class JoinPhases(Launch):
    """The ARM core interleaves the row phases of a transposed convolution, and trims each side."""

    trim: int
