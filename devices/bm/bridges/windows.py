"""Bridges for convolution and pooling."""

from partita.devices.bm.bridges.registry import constant, register_bridge
from partita.devices.bm.subgraph import Attribute, Subgraph
from partita.graph.ir import Node
from partita.graph.partition.device import Refusal
from partita.graph.windows import Window, gives_output, made_whole, window_of


def _window(net: Subgraph, node: Node) -> Window:
    if (rank := len(net.dims(node.inputs[0]))) != 4:
        raise Refusal(f"only windows over 4-D images are bridged, and this input is {rank}-D")
    if min((window := window_of(net.graph, node)).pads) < 0:
        raise Refusal(f"padding cannot be negative, and this has {window.pads}")
    return window


def _geometry(window: Window) -> dict[str, Attribute]:
    return {"kernel_shape": window.kernel, "strides": window.strides, "pads": window.pads}


@register_bridge("Conv")
def convolution(net: Subgraph, node: Node) -> None:
    window, operands = _window(net, node), (node.inputs[0], constant(net, node, 1), constant(net, node, 2))
    groups = node.attrs.get("group", 1)
    net.add_layer(node, "Conv", *operands, **_geometry(window), group=groups, dilations=window.dilations)


@register_bridge("ConvTranspose")
def transposed_convolution(net: Subgraph, node: Node) -> None:
    window, groups = _window(net, node), node.attrs.get("group", 1)
    filters, bias = constant(net, node, 1), constant(net, node, 2)
    assert filters is not None
    source, result = net.dims(node.inputs[0])[2:], net.dims(node.outputs[0])[2:]
    whole = [(source[i] - 1) * window.strides[i] + window.span(i) for i in (0, 1)]
    extra = [result[i] - (whole[i] - window.before[i] - window.after[i]) for i in (0, 1)]
    if any(pad >= window.span(index % 2) for index, pad in enumerate(window.pads)):
        raise Refusal(
            "the compiler gives wrong numbers when a transposed convolution's padding reaches its kernel"
        )
    inputs, outputs = filters.shape[:2]
    depthwise = (groups, outputs) == (inputs, 1)
    if net.target.chip == "bm1684" and (window.dilations[1] > 1 or not (groups == 1 or depthwise)):
        raise Refusal("the BM1684 gets transposed convolutions wrong in groups, or dilated across")
    by_group = filters.reshape(groups, inputs // groups, outputs, *window.kernel).swapaxes(1, 2)
    operands = (node.inputs[0], net.view(by_group, (outputs, inputs, *window.kernel)), bias)
    attributes = _geometry(window) | {"group": groups, "dilations": window.dilations}
    net.add_layer(node, "Deconv", *operands, **attributes, output_padding=extra)


@register_bridge("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
def pooling(net: Subgraph, node: Node) -> None:
    window = _window(net, node)
    if window.dilations != (1, 1):
        raise Refusal("pooling is bridged with no dilation")
    counts_padding = bool(node.attrs.get("count_include_pad")) and any(window.pads)
    if not gives_output(net.graph, node, window):  # ceil_mode: the last windows hang over the edge
        window = made_whole(net.graph, node, window)
        if counts_padding:
            raise Refusal("an average is bridged with ceil_mode or with counted padding, not both")
    if any(pad >= side for pad, side in zip(window.pads, window.kernel * 2, strict=True)):
        raise Refusal("a window lies wholly in the padding")
    layer = "MaxPool" if "Max" in node.op else "AvgPool"
    net.add_layer(node, layer, node.inputs[0], **_geometry(window), count_include_pad=counts_padding)
