"""Teach the BM devices an op that they have no bridge for.

python examples/bm_bridge.py [bm:sim]
"""

import sys

import numpy as np

import partita
from partita.devices import Refusal
from partita.devices.bm import Subgraph, register_bridge
from partita.graph.ir import Node


@register_bridge("Softsign")
def softsign(net: Subgraph, node: Node) -> None:
    """x / (1 + |x|), from three layers of the Top dialect."""
    x = node.inputs[0]
    dims = net.dims(x)
    if len(dims) != 4:
        raise Refusal("this bridge is written for images")  # the plan shows the reason
    size = net.layer("Abs", dims, x)  # a step on the way
    divisor = net.layer("AddConst", dims, size, const_val=1.0)  # keywords are the layer's attributes
    net.add_layer(node, "Div", x, divisor)  # the layer that gives the node's output


def main(device: str = "bm:sim") -> None:
    b = partita.GraphBuilder()
    y = b.op("Softsign", b.input("x", (1, 1, 1, 3)), name="y")
    # The new bmodel is checked against the CPU, so a mistake in the bridge would show here.
    with partita.Engine(partita.partition(b.build(y), [device], fallback=False)) as engine:
        outputs = engine.run({"x": np.array([[[[-3, 0, 1]]]], np.float32)})
    print(engine.plan.placement, outputs["y"].ravel().round(4))


if __name__ == "__main__":
    main(*sys.argv[1:])
