"""Which nodes the FPGA's engines can start a layer at, and the limit that each of the others breaks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from partita.devices.fpga.formats import ELEMENT_ALIGN, FILTER_ALIGN, LONGEST_FILTER, align, filter_capacity
from partita.devices.fpga.launches import Activation, ActivationCode, Kernel
from partita.devices.fpga.tails import channel_affine
from partita.graph.ir import Array, Graph, Node
from partita.graph.operands import has_constant_weights, reduced_axes
from partita.graph.partition.device import Refusal, require_static_float32
from partita.graph.windows import gives_output, window_of

# Limits read from the host code of Paddle-Lite.
_LINE_BUFFER_BLOCKS = 2048
_LONGEST_FC_INPUT = 16384
_MOST_CHANNELS_AT_WIDTH_1 = 2047
_POOL_BUFFER_ELEMENTS = 131072
_LONGEST_GLOBAL_POOL_SIDE = 255
_MOST_BYPASS_ELEMENTS = 1 << 21

Engine = Literal["conv", "deconv", "depthwise", "max", "average", "sum"]
_POINT = Kernel((1, 1), (1, 1), (0, 0))


@dataclass(frozen=True)
class Layer:
    """What one engine computes for a run of nodes: `activation(engine(sources) * scale + bias)`."""

    engine: Engine
    nodes: tuple[Node, ...]
    sources: tuple[str, ...]
    kernel: Kernel = _POINT
    groups: int = 1
    weights: Array = field(default_factory=lambda: np.empty(0, np.float32))
    scale: Array = field(default_factory=lambda: np.empty(0))
    bias: Array = field(default_factory=lambda: np.empty(0))
    activation: Activation = field(default_factory=Activation)

    @property
    def target(self) -> str:
        return self.nodes[-1].outputs[0]

    @property
    def fits(self) -> bool:
        """Whether its numbers fit the precision that they are stored in."""
        limit = np.finfo(np.float16 if self.engine == "depthwise" else np.float32).max
        weights = (
            self.weights * self.scale.reshape(-1, 1, 1, 1) if self.engine == "depthwise" else self.weights
        )
        return all(bool((np.abs(part) <= limit).all()) for part in (weights, self.bias, self.scale))


def image_shape(graph: Graph, name: str) -> tuple[int, int, int]:
    """Height, width and channels of one image of a value. A vector is a 1x1 image."""
    _, channels, height, width = (*graph.values[name].dims, 1, 1)[:4]
    return height, width, channels


def first_layer(graph: Graph, node: Node) -> Layer:
    """The shortest layer that starts at `node`. Raises `Refusal` if there is none."""
    if node.op == "Transpose":
        rank = len(graph.values[node.inputs[0]].dims)
        raise Refusal(f"the fabric cannot permute, so a {rank}-D transpose runs on the host")
    if node.domain or node.op not in _READERS:
        raise Refusal(f"no engine computes {node.op}")
    require_static_float32(graph, node)
    for name in (*graph.variables(node), *node.writes):
        if (rank := len(graph.values[name].dims)) not in (2, 4):
            raise Refusal(f"{name!r} is {rank}-D, and the engines take 4-D images or 2-D vectors")
    if len(node.writes) != 1:
        raise Refusal(f"an engine gives one output, not {len(node.writes)}")
    layer = _READERS[node.op](graph, node)
    if not layer.fits:
        stored_as = "fp16" if layer.engine == "depthwise" else "fp32"
        raise Refusal(f"its weights are not finite in {stored_as}")
    return layer


def _weighted(graph: Graph, node: Node, engine: Engine, weights: Array, bias: Array | float) -> Layer:
    channels = graph.values[node.outputs[0]].dims[1]
    return Layer(
        engine,
        (node,),
        tuple(graph.variables(node)),
        weights=weights,
        scale=np.ones(channels),
        bias=np.zeros(channels) + bias,
    )


def _operands(graph: Graph, node: Node) -> tuple[Array, Array]:
    """The weights and the bias."""
    if not has_constant_weights(graph, node):
        raise Refusal("weights are packed in advance, so all inputs but the first must be constants")
    return graph.constants[node.inputs[1]], graph.constants.get(node.input(2), np.zeros(1))


def _kernel(graph: Graph, node: Node) -> Kernel:
    if len(graph.values[node.inputs[0]].dims) != 4:
        raise Refusal("a window needs a 4-D image")
    window = window_of(graph, node)
    if window.dilations != (1, 1):
        raise Refusal(f"the engines have no dilation, and this has {window.dilations}")
    if window.before != window.after:
        raise Refusal(f"padding must be the same on both sides of an axis, and this has {window.pads}")
    if node.op != "ConvTranspose" and not gives_output(graph, node, window):
        raise Refusal("only whole windows are computed, and this needs partial ones (ceil_mode)")
    return Kernel(window.kernel, window.strides, window.before)


def _check_convolution(
    source: tuple[int, int, int], size: tuple[int, int], groups: int, filters: int
) -> None:
    _, width, channels = source
    length = channels // groups * math.prod(size)
    if length > LONGEST_FILTER:
        raise Refusal(f"a filter of {length} weights is over the limit of {LONGEST_FILTER}")
    blocks = (align(channels * size[1], ELEMENT_ALIGN) // ELEMENT_ALIGN + 1) * size[0]
    if blocks > _LINE_BUFFER_BLOCKS:
        raise Refusal(f"its window needs {blocks} blocks of a line buffer of {_LINE_BUFFER_BLOCKS}")
    if width == 1 and channels > _MOST_CHANNELS_AT_WIDTH_1:
        raise Refusal(f"an image of width 1 may have {_MOST_CHANNELS_AT_WIDTH_1} channels, not {channels}")
    rows = groups * align(filters // groups, FILTER_ALIGN)
    if groups > 1 and rows > filter_capacity(length):
        raise Refusal(f"its groups need {rows} filter rows, and a launch holds {filter_capacity(length)}")


def _convolution(graph: Graph, node: Node) -> Layer:
    weights, bias = _operands(graph, node)
    kernel, groups, source = (
        _kernel(graph, node),
        node.attrs.get("group", 1),
        image_shape(graph, node.inputs[0]),
    )
    if len(weights) % groups:
        raise Refusal(f"its {len(weights)} filters do not divide into {groups} groups")
    if 1 < groups == source[2] == len(weights):
        return replace(_weighted(graph, node, "depthwise", weights, bias), kernel=kernel)
    _check_convolution(source, kernel.size, groups, len(weights))
    return replace(_weighted(graph, node, "conv", weights, bias), kernel=kernel, groups=groups)


def _transposed_convolution(graph: Graph, node: Node) -> Layer:
    weights, bias = _operands(graph, node)
    kernel, source = _kernel(graph, node), image_shape(graph, node.inputs[0])
    if node.attrs.get("group", 1) != 1:
        raise Refusal(f"a transposed convolution has one group, not {node.attrs['group']}")
    if any(pair[0] != pair[1] for pair in (kernel.size, kernel.strides, kernel.padding)):
        raise Refusal("a transposed convolution needs the same kernel, stride and padding on both axes")
    side, stride, padding = kernel.size[0], kernel.strides[0], kernel.padding[0]
    if side % stride or padding >= side:
        raise Refusal(
            f"its kernel ({side}) must be a multiple of its stride ({stride}) and exceed its padding"
        )
    if not gives_output(graph, node, window_of(graph, node)):
        raise Refusal("a transposed convolution has no output padding")
    _check_convolution(source, (side // stride, side // stride), 1, stride * weights.shape[1])
    return replace(_weighted(graph, node, "deconv", weights, bias), kernel=kernel)


def _fully_connected(graph: Graph, node: Node, source: str | None = None) -> Layer:
    """A convolution whose kernel covers `source`, which is the input before any flattening."""
    matrix, bias = _operands(graph, node)
    if node.attrs.get("transA") or matrix.ndim != 2 or len(graph.values[node.inputs[0]].dims) != 2:
        raise Refusal("a fully connected layer multiplies rows of a 2-D input by a 2-D matrix")
    if bias.ndim == 2 and len(bias) != 1:
        raise Refusal("the bias must be the same for every row")
    filters = matrix if node.attrs.get("transB") else matrix.T
    if filters.shape[1] > _LONGEST_FC_INPUT:
        raise Refusal(
            f"a fully connected input of {filters.shape[1]} is over the limit of {_LONGEST_FC_INPUT}"
        )
    source = source or node.inputs[0]
    height, width, channels = shape = image_shape(graph, source)
    _check_convolution(shape, (height, width), 1, len(filters))
    weights = filters.reshape(-1, channels, height, width)
    layer = _weighted(graph, node, "conv", weights, bias.ravel() * node.attrs.get("beta", 1.0))
    kernel = replace(_POINT, size=(height, width))
    return replace(layer, sources=(source,), kernel=kernel, scale=layer.scale * node.attrs.get("alpha", 1.0))


def _flattening(graph: Graph, node: Node) -> Layer:
    after = graph.follower(node)
    source, flat = graph.values[node.inputs[0]].dims, graph.values[node.outputs[0]].dims
    if after is None or after.domain or after.op not in ("Gemm", "MatMul") or flat[:-1] != source[:1]:
        raise Refusal(f"{node.op} runs only as the flattening in front of a fully connected layer")
    return replace(_fully_connected(graph, after, node.inputs[0]), nodes=(node, after))


def _pooling(graph: Graph, node: Node) -> Layer:
    height, width, channels = image_shape(graph, node.inputs[0])
    if node.op != "ReduceMean":
        kernel = _kernel(graph, node)
    elif reduced_axes(graph, node) == (2, 3):
        kernel = replace(_POINT, size=(height, width))
    else:
        raise Refusal("the pooling engine reduces over height and width only")
    if node.op == "AveragePool" and any(kernel.padding) and not node.attrs.get("count_include_pad"):
        raise Refusal("average pooling always counts padded cells (count_include_pad)")
    if max(kernel.size) > _LONGEST_GLOBAL_POOL_SIDE:
        raise Refusal(f"a pooling window's side may be {_LONGEST_GLOBAL_POOL_SIDE}, not {max(kernel.size)}")
    if (row := align(kernel.size[1] * channels, ELEMENT_ALIGN)) > _POOL_BUFFER_ELEMENTS:
        raise Refusal(f"a window row of {row} elements is over the pooling buffer's {_POOL_BUFFER_ELEMENTS}")
    return Layer("max" if "Max" in node.op else "average", (node,), node.inputs[:1], kernel)


def _arithmetic(graph: Graph, node: Node) -> Layer:
    if (affine := channel_affine(graph, node)) is not None:
        scale, shift = affine
        engine: Engine = "depthwise" if len(scale) > 1 else "conv"
        ones = np.ones((len(scale), 1, 1, 1), np.float32)
        return replace(_weighted(graph, node, engine, ones, shift), scale=scale)
    if node.op != "Add":
        raise Refusal(f"{node.op} runs only as a constant scale and shift of each channel")
    left, right = (graph.values[name].dims for name in node.inputs)
    if left != right or any(name in graph.constants for name in node.inputs):
        raise Refusal("the add engine takes two computed images of one shape, with no broadcast")
    return Layer("sum", (node,), node.inputs)


def _relu(graph: Graph, node: Node) -> Layer:
    if (elements := math.prod(image_shape(graph, node.inputs[0]))) > _MOST_BYPASS_ELEMENTS:
        raise Refusal(f"a ReLU on its own may have {_MOST_BYPASS_ELEMENTS} elements, not {elements}")
    return Layer("sum", (node,), node.inputs, activation=Activation(ActivationCode.RELU))


def _fused_only(graph: Graph, node: Node) -> Layer:
    what = "Clip(0, 6)" if node.op == "Clip" else node.op
    raise Refusal(f"{what} runs only when fused onto a convolution or an add")


_READERS: dict[str, Callable[[Graph, Node], Layer]] = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "Relu": _relu,
    **dict.fromkeys(("Gemm", "MatMul"), _fully_connected),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze"), _flattening),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMean"), _pooling),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "BatchNormalization"), _arithmetic),
    **dict.fromkeys(("Clip", "LeakyRelu", "Sigmoid"), _fused_only),
}
