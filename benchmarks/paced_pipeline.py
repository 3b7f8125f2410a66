"""How close the scheduler comes to the bound that its slowest device sets.

python -m benchmarks.paced_pipeline

The time includes filling and draining the pipeline.
"""

import itertools
import time

import anyio
import numpy as np
import onnx

import partita
from partita.devices import PacedDevice
from tests.support.graphs import chain, diamond
from tests.support.oracle import random_inputs

RUN_S = 6.0
# Each model, and the device of each of its nodes.
SHAPES = {
    "chain": (chain((1,), *["Abs"] * 3), "abc"),
    "diamond": (diamond(), "abcd"),
    "return": (chain((1,), *["Abs"] * 4), "abca"),
}


def shares_of_bound(model: onnx.ModelProto, route: str, node_s: float) -> tuple[float, float]:
    graph, period_s = partita.load(model), node_s * max(map(route.count, route))
    devices = [PacedDevice(name, node_s) for name in sorted(set(route))]
    plan = partita.partition(graph, devices, pin=dict(zip(graph.dag, route, strict=True)))
    batches: list[dict[str, np.ndarray]] = list(
        itertools.repeat(random_inputs(model), round(RUN_S / period_s))
    )

    async def streamed(engine: partita.Engine) -> None:
        async with engine.stream(batches) as results:
            async for _ in results:
                pass

    with partita.Engine(plan) as engine:
        start_s = time.perf_counter()
        list(engine.map(batches))
        middle_s = time.perf_counter()
        anyio.run(streamed, engine)
        return RUN_S / (middle_s - start_s), RUN_S / (time.perf_counter() - middle_s)


if __name__ == "__main__":
    print("Measured batches/s over the bound (target: at least 95%)")
    for (name, (model, route)), node_s in itertools.product(SHAPES.items(), (0.005, 0.02)):
        mapped, streamed = shares_of_bound(model, route, node_s)
        print(f"{name:8} {node_s * 1e3:2.0f} ms a stage: map {mapped:.1%}, stream {streamed:.1%}")
