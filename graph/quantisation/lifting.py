"""Lifting a model that came quantised (QDQ) or in fp16 to float32 nodes, which every device can judge.

What the model said of precision is kept beside the graph. So a QDQ pattern cannot be parted from its
operator, and a device that has int8 uses the model's own scales.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from partita.graph.ir import Array, Graph, Node, Value, bodies, unique_name
from partita.graph.operands import clip_bounds
from partita.graph.passes.remove_dead_nodes import remove_dead_nodes
from partita.graph.quantisation.calibration import UNCALIBRATED, Calibration, Precision, Quantiser
from partita.graph.quantisation.fp16 import cast
from partita.graph.quantisation.layers import WEIGHTED

_DOMAINS = ("", "com.microsoft")
_NEVER_NEGATIVE = ("Relu", "Sigmoid", "HardSigmoid", "Softmax", "Abs", "Exp")
_KEEPING_RANGE = ("MaxPool", "Resize", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Identity")
_KEEPING_SIGN = (*_KEEPING_RANGE, "AveragePool", "GlobalAveragePool", "Add", "Mul", "Concat")
_BOUNDED = (*_KEEPING_RANGE, "Concat", "Clip", "Sigmoid", "HardSigmoid", "Softmax", "Tanh")
_WIDEST_CLIP, _CLIP_STEP = 12, 0.25  # people choose small, round bounds
_CLIP_INPUTS_SINCE = 11  # the opset


@dataclass(frozen=True)
class Lifted:
    graph: Graph
    precisions: Mapping[str, Precision] = field(default_factory=dict)
    """As the model had them, by node name. Nodes in fp32 are left out."""
    calibration: Calibration = UNCALIBRATED


def lift(graph: Graph) -> Lifted:
    """It holds the graph itself if no node with weights is narrow."""
    weighted = [node for node in graph.nodes if node.op in WEIGHTED]
    halves: dict[str, Precision] = {}
    if any(_is_half(graph, node.outputs[0]) for node in weighted) and all(map(_can_widen, graph.nodes)):
        halves = {node.name: "fp16" for node in graph.nodes if any(_is_half(graph, x) for x in node.writes)}
        graph = _widened(graph)
    sources = (graph.producers.get(name) for node in weighted for name in node.reads)
    if not any(node and _quantiser(graph, node, "DequantizeLinear") for node in sources):
        return Lifted(graph, halves)
    graph, own = _Dequantiser(graph).result()
    narrow = (node for node in graph.nodes if not own.keys().isdisjoint((*node.reads, *node.writes)))
    return Lifted(
        graph, halves | {node.name: "int8" for node in narrow}, Calibration(_ranges(graph, own), own)
    )


def _is_half(graph: Graph, name: str) -> bool:
    return graph.values[name].dtype is not None and graph.values[name].dtype == np.float16


def _can_widen(node: Node) -> bool:
    return not bodies(node.attributes) and node.attrs.get("dtype") != onnx.TensorProto.FLOAT16


def _widened(graph: Graph) -> Graph:
    """Its inputs and outputs keep their types."""
    halves = {name for name in graph.values if _is_half(graph, name)}
    taken = {*graph.values, *(node.name for node in graph.nodes)}
    ports = [name for name in (*graph.inputs, *graph.outputs) if name in halves]
    inner = {name: unique_name(f"{name} fp32", taken) for name in dict.fromkeys(ports)}
    values, constants = dict(graph.values), dict(graph.constants)
    for name in halves:
        wide = inner.get(name, name)
        values[wide] = Value(wide, np.dtype(np.float32), graph.values[name].shape)
        if name in constants:
            constants[wide] = graph.constants[name].astype(np.float32)

    def widened(node: Node) -> Node:
        if node.op in ("Cast", "ConstantOfShape") and node.outputs[0] in halves:
            [old] = (item for item in node.attributes if item.name in ("to", "value"))
            wide = onnx.TensorProto.FLOAT if old.name == "to" else _wide_tensor(old.t)
            node = replace(node, attributes=(onnx.helper.make_attribute(old.name, wide),))
        return _renamed(node, inner)

    def casts(names: Iterable[str], to: int) -> list[Node]:
        pairs = (
            (x, inner[x]) if to == onnx.TensorProto.FLOAT else (inner[x], x) for x in names if x in inner
        )
        return [cast(unique_name(f"{target} cast", taken), source, target, to) for source, target in pairs]

    nodes = (
        *casts(graph.inputs, onnx.TensorProto.FLOAT),
        *map(widened, graph.nodes),
        *casts((name for name in graph.outputs if name in graph.producers), onnx.TensorProto.FLOAT16),
    )
    idle = [x for x in nodes if x.op == "Cast" and all(values[n].is_float32 for n in (*x.reads, *x.writes))]
    return _without(replace(graph, nodes=nodes, values=values, constants=constants), idle)[0]


def _wide_tensor(tensor: onnx.TensorProto) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(np.float32))


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)


def _without(graph: Graph, idle: Iterable[Node]) -> tuple[Graph, dict[str, str]]:
    """Drop nodes that only pass a value on, where one of its two names can go. Also gives the new names."""
    fixed = {*graph.inputs, *graph.outputs, *(name for node in graph.nodes for name in node.captures)}
    names: dict[str, str] = {}
    gone = set()

    def now(name: str) -> str:
        while name in names:
            name = names[name]
        return name

    for node in idle:
        source, target = now(node.inputs[0]), node.outputs[0]
        if target not in fixed:
            names[target] = source
        elif source not in fixed and source not in graph.constants:
            names[source] = target
        else:
            continue
        gone.add(node)
    names = {name: now(name) for name in names}
    nodes = tuple(_renamed(node, names) for node in graph.nodes if node not in gone)
    return remove_dead_nodes(replace(graph, nodes=nodes)), names


def _quantiser(graph: Graph, node: Node, op: str) -> Quantiser | None:
    """That of such an op, if it is constant and goes between float32 and plain integers."""
    if node.op != op or node.domain not in _DOMAINS or node.attrs.get("block_size"):
        return None
    integers, floats = (node.inputs[0], node.outputs[0])[:: 1 if op == "DequantizeLinear" else -1]
    dtype = graph.values[integers].dtype
    if dtype not in ("int8", "uint8", "int32") or not graph.values[floats].is_float32:
        return None
    if not all(name in graph.constants for name in node.inputs[1:] if name):
        return None
    scale = graph.constants[node.inputs[1]]
    zero_point = graph.constants.get(node.input(2), np.zeros(scale.shape, dtype))
    if scale.size == 1:
        return Quantiser(scale.reshape(()), zero_point.reshape(()), None, graph.constants.get(integers))
    return Quantiser(scale, zero_point, node.attrs.get("axis", 1), graph.constants.get(integers))


def _span(quantiser: Quantiser) -> tuple[float, float]:
    limits, zero = np.iinfo(quantiser.zero_point.dtype), int(quantiser.zero_point)
    return (limits.min - zero) * float(quantiser.scale), (limits.max - zero) * float(quantiser.scale)


def _hidden_clip(low: float, high: float) -> tuple[float, float] | None:
    """The bounds of a Clip that was left to a quantiser with this span, as its round width tells."""
    if low == 0 and abs(high - 6) < 0.01:
        return 0.0, 6.0
    steps = (high - low) / _CLIP_STEP
    is_chosen = high - low <= _WIDEST_CLIP and math.isclose(steps, round(steps), rel_tol=1e-6)
    return (low, high) if is_chosen else None


def _floats(quantiser: Quantiser, integers: Array) -> Array:
    shape = [1] * integers.ndim
    if quantiser.axis is not None:
        shape[quantiser.axis] = -1
    steps = integers.astype(np.int64) - quantiser.zero_point.reshape(shape)
    return np.asarray(steps.astype(np.float32) * quantiser.scale.reshape(shape), np.float32)


class _Dequantiser:
    """A pair of QuantizeLinear and DequantizeLinear goes, or becomes the Relu or Clip that it hid."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._constants, self._values = graph, dict(graph.constants), dict(graph.values)
        self._taken, self._own = set(graph.values), dict[str, Quantiser]()
        self._nodes: list[Node] = []
        self._idle: list[Node] = []
        self._unsigned = set[str]()
        self._rounded: dict[tuple[str, tuple[float, float]], str] = {}

    def result(self) -> tuple[Graph, dict[str, Quantiser]]:
        graph, paired = self._graph, set[Node]()
        for node in (node for node in graph.nodes if node not in paired):
            if (stored := _quantiser(graph, node, "DequantizeLinear")) and stored.integers is not None:
                self._constants[node.outputs[0]] = _floats(stored, stored.integers)
                self._own[node.outputs[0]] = stored
            elif quantiser := self._of_pair(node):
                for reader in graph.consumers[node.outputs[0]]:
                    self._replace(node.inputs[0], reader, quantiser)
                    paired.add(reader)
            else:
                self._keep(node)
        whole = replace(graph, nodes=tuple(self._nodes), values=self._values, constants=self._constants)
        lifted, names = _without(whole, self._idle)
        return lifted, {names.get(name, name): quantiser for name, quantiser in self._own.items()}

    def _of_pair(self, node: Node) -> Quantiser | None:
        graph = self._graph
        quantiser = _quantiser(graph, node, "QuantizeLinear")
        if quantiser is None or quantiser.axis is not None or node.outputs[0] in graph.outputs:
            return None
        undoing = (_quantiser(graph, x, "DequantizeLinear") for x in graph.consumers[node.outputs[0]])
        is_undone = all(x and x.axis is None and _span(x) == _span(quantiser) for x in undoing)
        return quantiser if is_undone else None

    def _keep(self, node: Node) -> None:
        graph, known = self._graph, self._unsigned
        operands = node.inputs[:1] if node.op in _KEEPING_RANGE else node.reads
        is_clipped = node.op == "Clip" and (clip_bounds(graph, node) or (-1,))[0] >= 0
        if (
            is_clipped
            or node.op in _NEVER_NEGATIVE
            or (node.op in _KEEPING_SIGN and known.issuperset(operands))
        ):
            self._unsigned.update(node.writes)
        self._nodes.append(node)

    def _replace(self, source: str, reader: Node, quantiser: Quantiser) -> None:
        graph, target, (low, high) = self._graph, reader.outputs[0], _span(quantiser)
        first = self._rounded.setdefault((source, (low, high)), target)
        node = Node(reader.name, "Identity", (source if first == target else first,), (target,))
        others = (self._of_pair(other) for other in graph.consumers[source])
        is_only_use = source not in graph.outputs and all(x and _span(x) == (low, high) for x in others)
        producer = graph.producers.get(source) if first == target else None
        if producer and producer.op not in _BOUNDED and (bounds := _hidden_clip(low, high)):
            node = self._clip(node, *bounds)
        elif producer and low == 0 and source not in self._unsigned:
            node = replace(node, op="Relu")
        elif first != target or (is_only_use and source not in self._own):
            self._idle.append(node)
        self._unsigned.update([target] if low == 0 else [])
        self._own[target] = quantiser
        self._nodes.append(node)

    def _clip(self, node: Node, low: float, high: float) -> Node:
        bounds = {"min": low, "max": high}
        if self._graph.opset < _CLIP_INPUTS_SINCE:
            return replace(
                node, op="Clip", attributes=tuple(onnx.helper.make_attribute(*x) for x in bounds.items())
            )
        names = [unique_name(f"{node.name} {side}", self._taken) for side in bounds]
        for name, bound in zip(names, bounds.values(), strict=True):
            self._constants[name] = np.array(bound, np.float32)
            self._values[name] = Value.of(name, self._constants[name])
        return replace(node, op="Clip", inputs=(*node.inputs, *names))


def _ranges(graph: Graph, own: Mapping[str, Quantiser]) -> dict[str, tuple[float, float]]:
    """Those of the quantisers, and those that follow from them through nodes that only pick or clip."""
    ranges = {name: _span(quantiser) for name, quantiser in own.items() if quantiser.integers is None}
    for node in reversed(graph.nodes):
        if node.op in ("Relu", "Clip", *_KEEPING_RANGE) and node.outputs[0] in ranges:
            ranges.setdefault(node.inputs[0], ranges[node.outputs[0]])
    for node in graph.nodes:
        if node.op in ("Relu", "Clip", *_KEEPING_RANGE) and node.inputs[0] in ranges:
            ranges.setdefault(node.outputs[0], ranges[node.inputs[0]])
    return ranges
