"""How two engines share one paced device.

python -m benchmarks.shared_device
"""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import partita
from partita.devices import PacedDevice
from tests.support.graphs import chain

RUN_S, NODE_S = 5.0, 0.005


def shares(*lengths: int) -> list[float]:
    """Of the device's time, for models of so many nodes."""
    device, batch = PacedDevice("shared", NODE_S), {"x": np.zeros(1, np.float32)}
    plans = [partita.partition(partita.load(chain((1,), *["Abs"] * n)), [device]) for n in lengths]

    def batches_done(engine: partita.Engine) -> int:
        results = engine.map(itertools.repeat(batch))
        return sum(1 for _ in itertools.takewhile(lambda _: time.perf_counter() < end_s, results))

    with partita.Engine(plans[0]) as one, partita.Engine(plans[1]) as two, ThreadPoolExecutor() as pool:
        end_s = time.perf_counter() + RUN_S
        counts = list(pool.map(batches_done, (one, two)))
    return [count * length * NODE_S / RUN_S for count, length in zip(counts, lengths, strict=True)]


if __name__ == "__main__":
    print("Measured shares of the device (target: 95 to 100% together, and within 20% of each other)")
    for lengths in ((1, 1), (1, 4)):
        first, second = shares(*lengths)
        print(f"{lengths[0]} and {lengths[1]} nodes: {first:.1%} + {second:.1%} = {first + second:.1%}")
