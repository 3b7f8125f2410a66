"""How much each layer of a plan harms the outputs, on its own.

A layer's own error, as the device really made it, is added to that layer alone in an fp32 run. So one run
of the plan and one fp32 run a layer tell the errors that matter from those that only look large.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partita.graph.ir import Graph, Node, Value, sort_nodes, unique_name
from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import Group
from partita.runtime.accuracy.difference import difference
from partita.runtime.accuracy.probing import layers_of, probe, reference, sever
from partita.runtime.batches import Arrays

_MOST_RUNS = 240
_EXACT = 1e-5  # an own error below this is fp32's
_UNTRIED = 1e-3  # of its own loss, as the harm of a layer that errs too little to be given a run


def harms(plan: Plan, device: str, samples: Sequence[Arrays]) -> dict[Group, float]:
    """The outputs' loss of cosine from each layer on the device, over the first few samples."""
    graph = plan.graph
    layers = [group for group in layers_of(plan) if plan.placement[group.names[0]] == device]
    names = {group: [n for n in group.nodes[-1].writes if graph.values[n].is_float32] for group in layers}
    if not layers:
        return {}
    disturbed, errors = _with_errors_added(graph, [name for group in layers for name in names[group]])
    session, nothing = reference(disturbed), dict.fromkeys(errors.values(), np.zeros((), np.float32))
    losses = dict.fromkeys(layers, 0.0)  # one that is exact here may round once its inputs are fp32
    samples = samples[: max(1, _MOST_RUNS // len(layers))]
    for inputs, item in zip(samples, probe(plan, samples), strict=True):
        own = {
            group: max(1 - found.cosine, found.error**2 / 2)
            for group in layers
            for name in names[group]
            if (found := difference(item.found[name], item.alone[name])).error > _EXACT
        }
        for rank, group in enumerate(sorted(own, key=own.__getitem__, reverse=True)):
            losses[group] += _UNTRIED * own[group] / len(layers)
            added = {errors[name]: np.asarray(item.found[name] - item.alone[name]) for name in names[group]}
            if rank < _MOST_RUNS:
                outputs = session.run(inputs | nothing | added)
                losses[group] += sum(
                    1 - difference(x, item.right[name]).cosine for name, x in outputs.items()
                )
    return losses


def _with_errors_added(graph: Graph, names: Sequence[str]) -> tuple[Graph, dict[str, str]]:
    """The graph with one more input for each value, which is added to it."""
    severed, twins = sever(graph, names)
    taken = {*severed.values, *graph.dag}
    errors = {name: unique_name(f"{name} error", taken) for name in names}
    sums = [Node(errors[name], "Add", (twins[name], errors[name]), (name,)) for name in names]
    values = {**severed.values, **{name: Value(name, np.dtype(np.float32)) for name in errors.values()}}
    nodes = sort_nodes([*severed.nodes, *sums])
    return replace(severed, nodes=nodes, inputs=(*graph.inputs, *errors.values()), values=values), errors
