"""How close the scheduler comes to the bottleneck's bound, on devices of a known pace.

    python benchmarks/paced_pipeline.py

Each ratio is measured batches/s over the bound. The time runs from the first batch's submission to the last
result, so it includes filling and draining the pipeline. The exit status is 1 if a ratio misses the target.
"""

import sys
import time

import anyio
import numpy as np

import partita
from partita.devices import PacedDevice

NODE_S = 0.02
BATCHES = 300
TARGET = 0.95
BATCH = {"x": np.zeros((1, 3, 32, 32), np.float32)}


def chain_over(route: str) -> partita.Plan:
    """One node for each letter, on the device of that name."""
    b = partita.GraphBuilder()
    y = b.input("x", BATCH["x"].shape)
    pins = {}
    for device in route:
        y = b.op("Sin", y)
        pins[y] = device
    return partita.partition(b.build(y), [PacedDevice(name, NODE_S) for name in sorted(set(route))], pin=pins)


def time_map(engine: partita.Engine) -> float:
    start_s = time.perf_counter()
    return sum(1 for _ in engine.map([BATCH] * BATCHES)) / (time.perf_counter() - start_s)


async def time_stream(engine: partita.Engine) -> float:
    start_s = time.perf_counter()
    async with engine.stream([BATCH] * BATCHES) as results:
        return len([None async for _ in results]) / (time.perf_counter() - start_s)


def main() -> int:
    ratios = []
    print("route  call    bound/s  measured/s  ratio")
    for route in ("abc", "abca", "abac"):
        bound = 1 / (NODE_S * max(map(route.count, route)))
        with partita.Engine(chain_over(route)) as engine:
            for call, rate in (("map", time_map(engine)), ("stream", anyio.run(time_stream, engine))):
                ratios.append(rate / bound)
                print(f"{route:6} {call:7} {bound:7.1f} {rate:11.2f} {ratios[-1]:6.1%}")
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
