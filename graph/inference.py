"""The types and shapes of one node's outputs."""

from dataclasses import replace

import onnx

from partita.graph.errors import ModelError, brief
from partita.graph.evaluate import Session
from partita.graph.ir import Graph, Node, Value, format_shape

# Constants that decide a shape (axes, sizes, pads) are short. Weights need not be copied for inference.
_LONGEST_SHAPE_OPERAND = 1024
# Before this opset ONNX counted a ceil_mode window that starts in the padding, which onnxruntime never runs.
_POOLS_MENDED_IN = 22


def infer_outputs(graph: Graph, node: Node) -> list[Value]:
    """Infer what `node` writes from the values and constants that it reads in `graph`."""
    types = _ask_onnx(graph, node)
    values = [Value.from_onnx(name, types.get(name, onnx.TypeProto())) for name in node.writes]
    if all(value.is_typed for value in values):
        return values if node.domain else _mended(graph, node, values)
    alone = graph.subgraph([node], node.writes)
    try:
        return Session(alone, optimise=False).output_values()
    except ModelError as error:
        raise ModelError(f"Node {node} is not an op that can be run. {error}") from error


def _ask_onnx(graph: Graph, node: Node) -> dict[str, onnx.TypeProto]:
    version = graph.opsets.get(node.domain, 1)
    if node.op in ("MaxPool", "AveragePool") and node.attrs.get("ceil_mode"):
        version = max(version, _POOLS_MENDED_IN)
    if not onnx.defs.has(node.op, version, node.domain):
        return {}
    schema = onnx.defs.get_schema(node.op, version, node.domain)
    if schema.deprecated:
        return {}
    data = {
        name: onnx.numpy_helper.from_array(graph.constants[name], name)
        for name in node.reads
        if name in graph.constants and graph.constants[name].size <= _LONGEST_SHAPE_OPERAND
    }
    types = {name: graph.values[name].to_onnx().type for name in node.reads}
    try:
        return onnx.shape_inference.infer_node_outputs(
            schema, node.to_onnx(), types, data, opset_imports=graph.opset_ids
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise _misfit(graph, node, brief(error)) from error


def _mended(graph: Graph, node: Node, results: list[Value]) -> list[Value]:
    """Catch what ONNX lets through, so that a wrong input shape fails now and not on the first batch."""
    match node.op, [graph.values[name] for name in node.inputs if name], results:
        case "Conv", [Value(shape=(_, int(channels), *_)), Value(shape=(_, int(each), *_)), *_], _:
            if channels != each * node.attrs.get("group", 1):
                raise _misfit(graph, node, f"its filters are not for {channels} channels")
        case "Reshape", [source, *_], [result] if source.is_static and result.is_static:
            if source.size != result.size:
                raise _misfit(graph, node, f"they do not fill the shape {format_shape(result.shape)}")
        case "ConvTranspose", _, [result] if result.shape and any(node.attrs.get("output_padding", ())):
            if node.attrs.get("auto_pad", "").startswith("SAME"):  # ONNX and onnxruntime disagree on its size
                return [replace(result, shape=(*result.shape[:2], *[None] * len(result.shape[2:])))]
    return results


def _misfit(graph: Graph, node: Node, why: str) -> ModelError:
    shapes = ", ".join(format_shape(graph.values[name].shape) for name in node.reads)
    return ModelError(
        f"Node {node} does not fit its inputs ({shapes}): {why}. Check the model's input shapes."
    )
