"""Bridges for matrix products."""

import math

import numpy as np

from partita.devices.bm.bridges.arithmetic import combine, scale
from partita.devices.bm.bridges.registry import register_bridge
from partita.devices.bm.bridges.shapes import permute
from partita.devices.bm.subgraph import Operand, Subgraph
from partita.graph.ir import Node
from partita.graph.partition.device import Refusal


def _require_computed_rows(net: Subgraph, node: Node) -> None:
    if node.inputs[0] in net.graph.constants:
        raise Refusal("the left side of a product must be computed")


@register_bridge("MatMul")
def matrix_product(net: Subgraph, node: Node) -> None:
    _require_computed_rows(net, node)
    left, right = (net.dims(name) for name in node.inputs)
    left, right = (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right
    if math.prod(right[:-2]) == 1:
        right = right[-2:]
    elif left[:-2] != right[:-2]:
        raise Refusal("the right side must be one matrix, or have the left side's batch dimensions")
    sides = net.view(node.inputs[0], left), net.view(node.inputs[1], right)
    net.define(node.outputs[0], net.layer("MatMul", (*left[:-1], right[-1]), *sides, None))


@register_bridge("Gemm")
def fully_connected(net: Subgraph, node: Node) -> None:
    _require_computed_rows(net, node)
    if len(net.dims(node.inputs[0])) != 2:
        raise Refusal("Gemm is bridged for a 2-D input")

    def side(name: str, transposed: bool) -> Operand:
        if not transposed:
            return name
        return net.graph.constants[name].T if name in net.graph.constants else permute(net, name, (1, 0))

    sides = (
        side(node.inputs[0], node.attrs.get("transA", False)),
        side(node.inputs[1], node.attrs.get("transB", False)),
    )
    dims, alpha, beta = net.dims(node.outputs[0]), node.attrs.get("alpha", 1.0), node.attrs.get("beta", 1.0)
    term, bias = node.input(2), net.graph.constants.get(node.input(2))
    if bias is not None and alpha == 1 and bias.shape[:-1] in ((), (1,)):
        return net.add_layer(node, "MatMul", *sides, np.broadcast_to(bias.ravel() * beta, dims[1]))
    result = scale(net, net.layer("MatMul", dims, *sides, None), alpha)
    if term:
        result = combine(net, "Add", result, scale(net, term, beta) if bias is None else bias * beta)
    return net.define(node.outputs[0], result)
