"""The modelled cost of a node, from the layers that its bridge adds.

A time is a sum of amounts of work, each at a rate. `benchmarks/bm_cost.py` fits the rates to the compiler's
own time estimates. Those cover neither launches nor transfers, whose figures are assumed.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from partita.devices.bm.subgraph import Tensor
from partita.devices.bm.targets import Target

LAUNCH_S = 150e-6
_TRANSFER_S = 30e-6
_LINK_BYTES_PER_S = 3e9

TERMS = ("layers", "products", "windows", "simple", "hard", "weights", "results", "ports")
"""A count of layers; steps of a lane in four kinds of arithmetic; and elements of three kinds of tensor."""
RATES_PS = {
    ("bm1684", 32): (0, 1980, 7760, 11200, 524000, 63.6, 0, 115),
    ("bm1684x", 32): (238000, 912, 1450, 0, 26500, 57.1, 1.32, 82.2),
    ("bm1684x", 16): (289000, 1580, 2050, 0, 23300, 44.3, 0, 97.4),
    ("bm1684x", 8): (193000, 2000, 1160, 973, 3810, 18.3, 0, 87.8),
    ("bm1688", 32): (630000, 965, 2370, 1850, 48600, 79, 0, 170),
    ("bm1688", 16): (312000, 1570, 813, 0, 28800, 84.3, 5.87, 278),
    ("bm1688", 8): (375000, 544, 287, 1490, 1190, 59.1, 0, 260),
}
"""Picoseconds for one of each term, by chip and bits. A rate of 0 is work that other work hides."""

_LANES_AND_UNITS = {"bm1684": (64, 32), "bm1684x": (64, 16), "bm1688": (32, 4)}
_BITS_AT_ONCE = {"bm1684x": 512, "bm1688": 256}  # of the inputs to a product, below fp32
_FOLDED = {"Reshape", "Relu", "BatchNorm"}  # free, or usually merged into the layer before
_SIMPLE = {"Add", "Sub", "Mul", "MulConst", "Max", "Min", "Abs", "Clip", "LeakyRelu", "PRelu", "HardSigmoid"}
_MOVES = {"Permute", "Slice", "Concat", "Pad", "Upsample"}


def layers_s(layers: Iterable[Tensor], target: Target) -> float:
    return seconds(work(layers, target), target)


def transfer_s(nbytes: int, target: Target) -> float:
    """Between the host and the chip's memory, and between that and the lanes."""
    return _TRANSFER_S + nbytes / _LINK_BYTES_PER_S + seconds(Counter(ports=nbytes // 4), target)


def seconds(amounts: Counter[str], target: Target) -> float:
    rates = RATES_PS[target.chip, target.bits]
    return sum(amounts[term] * rate for term, rate in zip(TERMS, rates, strict=True)) * 1e-12


def work(layers: Iterable[Tensor], target: Target) -> Counter[str]:
    total: Counter[str] = Counter()
    for tensor in layers:
        if tensor.layer not in _FOLDED:
            for term, amount in _amounts(tensor, target):
                total[term] += amount
    return total


def _amounts(tensor: Tensor, target: Target) -> Iterator[tuple[str, int]]:
    operands = [item for item in tensor.operands if item is not None]
    steps = _steps(tensor.dims, target)
    yield "layers", 1
    yield "results", math.prod(tensor.dims)
    yield "weights", sum(math.prod(item.dims) for item in operands if item.weights is not None)
    at_once = _BITS_AT_ONCE[target.chip] // target.bits if target.bits < 32 else 1
    if isinstance(kernel := tensor.attributes.get("kernel_shape"), tuple | list):
        channels = (
            math.prod(operands[1].dims) // (tensor.dims[1] * math.prod(kernel)) if len(operands) > 1 else 1
        )
        if channels == 1:  # a pool, or a depthwise convolution
            yield "windows", steps * math.prod(kernel)
        else:
            yield "products", steps * math.prod(kernel) * math.ceil(channels / at_once)
    elif tensor.layer == "MatMul":
        rows, columns = math.prod(tensor.dims[:-1]), tensor.dims[-1]
        yield "products", _steps((1, columns, rows), target) * math.ceil(operands[0].dims[-1] / at_once)
    elif tensor.layer not in _MOVES and operands:
        simple = tensor.layer in _SIMPLE or (tensor.layer == "Div" and operands[1].weights is not None)
        yield "simple" if simple else "hard", max(steps, _steps(operands[0].dims, target))


def _steps(dims: tuple[int, ...], target: Target) -> int:
    """A lane works on one channel, and each of its units on one pixel. Idle ones save no time."""
    batch, channels, *rest = (*dims, 1)
    lanes, units = _LANES_AND_UNITS[target.chip]
    return batch * math.ceil(channels / lanes) * math.ceil(math.prod(rest) / units)
