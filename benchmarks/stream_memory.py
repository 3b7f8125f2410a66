"""Whether memory stays flat over a long stream, and while its consumer stalls. Linux only.

    python benchmarks/stream_memory.py

Resident memory is read after a warm-up, after 100,000 more batches, and after a stall. Statistics are read
throughout. The exit status is 1 if memory grows by 5% or more in either stretch.
"""

import itertools
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import partita
from partita.devices import PacedDevice

WARM_UP, BATCHES, STALL_S = 10_000, 100_000, 10
TARGET = 0.05
PICTURE = np.zeros((32, 32, 3), np.uint8)
BATCH = {"x": np.zeros((1, 3, 32, 32), np.float32)}


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def measure(name: str, results: Iterator[object], statistics: Callable[[], object]) -> float:
    sizes_mb = []
    for count in (WARM_UP, BATCHES):
        for number in range(count):
            next(results)
            if number % 1000 == 0:
                statistics()
        sizes_mb.append(resident_mb())
    time.sleep(STALL_S)
    warm, long, stalled = *sizes_mb, resident_mb()
    print(
        f"{name:28} {warm:8.1f} {long:8.1f} {long / warm - 1:+7.2%} {stalled:8.1f} {stalled / long - 1:+7.2%}"
    )
    return max(long / warm, stalled / long) - 1


def camera() -> Iterator[np.ndarray]:
    while True:
        time.sleep(0.001)
        yield PICTURE


def main() -> int:
    b = partita.GraphBuilder()
    graph = b.build(b.op("Cos", b.op("Sin", b.input("x", BATCH["x"].shape))))
    plan = partita.partition(graph, [PacedDevice("a", ops={"Sin"}), PacedDevice("b", ops={"Cos"})])
    print(f"{'MB':28}     warm    after  growth  stalled  growth")
    with partita.Engine(plan) as engine:
        growths = [measure("Engine.map", engine.map(itertools.repeat(BATCH)), lambda: engine.statistics)]
    with partita.video.stream(
        plan, [itertools.repeat(PICTURE), partita.video.read(camera(), live=True)]
    ) as run:
        growths.append(measure("video.stream, file and live", iter(run), lambda: run.counts))
    return int(max(growths) >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
