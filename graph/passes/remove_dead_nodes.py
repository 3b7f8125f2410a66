"""Drop the nodes and constants that no output depends on. The model's inputs all stay."""

from dataclasses import replace

from partita.graph.ir import Graph


def remove_dead_nodes(graph: Graph) -> Graph:
    live = {*graph.inputs, *graph.outputs}
    kept = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.writes):
            kept.append(node)
            live.update(node.reads, node.writes)
    return replace(
        graph,
        nodes=tuple(reversed(kept)),
        values={name: value for name, value in graph.values.items() if name in live},
        constants={name: array for name, array in graph.constants.items() if name in live},
    )
