"""Turn `x * Clip(x + 3, 0, 6) / 6`, as Paddle and older PyTorch export it, into `x * HardSigmoid(x)`.

The division may be a multiplication, and may come before or after the product.
"""

import math
from dataclasses import replace

import onnx

from partita.graph.ir import Graph, Node
from partita.graph.operands import channel_affine, clip_bounds
from partita.graph.passes.remove_dead_nodes import remove_dead_nodes

_SIXTH = 1 / 6
_ATTRIBUTES = onnx.helper.make_attribute("alpha", _SIXTH), onnx.helper.make_attribute("beta", 0.5)


def rebuild_hard_swish(graph: Graph) -> Graph:
    new: dict[Node, Node] = {}
    for add in graph.nodes:
        if _computes(graph, add, 1, 3) and len(run := _sole_readers(graph, add, 3)) == 3:
            [x], (clip, third, last) = graph.variables(add), run
            product, sixth = (last, third) if _computes(graph, third, _SIXTH, 0) else (third, last)
            if (
                (clip.op, product.op) == ("Clip", "Mul")
                and clip_bounds(graph, clip) == (0, 6)
                and x in product.inputs
                and _computes(graph, sixth, _SIXTH, 0)
            ):
                new[clip] = Node(clip.name, "HardSigmoid", (x,), clip.outputs, _ATTRIBUTES)
                new[last] = Node(last.name, "Mul", (x, *clip.outputs), last.outputs)
    return (
        remove_dead_nodes(replace(graph, nodes=tuple(new.get(x, x) for x in graph.nodes))) if new else graph
    )


def _computes(graph: Graph, node: Node, scale: float, shift: float) -> bool:
    value = graph.values[node.writes[0]] if node.writes else None
    if value is None or not (value.is_float32 and value.is_static and len(value.dims) > 1):
        return False
    affine = channel_affine(graph, node)
    return affine is not None and all(
        math.isclose(extreme, wanted, rel_tol=1e-7)
        for numbers, wanted in zip(affine, (scale, shift), strict=True)
        for extreme in (numbers.min(initial=math.inf), numbers.max(initial=-math.inf))
    )


def _sole_readers(graph: Graph, node: Node, most: int) -> list[Node]:
    run: list[Node] = []
    while len(run) < most and len(node.writes) == 1 and node.writes[0] not in graph.outputs:
        if len(readers := graph.consumers[node.writes[0]]) != 1 or readers[0].domain:
            break
        run.append(node := readers[0])
    return run
