"""Compute deep 3x3 convolutions with two thirds of the multiplications, by Winograd's F(2, 3) down the rows.

Four rows d0..d3 and the filter's rows g0..g2 give two rows of output from four 1x3 convolutions, not six:

    a = (d1 + d2) * (g0 + g1 + g2) / 2        even = a + b + (d0 - d2) * g0
    b = (d2 - d1) * (g0 - g1 + g2) / 2        odd  = a - b + (d3 - d1) * g2

The sums of rows and the change of sign are depthwise convolutions, which keeps them in a runtime's blocked
layout. They cost as much as is saved unless the layer has many channels.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from partita.graph.ir import Array, Graph, Node, Value, unique_name
from partita.graph.operands import channel_affine, is_image_convolution
from partita.graph.passes.remove_dead_nodes import remove_dead_nodes
from partita.graph.windows import Window, window_of

_FEWEST_CHANNELS = 256  # 128 about breaks even
_FEWEST_ROWS = 6
_WINDOW = Window((3, 3), before=(1, 1), after=(1, 1))
_SLICE_BY_INPUTS_SINCE = 10  # the opset


def share_row_products(graph: Graph) -> Graph:
    wanted = [node for node in graph.nodes if _gains(graph, node)]
    if not wanted or graph.opset < _SLICE_BY_INPUTS_SINCE:
        return graph
    expansion = _Expansion(graph)
    new: dict[Node, list[Node]] = {}
    for conv in wanted:
        weights, last = graph.constants[conv.inputs[1]], conv
        bias = graph.constants.get(conv.input(2), np.zeros(len(weights)))
        # A runtime could no longer fold the norm that follows.
        if (after := graph.follower(conv)) and (affine := channel_affine(graph, after)):
            weights, bias, last = (
                weights * affine[0].reshape(-1, 1, 1, 1),
                bias * affine[0] + affine[1],
                after,
            )
        new |= {last: [], conv: expansion.of(conv, weights, bias, last.outputs[0])}
    nodes = tuple(item for node in graph.nodes for item in new.get(node, [node]))
    return remove_dead_nodes(
        replace(graph, nodes=nodes, values=expansion.values, constants=expansion.constants)
    )


def _gains(graph: Graph, node: Node) -> bool:
    return (
        is_image_convolution(graph, node)
        and node.attrs.get("group", 1) == 1
        and min(graph.values[node.inputs[1]].dims[:2]) >= _FEWEST_CHANNELS
        and graph.values[node.inputs[0]].dims[2] >= _FEWEST_ROWS
        and window_of(graph, node) == _WINDOW
    )


class _Expansion:
    def __init__(self, graph: Graph) -> None:
        self.values, self.constants = dict(graph.values), dict(graph.constants)
        self._taken = {*graph.values, *(node.name for node in graph.nodes)}

    def of(self, conv: Node, weights: Array, bias: Array, result: str) -> list[Node]:
        nodes: list[Node] = []
        batch, reads, height, width = self.values[conv.inputs[0]].dims
        spare_row, (g0, g1, g2) = height % 2, np.split(weights, 3, axis=2)

        def op(kind: str, *inputs: str | Array, **attributes: Any) -> str:
            names = tuple(x if isinstance(x, str) else self._value(conv, x) for x in inputs)
            name, given = (
                self._value(conv),
                (onnx.helper.make_attribute(*item) for item in attributes.items()),
            )
            nodes.append(Node(name, kind, names, (name,), tuple(given)))
            return name

        def product(rows: list[int], *operands: Array) -> str:
            taps = np.tile(np.array(rows, float).reshape(4, 1), (reads, 1, 1, 1))
            mixed = op(
                "Conv", conv.inputs[0], taps, group=reads, strides=[2, 1], pads=[1, 0, 1 + spare_row, 0]
            )
            return op("Conv", mixed, *operands, pads=[0, 1, 0, 1])

        a, b = product([0, 1, 1, 0], (g0 + g1 + g2) / 2, bias), product([0, -1, 1, 0], (g0 - g1 + g2) / 2)
        minus_b = op("Conv", b, -np.ones((len(weights), 1, 1, 1)), group=len(weights))
        even = op("Add", product([1, 0, -1, 0], g0), op("Add", a, b))
        odd = op("Add", product([0, -1, 0, 1], g2), op("Add", minus_b, a))
        # Side by side, each even row is followed in memory by its odd one.
        rows = op("Reshape", op("Concat", even, odd, axis=3), np.array([batch, len(weights), -1, width]))
        if spare_row:
            op("Slice", rows, *np.array([[0], [height], [2]]))
        nodes[-1] = replace(nodes[-1], outputs=(result,))
        return nodes

    def _value(self, conv: Node, data: Array | None = None) -> str:
        name = unique_name(f"{conv.name}/rows", self._taken)
        self.values[name] = Value(name, np.dtype(np.float32))
        if data is not None:
            self.constants[name] = data.astype(np.float32 if data.dtype.kind == "f" else np.int64)
            self.values[name] = Value.of(name, self.constants[name])
        return name
