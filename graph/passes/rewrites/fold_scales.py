"""Fold constant scales and shifts of an image's channels into the convolutions beside them.

A run of such nodes goes:

- into the convolution before it, if nothing else reads that;
- or else into the convolution after it, if that has no padding or the run has no shift;
- or else into one BatchNormalization, which runtimes compute in their own blocked layouts.

So a model's own input normalisation goes into its first convolution too. Shared weights are never changed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from partita.graph.ir import Array, Graph, Node
from partita.graph.operands import is_image_convolution
from partita.graph.passes.layers import scales_from
from partita.graph.passes.rewrites.editing import Edit
from partita.graph.windows import window_of

_NO_EPSILON = (onnx.helper.make_attribute("epsilon", 0.0),)
_NORM_SINCE = 9  # the opset


def fold_scales(graph: Graph) -> Graph:
    edit = Edit(graph)

    def stored(node: Node, *arrays: Array) -> list[str]:
        edit.begin(node)
        return [edit.constant(array) for array in arrays]

    def operands(conv: Node) -> tuple[Node, Array, Array]:
        [conv] = edit.now(conv)
        weights = edit.constants[conv.inputs[1]].astype(np.float64)
        return conv, weights, edit.constants.get(conv.input(2), np.zeros(len(weights)))

    def fold(run: Sequence[Node], old: Node, new: Node) -> None:
        for node in run:
            edit.put(node)
        edit.put(old, new)

    for first in graph.nodes:
        if edit.now(first) != [first]:
            continue
        run, scale, shift = scales_from(graph, first)
        if not run:
            continue
        [source] = graph.variables(first)
        before, after = graph.producers.get(source), graph.follower(run[-1])
        if before and is_image_convolution(graph, before) and graph.follower(before) is first:
            if [node.op for node in run] == ["BatchNormalization"]:
                continue  # every runtime folds that itself
            conv, weights, bias = operands(before)
            folded = stored(conv, weights * scale.reshape(-1, 1, 1, 1), bias * scale + shift)
            fold(run, before, replace(conv, inputs=(conv.inputs[0], *folded), outputs=run[-1].outputs))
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
            fold(run, after, replace(conv, inputs=(source, *folded)))
        elif len(run) > 1 and graph.opset >= _NORM_SINCE:
            inputs = source, *stored(first, scale, shift, np.zeros_like(scale), np.ones_like(scale))
            fold(run, first, Node(first.name, "BatchNormalization", inputs, run[-1].outputs, _NO_EPSILON))
    return edit.done()
