"""Bridges for activations and arithmetic."""

import numpy as np

from partita.devices.bm.subgraph import Operand, Si32, Subgraph
from partita.graph.ir import Node
from partita.graph.operands import clip_bounds
from partita.graph.partition.device import Refusal


def activation(net: Subgraph, node: Node) -> None:
    net.add_layer(node, node.op, node.inputs[0])


def leaky_relu(net: Subgraph, node: Node) -> None:
    net.add_layer(node, "LeakyRelu", node.inputs[0], alpha=node.attrs.get("alpha", 0.01))


def clip(net: Subgraph, node: Node) -> None:
    bounds = clip_bounds(net.graph, node)
    if bounds is None:
        raise Refusal("Clip's bounds must be constants")
    limit = float(np.finfo(np.float32).max)
    net.add_layer(node, "Clip", node.inputs[0], min=max(bounds[0], -limit), max=min(bounds[1], limit))


def softmax(net: Subgraph, node: Node) -> None:
    rank, one_axis = len(net.graph.values[node.inputs[0]].dims), net.graph.opset >= 13
    axis = node.attrs.get("axis", -1 if one_axis else 1) % rank
    if not one_axis and axis != rank - 1:
        raise Refusal("before opset 13 Softmax spans all axes from its own on, and the layer spans one")
    if net.graph.values[node.inputs[0]].dims[axis] == 1:
        raise Refusal("the compiler can give wrong numbers for a softmax over a single element")
    net.add_layer(node, "Softmax", node.inputs[0], axis=Si32(axis))


def arithmetic(net: Subgraph, node: Node) -> None:
    graph, result = net.graph, net.graph.values[node.outputs[0]].dims
    shapes = [graph.values[name].dims for name in graph.variables(node)]
    if result not in shapes or any(len(shape) != len(result) for shape in shapes):
        raise Refusal("computed operands must have the result's rank, and one of them its shape")
    operands: list[Operand] = [
        name
        if (array := graph.constants.get(name)) is None
        else np.array(array, ndmin=len(result), copy=None)
        for name in node.inputs
    ]
    net.add_layer(node, node.op, *operands)


BRIDGES = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh"), activation),
    **dict.fromkeys(("Add", "Sub", "Mul"), arithmetic),
    "LeakyRelu": leaky_relu,
    "Clip": clip,
    "Softmax": softmax,
}
