"""Bridges for layers with weights and no window."""

import numpy as np

from partita.devices.bm.subgraph import Subgraph
from partita.graph.ir import Node
from partita.graph.operands import has_constant_weights
from partita.graph.partition.device import Refusal


def require_constant_weights(net: Subgraph, node: Node) -> None:
    if not has_constant_weights(net.graph, node):
        raise Refusal("weights are compiled in, so all inputs but the first must be constants")


def fully_connected(net: Subgraph, node: Node) -> None:
    require_constant_weights(net, node)
    matrix, bias = net.graph.constants[node.inputs[1]], net.graph.constants.get(node.input(2))
    if node.attrs.get("transA") or matrix.ndim != 2 or len(net.graph.values[node.inputs[0]].dims) < 2:
        raise Refusal("only rows of the input times a 2-D matrix are bridged")
    matrix = matrix.T if node.attrs.get("transB") else matrix
    if (alpha := node.attrs.get("alpha", 1.0)) != 1:
        matrix = matrix * alpha
    if bias is not None:
        if bias.ndim == 2 and len(bias) != 1:
            raise Refusal("the bias must be the same for every row")
        bias = np.broadcast_to(bias.ravel() * node.attrs.get("beta", 1.0), matrix.shape[1])
    net.add_layer(node, "MatMul", node.inputs[0], matrix, bias)


def batch_norm(net: Subgraph, node: Node) -> None:
    require_constant_weights(net, node)
    source, gamma, beta, mean, variance = node.inputs
    if net.graph.constants[gamma].ndim != 1:
        raise Refusal("batch norm takes one statistic a channel")
    net.add_layer(
        node, "BatchNorm", source, mean, variance, gamma, beta, epsilon=node.attrs.get("epsilon", 1e-5)
    )


BRIDGES = {"Gemm": fully_connected, "MatMul": fully_connected, "BatchNormalization": batch_norm}
