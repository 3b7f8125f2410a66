"""Fold constant scales and shifts of an image's channels into the convolutions beside them.

A run of such nodes goes:

- into the convolution before it, if nothing else reads that;
- or else into the convolution after it, if that has no padding or the run has no shift;
- or else into one BatchNormalization, which runtimes compute in their own blocked layouts.

So a model's own input normalisation goes into its first convolution too. Shared weights are never changed.
"""

from dataclasses import replace

import numpy as np
import onnx

from partita.graph.ir import Array, Graph, Node, Value, unique_name
from partita.graph.operands import is_image_convolution
from partita.graph.passes.layers import scales_from
from partita.graph.passes.remove_dead_nodes import remove_dead_nodes
from partita.graph.windows import window_of

_NO_EPSILON = (onnx.helper.make_attribute("epsilon", 0.0),)
_NORM_SINCE = 9  # the opset


def fold_scales(graph: Graph) -> Graph:
    constants, values, taken = dict(graph.constants), dict(graph.values), set(graph.values)
    new: dict[Node, Node | None] = {}

    def stored(node: Node, *arrays: Array) -> list[str]:
        names = [unique_name(f"{node.name} folded", taken) for _ in arrays]
        for name, array in zip(names, arrays, strict=True):
            constants[name] = array.astype(np.float32)
            values[name] = Value.of(name, constants[name])
        return names

    def operands(conv: Node) -> tuple[Node, Array, Array]:
        conv = new.get(conv) or conv
        weights = constants[conv.inputs[1]].astype(np.float64)
        return conv, weights, constants.get(conv.input(2), np.zeros(len(weights)))

    for first in graph.nodes:
        run, scale, shift = ([], np.ones(1), np.zeros(1)) if first in new else scales_from(graph, first)
        if not run:
            continue
        [source] = graph.variables(first)
        before, after = graph.producers.get(source), graph.follower(run[-1])
        if before and is_image_convolution(graph, before) and graph.follower(before) is first:
            if [node.op for node in run] == ["BatchNormalization"]:
                continue  # every runtime folds that itself
            conv, weights, bias = operands(before)
            folded = stored(conv, weights * scale.reshape(-1, 1, 1, 1), bias * scale + shift)
            new[before] = replace(conv, inputs=(conv.inputs[0], *folded), outputs=run[-1].outputs)
            new.update(dict.fromkeys(run))
        elif (
            after
            and is_image_convolution(graph, after)
            and not (shift.any() and any(window_of(graph, after).pads))
        ):
            conv, weights, bias = operands(after)
            groups, reads = conv.attrs.get("group", 1), weights.shape[1]
            scales, shifts = (
                np.repeat(x.reshape(groups, reads, 1, 1), len(weights) // groups, axis=0)
                for x in (scale, shift)
            )
            folded = stored(conv, weights * scales, bias + (weights * shifts).sum(axis=(1, 2, 3)))
            new[after] = replace(conv, inputs=(source, *folded))
            new.update(dict.fromkeys(run))
        elif len(run) > 1 and graph.opset >= _NORM_SINCE:
            inputs = source, *stored(first, scale, shift, np.zeros_like(scale), np.ones_like(scale))
            new.update(dict.fromkeys(run))
            new[first] = Node(first.name, "BatchNormalization", inputs, run[-1].outputs, _NO_EPSILON)
    if not new:
        return graph
    nodes = tuple(filter(None, (new.get(node, node) for node in graph.nodes)))
    return remove_dead_nodes(replace(graph, nodes=nodes, values=values, constants=constants))
