"""The oracle for the simulator: each launch in plain numpy, with every index written out.

It shares no code with the packers or the simulator, and it asserts each limit of the engines.
"""

import numpy as np

from partita.devices.fpga.compiling.compiler import compile_segment
from partita.devices.fpga.launches import Convolution, Depthwise, Pooling, Region
from partita.devices.fpga.running.executable import FpgaExecutable
from partita.devices.fpga.running.simulator import Simulator

f32 = np.float32


def commands_of(segment):
    return [command for routine in compile_segment(segment).routines for command in routine.commands]


def up(count, multiple):
    return (count + multiple - 1) // multiple * multiple


def read_image(memory, image):
    """Its pixels as fp32, and its scale pair."""
    y, x, c = np.indices(image.shape)
    row = up(image.width * image.channels, 16)
    halves, pair = (
        memory[image.offset :].view("<f2"),
        memory[image.offset + 2 * image.height * row :].view("<f4"),
    )
    return f32(halves[y * row + x * image.channels + c]), pair[:2]


def taps(pixels, launch, fill):
    """For each cell of the kernel, the pixels under it in every window."""
    (height, width), (down, across), (top, left) = vars(launch.kernel).values()
    padded = np.pad(pixels, [(top, top), (left, left), (0, 0)], constant_values=fill)
    for y in range(height):
        for x in range(width):
            yield padded[
                y : len(padded) - height + y + 1 : down, x : padded.shape[1] - width + x + 1 : across
            ]


def convolve(launch, pixels, pair, weights):
    (height, width), channels = launch.kernel.size, pixels.shape[2]
    reads, each = channels // launch.groups, launch.target.channels // launch.groups
    length = up(reads * height * width, 16)
    assert launch.groups * up(each, 32) <= min(2048, 32 * (2048 // (length // 16)))
    assert (up(channels * width, 16) // 16 + 1) * height <= 2048
    assert pixels.shape[1] > 1 or channels <= 2047

    scaled = pixels * pair[1]
    levels = np.clip(np.trunc(np.where(scaled < 0, scaled - f32(0.5), scaled + f32(0.5))), -127, 127)
    n, e = np.arange(launch.target.channels), np.arange(reads * height * width)[:, None]
    r = n // each * up(each, 32) + n % each
    t = 32 * (r // 32) + 16 * (r // 4 % 2) + 4 * (r % 32 // 8) + r % 4
    filters = weights[launch.filters :].view(np.int8)[
        t // 2 * 2 * length + e // 16 * 32 + t % 2 * 16 + e % 16
    ]
    sums = np.zeros(launch.target.shape, np.int64)
    for tap, under in enumerate(taps(np.int64(levels), launch, 0)):
        for g in range(launch.groups):
            own = slice(g * each, (g + 1) * each)
            sums[..., own] += (
                under[..., g * reads : (g + 1) * reads] @ filters[tap * reads : (tap + 1) * reads, own]
            )

    u, table = n // each * up(each, 8) + n % each, weights[launch.bias_scale :].view("<f4")
    bias, multiplier = table[8 * (u // 4) + u % 4], table[8 * (u // 4) + u % 4 + 4]
    return f32(sums) * (pair[0] * weights[launch.filter_pair :].view("<f4")[0]) * multiplier + bias


def interpret(launch, sources, weights):
    """The target's pixels, from what `read_image` gives for each source."""
    pixels, pair = sources[0]
    channels = pixels.shape[2]
    if isinstance(launch, Pooling):
        assert up(launch.kernel.size[1] * channels, 16) * launch.kernel.size[0] <= 131072
        if launch.reciprocal is None:
            return np.float16(np.max(list(taps(pixels, launch, -np.inf)), axis=0))
        return np.float16(f32(sum(taps(np.float64(pixels), launch, 0))) * f32(np.float16(launch.reciprocal)))
    if isinstance(launch, Convolution):
        y = convolve(launch, pixels, pair, weights)
    elif isinstance(launch, Depthwise):
        halves, y = weights[launch.weights :].view("<f2"), f32(0)
        for tap, under in enumerate(taps(pixels, launch, 0)):
            y = y + under * f32(halves[tap * up(channels, 16) :][:channels])
        y = y + f32(weights[launch.bias :].view("<f2")[:channels])
    else:
        assert len(sources) == 2 or pixels.size <= 2**21
        y = sum(source for source, _ in sources)
    with np.errstate(over="ignore"):
        leaky = np.where(y < 0, y * f32(np.float16(launch.activation.slope)), y)
        by_code = [y, np.maximum(y, 0), np.clip(y, 0, 6), leaky, 1 / (1 + np.exp(-np.float64(y)))]
    return np.float16(by_code[launch.activation.code])


class CheckedSimulator(Simulator):
    """Holds each launch to the interpreter, on the same input bytes."""

    launches = 0

    def launch(self, launch, buffers):
        sources = [read_image(buffers[image.region].on_board, image) for image in launch.sources]
        right = interpret(launch, sources, buffers[Region.WEIGHTS].on_board)
        super().launch(launch, buffers)
        found, pair = read_image(buffers[launch.target.region].on_board, launch.target)
        assert right.shape == found.shape
        assert (np.abs(found - right) <= np.spacing(np.abs(right))).all()
        largest = np.abs(found).max() or f32(127)
        assert tuple(pair) == (largest / f32(127), f32(127) / largest)
        self.launches += 1


def on_driver(device, driver):
    """Make a device run its segments through another driver."""
    device.compile = lambda segment: FpgaExecutable(segment, compile_segment(segment), driver)
    return device
