"""Turning a segment's layers into launches and byte images."""

import math
from dataclasses import dataclass, replace

import numpy as np

from partita.devices.fpga import formats
from partita.devices.fpga.formats import BIAS_ALIGN, ELEMENT_ALIGN, FILTER_ALIGN, FilterImage, align
from partita.devices.fpga.fusion import layers_from
from partita.devices.fpga.launches import (
    Convolution,
    Depthwise,
    ImageRef,
    JoinChannels,
    JoinPhases,
    Kernel,
    Launch,
    Pooling,
    Sum,
)
from partita.devices.fpga.layers import Layer, image_shape
from partita.graph.ir import Array, Graph
from partita.graph.partition.segment import Segment


@dataclass(frozen=True)
class Program:
    launches: tuple[Launch, ...]
    origins: tuple[tuple[str, ...], ...]
    """For each launch, the names of the nodes that it computes."""
    images: dict[str, ImageRef]
    """By value name."""


def compile_segment(segment: Segment) -> Program:
    compiler = _Compiler(segment.model)
    for name in segment.inputs:
        compiler.image_of(name)
    origins: list[tuple[str, ...]] = []
    for group in segment.groups:
        compiler.add(next(x for x in layers_from(segment.model, group.nodes[0]) if x.nodes == group.nodes))
        origins += [tuple(node.name for node in group.nodes)] * (len(compiler.launches) - len(origins))
    return Program(tuple(compiler.launches), tuple(origins), compiler.images)


class _Compiler:
    def __init__(self, graph: Graph) -> None:
        self.launches: list[Launch] = []
        self.images: dict[str, ImageRef] = {}
        self._graph = graph
        self._count = 0

    def image_of(self, value: str) -> ImageRef:
        if value not in self.images:
            self.images[value] = self._new_image(*image_shape(self._graph, value))
        return self.images[value]

    def add(self, layer: Layer) -> None:
        sources, target = tuple(map(self.image_of, layer.sources)), self.image_of(layer.target)
        match layer.engine:
            case "conv":
                weights, scale = _scale_each_filter(layer.weights, layer.scale, axis=0)
                filters = formats.pack_conv(weights, layer.groups)
                self._convolve(replace(layer, scale=scale), filters, sources[0], target)
            case "deconv":
                self._deconvolve(layer, sources[0], target)
            case "depthwise":
                weights = formats.pack_depthwise(layer.weights * layer.scale.reshape(-1, 1, 1, 1))
                bias = formats.pack_rows(layer.bias.astype("<f2")[None])
                self.launches.append(
                    Depthwise(sources, target, layer.kernel, bytes(weights), bytes(bias), layer.activation)
                )
            case "max" | "average":
                reciprocal = None if layer.engine == "max" else np.float16(1 / math.prod(layer.kernel.size))
                self.launches.append(Pooling(sources, target, layer.kernel, reciprocal))
            case "sum":
                self.launches.append(Sum(sources, target, layer.activation))

    def _new_image(self, height: int, width: int, channels: int) -> ImageRef:
        self._count += 1
        return ImageRef(self._count, height, width, channels)

    def _convolve(self, layer: Layer, filters: FilterImage, source: ImageRef, target: ImageRef) -> None:
        """One launch, or one for each division of an ungrouped layer that has too many filters."""
        each = filters.per_division
        table = formats.pack_bias_scale(layer.bias, layer.scale, each)
        whole = Convolution(
            (source,),
            target,
            layer.kernel,
            layer.groups,
            filters.data,
            filters.scale_pair,
            bytes(table),
            layer.activation,
        )
        if layer.groups > 1 or target.channels <= each:
            self.launches.append(whole)
            return
        row_bytes = align(source.channels * math.prod(layer.kernel.size), ELEMENT_ALIGN)
        parts = []
        for first in range(0, target.channels, each):
            count = min(each, target.channels - first)
            parts.append(self._new_image(target.height, target.width, count))
            data = filters.data[first * row_bytes : (first + align(count, FILTER_ALIGN)) * row_bytes]
            entries = table[2 * first : 2 * (first + align(count, BIAS_ALIGN))]
            self.launches.append(replace(whole, target=parts[-1], filters=data, bias_scale=bytes(entries)))
        self.launches.append(JoinChannels(tuple(parts), target))

    def _deconvolve(self, layer: Layer, source: ImageRef, target: ImageRef) -> None:
        """A convolution for each phase of rows, with the phases of columns stacked as its channels."""
        side, stride, padding = layer.kernel.size[0], layer.kernel.strides[0], layer.kernel.padding[0]
        taps, border = side // stride, (side - padding - 1) // stride
        weights, scale = _scale_each_filter(layer.weights, layer.scale, axis=1)
        filters = formats.pack_deconv(weights, stride)
        phase = replace(
            layer,
            kernel=Kernel((taps, taps), (1, 1), (border, border)),
            scale=np.tile(scale, stride),
            bias=np.tile(layer.bias, stride),
        )
        grown, nbytes = 2 * border - taps + 1, len(filters.data) // stride
        parts = []
        for start in range(0, len(filters.data), nbytes):
            parts.append(
                self._new_image(source.height + grown, source.width + grown, stride * target.channels)
            )
            self._convolve(
                phase, replace(filters, data=filters.data[start : start + nbytes]), source, parts[-1]
            )
        self.launches.append(JoinPhases(tuple(parts), target, padding % stride))


def _scale_each_filter(weights: Array, scale: Array, axis: int) -> tuple[Array, Array]:
    """Move each filter's largest magnitude into its multiplier, so that every filter spans all of int8.

    The format has one scale for the whole tensor, which would leave small filters a few levels each.
    """
    largest = np.abs(weights).max(axis=tuple(i for i in range(4) if i != axis), keepdims=True)
    largest[largest == 0] = 1
    return weights / largest, scale * largest.ravel()
