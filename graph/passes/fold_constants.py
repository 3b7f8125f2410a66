"""Infer every value's type, and compute now whatever does not depend on the inputs.

The two go in one sweep because each feeds the other: a fixed shape makes `Shape` a constant, and that
constant fixes the shape that a `Reshape` gives. Folded are:

- `Shape` and `Size` of a value whose shape is fixed;
- a node that reads only constants, unless it is random, has a body, or marks weights as quantised.
"""

from dataclasses import replace

import numpy as np

from partita.graph.errors import ModelError
from partita.graph.evaluate import Session
from partita.graph.inference import infer_outputs
from partita.graph.ir import Array, Graph, Node, Value

_RANDOM = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# onnxruntime finds its integer kernels by the DequantizeLinear in front of the weights.
_NEVER_FOLDED = _RANDOM | {"If", "Loop", "Scan", "DequantizeLinear"}
_LARGEST_RESULT_BYTES = 1 << 28


def fold_constants(graph: Graph) -> Graph:
    values, constants = dict(graph.values), dict(graph.constants)
    known = replace(graph, values=values, constants=constants)
    kept = []
    for node in graph.nodes:
        values.update((name, Value(name)) for name in node.writes)
        values.update((value.name, value) for value in infer_outputs(known, node))
        results = _compute(known, node)
        if results is None:
            kept.append(node)
        else:
            constants.update(results)
            values.update((name, Value.of(name, array)) for name, array in results.items())
    return replace(known, nodes=tuple(kept))


def _compute(graph: Graph, node: Node) -> dict[str, Array] | None:
    if node.domain or node.op in _NEVER_FOLDED:
        return None
    if node.op in ("Shape", "Size") and (source := graph.values[node.inputs[0]]).is_static:
        shape = source.dims[node.attrs.get("start") : node.attrs.get("end")]
        return {node.outputs[0]: np.array(shape if node.op == "Shape" else source.size, np.int64)}
    results = [graph.values[name] for name in node.writes]
    if graph.variables(node) or not all(map(_fits_in_a_constant, results)):
        return None
    try:
        return Session(graph.subgraph([node], node.writes), optimise=False).run({})
    except ModelError:
        return None  # If the node is really needed, compiling its segment reports the fault.


def _fits_in_a_constant(value: Value) -> bool:
    # Types that numpy lacks, such as bfloat16, do not come back from onnxruntime as themselves.
    return value.dtype is not None and value.dtype.isbuiltin == 1 and value.nbytes <= _LARGEST_RESULT_BYTES
