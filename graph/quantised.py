"""Keeping the units of a quantised (QDQ) model whole.

DequantizeLinear, an op and QuantizeLinear together stand for one integer kernel. A device that took only the
op would round differently, and the next QuantizeLinear would turn its small error into a whole step.
"""

from collections.abc import Container

from partita.graph.ir import Graph

_REASON = "it is quantised, and goes with its QuantizeLinear and DequantizeLinear"


def quantised_refusals(graph: Graph, refused: Container[str]) -> dict[str, str]:
    """Reasons, by node name, for what a device must also leave if it refuses the nodes named in `refused`."""
    units = []
    for node in graph.nodes:
        if node.op == "DequantizeLinear" and node.name in refused:
            units += [reader for name in node.writes for reader in graph.consumers[name]]
        elif node.op == "QuantizeLinear" and node.name in refused and node.input(0) in graph.producers:
            units.append(graph.producers[node.input(0)])
    return {node.name: _REASON for node in units if node.name not in refused}
