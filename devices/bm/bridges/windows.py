"""Bridges for convolution and pooling."""

from partita.devices.bm.bridges.linear import require_constant_weights
from partita.devices.bm.subgraph import Attribute, Subgraph
from partita.graph.ir import Node
from partita.graph.partition.device import Refusal
from partita.graph.windows import Window, gives_output, window_of


def _window(net: Subgraph, node: Node) -> Window:
    if (rank := len(net.graph.values[node.inputs[0]].dims)) != 4:
        raise Refusal(f"only windows over 4-D images are bridged, and this input is {rank}-D")
    return window_of(net.graph, node)


def _geometry(window: Window) -> dict[str, Attribute]:
    return {"kernel_shape": window.kernel, "strides": window.strides, "pads": window.pads}


def convolution(net: Subgraph, node: Node) -> None:
    require_constant_weights(net, node)
    window, operands = _window(net, node), (*node.inputs[:2], node.input(2))
    groups = node.attrs.get("group", 1)
    net.add_layer(node, "Conv", *operands, **_geometry(window), group=groups, dilations=window.dilations)


def transposed_convolution(net: Subgraph, node: Node) -> None:
    require_constant_weights(net, node)
    window = _window(net, node)
    if node.attrs.get("group", 1) != 1 or window.dilations != (1, 1):
        raise Refusal("a transposed convolution is bridged with one group and no dilation")
    if not gives_output(net.graph, node, window):
        raise Refusal("a transposed convolution is bridged with no output padding")
    if any(pad >= side for pad, side in zip(window.pads, window.kernel * 2, strict=True)):
        raise Refusal(
            "the compiler gives wrong numbers when a transposed convolution's padding reaches its kernel"
        )
    weights = net.graph.constants[node.inputs[1]].swapaxes(0, 1)
    operands = (node.inputs[0], weights, node.input(2))
    net.add_layer(node, "Deconv", *operands, **_geometry(window), group=1, dilations=(1, 1))


def pooling(net: Subgraph, node: Node) -> None:
    window = _window(net, node)
    if window.dilations != (1, 1) or not gives_output(net.graph, node, window):
        raise Refusal("pooling is bridged with no dilation and no partial windows (ceil_mode)")
    layer = "MaxPool" if "Max" in node.op else "AvgPool"
    counts_padding = bool(node.attrs.get("count_include_pad"))
    net.add_layer(node, layer, node.inputs[0], **_geometry(window), count_include_pad=counts_padding)


BRIDGES = {
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), pooling),
}
