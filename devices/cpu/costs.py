"""What each node costs on the CPU.

Timing nodes one by one would miss what onnxruntime fuses. So the whole model is timed, and that time is
shared out by onnxruntime's profile of its kernels. Loading a very large model takes onnxruntime many
seconds, so there some stretches are timed, and each op's modelled costs are scaled to agree with them.
"""

import re
from collections import defaultdict
from functools import partial

from partita.devices.cpu.timing import remembered, time_lanes, trial_inputs
from partita.graph.evaluate import Session, kernel_times, runtime_version
from partita.graph.ir import Graph, Node
from partita.graph.work import bytes_moved, multiply_adds

# Assumed figures for a small edge host with all its cores at work, for a model that cannot be tried.
_MULTIPLY_ADDS_PER_S = 40e9
_BYTES_PER_S = 16e9
_NODE_S = 2e-6
_FUSED_SHARE = 0.05  # of its modelled cost, for a node that has no kernel of its own
_LONGEST_FUSION = 8
_MOST_TIMED_WHOLE = 2000  # nodes
_STRETCHES, _STRETCH = 8, 125


def modelled_s(graph: Graph, node: Node) -> float:
    compute_s = multiply_adds(graph, node) / _MULTIPLY_ADDS_PER_S
    return _NODE_S + max(compute_s, bytes_moved(graph, node) / _BYTES_PER_S)


def timed_part(graph: Graph) -> Graph:
    if len(graph.nodes) <= _MOST_TIMED_WHOLE:
        return graph
    step = len(graph.nodes) // _STRETCHES
    nodes = [node for i in range(_STRETCHES) for node in graph.nodes[i * step : i * step + _STRETCH]]
    read = {name for node in nodes for name in node.reads}
    return graph.subgraph(nodes, [name for node in nodes for name in node.writes if name not in read])


def whole_model_s(graph: Graph, lanes: int, threads: int) -> float | None:
    """One batch's time on one lane, while all are at work."""

    def measure() -> list[float]:
        inputs = trial_inputs(graph)
        sessions = (
            [Session(graph)] * lanes
            if threads == 1
            else [Session(graph, threads=threads) for _ in range(lanes)]
        )
        return [time_lanes([partial(each.run, inputs) for each in sessions], single_threaded=threads == 1)]

    figures = remembered(graph, ("cpu", runtime_version(), lanes, threads), measure)
    return figures[0] if figures else None


def measured_s(graph: Graph, lanes: int, threads: int) -> list[float] | None:
    """By node."""
    part = timed_part(graph)
    total_s = whole_model_s(part, lanes, threads)
    shares = total_s and remembered(part, ("kernels", runtime_version()), partial(_profiled_s, part))
    if not total_s or not shares:
        return None
    scale = total_s / sum(shares)
    if part is graph:
        return [share * scale for share in shares]
    timed_s: dict[str | None, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for node, share in zip(part.nodes, shares, strict=True):
        for key in (node.op, None):  # None stands for the ops that no stretch has
            timed_s[key][0] += share * scale
            timed_s[key][1] += modelled_s(graph, node)
    ratios = {op: measured / modelled for op, (measured, modelled) in timed_s.items()}
    return [modelled_s(graph, node) * ratios.get(node.op, ratios[None]) for node in graph.nodes]


def _profiled_s(graph: Graph) -> list[float]:
    costs_s = {node: _FUSED_SHARE * modelled_s(graph, node) for node in graph.nodes}
    named = {**graph.producers, **{node.name: node for node in graph.nodes}}
    for (name, op), time_s in kernel_times(graph, trial_inputs(graph)).items():
        # A kernel is named after a node or a value, with suffixes. Those that only reorder belong to none.
        while name not in named and (shorter := re.sub(r"^fused |[_/][^_/]*$", "", name, count=1)) != name:
            name = shorter
        if name in named:
            costs_s[_head(graph, named[name], op)] += time_s
    return list(costs_s.values())


def _head(graph: Graph, last: Node, kernel_op: str) -> Node:
    """The node that does a fused kernel's real work, which may lie before the one that it is named after."""
    node = last
    for _ in range(_LONGEST_FUSION):
        if node.op in kernel_op:
            return node
        sources = [graph.producers[name] for name in node.reads if name in graph.producers]
        node = sources[0] if sources else node
    return last
