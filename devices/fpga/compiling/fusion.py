"""Growing a layer over the nodes that follow it.

- Batch norm and constant arithmetic go into the scale and bias of any layer that has weights.
- One activation ends a layer that has weights, or an add.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from partita.devices.fpga.activations import activation_of
from partita.devices.fpga.launches import ActivationCode
from partita.devices.fpga.layers import FpgaLayer, first_layer
from partita.graph.ir import Graph, Node
from partita.graph.operands import channel_affine


def layers_from(graph: Graph, node: Node) -> Iterator[FpgaLayer]:
    """Every layer that starts at `node`, shortest first. Raises `Refusal` if there is none."""
    layer: FpgaLayer | None = first_layer(graph, node)
    while layer is not None:
        yield layer
        layer = _grow(graph, layer)


def _grow(graph: Graph, layer: FpgaLayer) -> FpgaLayer | None:
    node = graph.follower(layer.nodes[-1])
    if node is None or layer.engine in ("max", "average") or layer.activation.code != ActivationCode.NONE:
        return None
    nodes = (*layer.nodes, node)
    if (activation := activation_of(graph, node)) is not None:
        return replace(layer, nodes=nodes, activation=activation)
    if layer.engine == "sum" or (affine := channel_affine(graph, node)) is None:
        return None
    scale, shift = affine
    with np.errstate(all="ignore"):
        grown = replace(layer, nodes=nodes, scale=layer.scale * scale, bias=layer.bias * scale + shift)
    return grown if grown.fits else None
