"""A roofline model of the board. No figure in it has been confirmed on hardware: all are assumed."""

import math

from partita.devices.fpga.formats import ELEMENT_ALIGN, FILTER_ALIGN, align, filter_capacity
from partita.devices.fpga.layers import Layer, image_shape
from partita.graph.ir import Graph

_CONVOLUTION_MULTIPLY_ADDS_PER_S = 200e9
_WINDOW_TAPS_PER_S = 16e9  # the depthwise and pooling engines
_MEMORY_BYTES_PER_S = 6e9
_LAUNCH_S = 30e-6
SEGMENT_S = 50e-6
# The fabric shares the board's memory, so a transfer is a copy that pads the rows, and a cache flush.
_COPY_BYTES_PER_S = 3e9
_FLUSH_S = 15e-6


def layer_s(graph: Graph, layer: Layer) -> float:
    """The slower of arithmetic and memory, plus the launches. Alignment padding costs as real work does."""
    height, width, channels = image_shape(graph, layer.target)
    taps, launches = math.prod(layer.kernel.size), 1
    if layer.engine in ("conv", "deconv"):
        phases = layer.kernel.strides[0] if layer.engine == "deconv" else 1
        length = image_shape(graph, layer.sources[0])[2] // layer.groups * taps // phases**2
        rows = layer.groups * align(channels * phases // layer.groups, FILTER_ALIGN)
        multiply_adds = height * width / phases * rows * align(length, ELEMENT_ALIGN)
        compute_s = multiply_adds / _CONVOLUTION_MULTIPLY_ADDS_PER_S
        launches = phases * math.ceil(rows / filter_capacity(length))
    else:
        compute_s = height * width * align(channels, ELEMENT_ALIGN) * taps / _WINDOW_TAPS_PER_S
    elements = sum(math.prod(image_shape(graph, name)) for name in (*layer.sources, layer.target))
    memory_s = (2 * elements + layer.weights.size) / _MEMORY_BYTES_PER_S
    return graph.values[layer.target].dims[0] * (launches * _LAUNCH_S + max(compute_s, memory_s))


def transfer_s(nbytes: int) -> float:
    return _FLUSH_S + nbytes / _COPY_BYTES_PER_S
