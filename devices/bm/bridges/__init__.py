"""One bridge an op. A bridge adds its node's layer to a subgraph, or raises `Refusal` with the reason."""

from collections.abc import Callable

from partita.devices.bm.bridges import elementwise, linear, shapes, windows
from partita.devices.bm.subgraph import Subgraph
from partita.graph.ir import Node
from partita.graph.partition.device import Refusal, require_static_float32

_HIGHEST_RANK = 4

BRIDGES: dict[str, Callable[[Subgraph, Node], None]] = {
    **elementwise.BRIDGES,
    **linear.BRIDGES,
    **shapes.BRIDGES,
    **windows.BRIDGES,
}


def bridge(net: Subgraph, node: Node) -> None:
    if node.domain or node.op not in BRIDGES:
        raise Refusal(f"no bridge for {node.op}")
    require_static_float32(net.graph, node)
    for name in (*net.graph.variables(node), *node.writes):
        if not 1 <= (rank := len(net.graph.values[name].dims)) <= _HIGHEST_RANK:
            raise Refusal(f"{name!r} is {rank}-D, and layers take 1 to {_HIGHEST_RANK} dimensions")
    if len(node.writes) != 1:
        raise Refusal(f"a layer gives one output, not {len(node.writes)}")
    BRIDGES[node.op](net, node)
