"""Reading a node's constant operands, in the same way at every opset."""

import math

from partita.graph.ir import Graph, Node


def has_constant_weights(graph: Graph, node: Node) -> bool:
    """Whether the first input is computed, and all the others are constants."""
    return node.inputs[0] not in graph.constants and all(n in graph.constants for n in node.inputs[1:] if n)


def clip_bounds(graph: Graph, node: Node) -> tuple[float, float] | None:
    """A Clip's lower and upper bounds, or None unless both are constant numbers."""
    bounds = [node.attrs.get("min", -math.inf), node.attrs.get("max", math.inf)]
    for side, name in enumerate(node.inputs[1:]):
        if name in graph.constants and graph.constants[name].size == 1:
            bounds[side] = float(graph.constants[name].item())
        elif name:
            return None
    return bounds[0], bounds[1]


def reduced_axes(graph: Graph, node: Node) -> tuple[int, ...] | None:
    """A reduction's axes, sorted and counted from 0, or None if they are computed at run time."""
    if node.input(1) and node.input(1) not in graph.constants:
        return None
    axes = graph.constants[node.input(1)].tolist() if node.input(1) else node.attrs.get("axes", [])
    rank = len(graph.values[node.inputs[0]].dims)
    if not axes and not node.attrs.get("noop_with_empty_axes"):
        axes = range(rank)
    return tuple(sorted(axis % rank for axis in axes))
