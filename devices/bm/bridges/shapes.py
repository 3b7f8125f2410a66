"""Bridges for ops that only move data."""

from partita.devices.bm.subgraph import Si32, Subgraph
from partita.graph.ir import Node
from partita.graph.partition.device import Refusal


def reshape(net: Subgraph, node: Node) -> None:
    net.add_layer(node, "Reshape", node.inputs[0], shape=net.graph.values[node.outputs[0]].dims)


def transpose(net: Subgraph, node: Node) -> None:
    if (rank := len(net.graph.values[node.inputs[0]].dims)) != 4:
        raise Refusal(f"only 4-D transposes are bridged, so a {rank}-D one runs on the host")
    net.add_layer(node, "Permute", node.inputs[0], order=node.attrs.get("perm", (3, 2, 1, 0)))


def concat(net: Subgraph, node: Node) -> None:
    if any(name in net.graph.constants for name in node.inputs):
        raise Refusal("Concat is bridged for computed inputs only")
    rank = len(net.graph.values[node.outputs[0]].dims)
    net.add_layer(node, "Concat", *node.inputs, axis=Si32(node.attrs["axis"] % rank))


BRIDGES = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), reshape),
    "Transpose": transpose,
    "Concat": concat,
}
