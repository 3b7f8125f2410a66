"""What an engine can apply to its own result: a scale and shift of each channel, and an activation."""

import numpy as np

from partita.devices.fpga.launches import Activation, ActivationCode
from partita.graph.ir import Array, Graph, Node
from partita.graph.operands import clip_bounds, has_constant_weights


def channel_affine(graph: Graph, node: Node) -> tuple[Array, Array] | None:
    """`(scale, shift)` if the node computes `x * scale + shift` with one constant of each a channel."""
    operands = [name for name in node.inputs if name not in graph.constants]
    if node.domain or len(operands) != 1 or len(node.writes) != 1:
        return None
    dims = graph.values[operands[0]].dims
    is_first = operands[0] == node.inputs[0]
    if node.op == "BatchNormalization" and is_first:
        gamma, beta, mean, variance = (graph.constants[name].astype(np.float64) for name in node.inputs[1:])
        if gamma.shape != dims[1:2]:
            return None
        with np.errstate(all="ignore"):  # a layer whose numbers are not finite is refused
            scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
            return scale, beta - mean * scale
    if node.op not in ("Add", "Sub", "Mul", "Div") or graph.values[node.outputs[0]].dims != dims:
        return None
    constant = graph.constants[node.inputs[1 if is_first else 0]]
    aligned = (1,) * (len(dims) - constant.ndim) + constant.shape
    if constant.size != aligned[1]:
        return None
    ones, zeros = np.ones(dims[1]), np.zeros(dims[1])
    each = ones * constant.ravel()
    match node.op:
        case "Add":
            return ones, each
        case "Sub":
            return (ones, -each) if is_first else (-ones, each)
        case "Mul":
            return each, zeros
        case _:
            return (1 / each, zeros) if is_first and each.all() else None


def activation_of(graph: Graph, node: Node) -> Activation | None:
    match node.domain, node.op:
        case "", "Relu":
            return Activation(ActivationCode.RELU)
        case "", "Clip" if clip_bounds(graph, node) == (0, 6):
            return Activation(ActivationCode.RELU6)
        case "", "LeakyRelu":
            return _leaky(np.array(node.attrs.get("alpha", 0.01)))
        case "", "PRelu" if has_constant_weights(graph, node):
            return _leaky(graph.constants[node.inputs[1]])
        case "", "Sigmoid":
            return Activation(ActivationCode.SIGMOID)
    return None


def _leaky(slopes: Array) -> Activation | None:
    slope = float(slopes.flat[0])
    is_one_half = (slopes == slope).all() and abs(slope) <= np.finfo(np.float16).max
    return Activation(ActivationCode.LEAKY_RELU, slope) if is_one_half else None
