"""`bm:emu` in a 16-bit precision: the host computes, and rounds the weights and every result."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from partita.graph.evaluate import Session
from partita.graph.ir import Array, Graph, Node
from partita.graph.partition.device import Executable, Refusal
from partita.support.errors import NodesRejected

_ELEMENT_TYPES = {"f16": onnx.TensorProto.FLOAT16, "bf16": onnx.TensorProto.BFLOAT16}
_WEIGHTLESS = ("Resize", "Upsample")  # their constants are not computed with
LARGEST_F16 = float(np.finfo(np.float16).max)


def require_f16_weights(graph: Graph, node: Node) -> None:
    """A bound that becomes infinite clips no less."""
    for name, array in _weights(graph, node).items():
        if node.op != "Clip" and (np.abs(array[np.isfinite(array)]) > LARGEST_F16).any():
            raise Refusal(f"its constant {name!r} overflows f16")


def _weights(graph: Graph, node: Node) -> dict[str, Array]:
    names = () if node.op in _WEIGHTLESS else (name for name in node.reads if name in graph.constants)
    return {name: graph.constants[name] for name in names if graph.values[name].is_float32}


class RoundingExecutable(Executable):
    def __init__(self, graph: Graph, device: str, precision: str) -> None:
        self._graph, self._device, self._precision = graph, device, precision
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(_ELEMENT_TYPES[precision])
        self._sessions = {node: Session(self._alone(node)) for node in graph.nodes}

    def dispatch(self, prepared: Mapping[str, Array]) -> Mapping[str, Array]:
        tensors = dict(prepared)
        for node, session in self._sessions.items():
            inputs = {name: self._stored(node, tensors[name]) for name in self._graph.variables(node)}
            tensors.update((name, self._stored(node, array)) for name, array in session.run(inputs).items())
        return {name: tensors[name] for name in self._graph.outputs}

    def _alone(self, node: Node) -> Graph:
        alone = self._graph.subgraph([node], node.writes)
        rounded = {name: self._round(array) for name, array in _weights(alone, node).items()}
        return replace(alone, constants={**alone.constants, **rounded})

    def _round(self, array: Array) -> Array:
        with np.errstate(over="ignore"):
            return array.astype(self._dtype).astype(np.float32)

    def _stored(self, node: Node, array: Array) -> Array:
        rounded = self._round(array)
        if (np.isinf(rounded) & np.isfinite(array)).any():
            raise NodesRejected(self._device, [node.name], f"a value overflows {self._precision}")
        return rounded
