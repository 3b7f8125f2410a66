"""Two models on paced devices: planned together, and planned each alone, against the best joint placement.

python -m benchmarks.planned_together [--frames 200]

Each model is one node, so alone each takes the fast device. Together, the one that runs less often moves to
the slow one. The times are those that the paced devices hold, and no hardware's. Seeded problems of longer
models follow, by the cost model alone.
"""

import argparse
import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import partita
from partita.devices import PacedDevice
from partita.graph.partition.together import joint_loads_s
from tests.support.graphs import chain
from tests.support.joint_problems import best_joint_period_s, joint_problem

NODE_S, RATES = {"fast": 0.005, "slow": 0.010}, {"find": 1, "read": 2}
PROBLEMS = 30


def measured_fps(plans: dict[str, partita.Plan], frames: int) -> float:
    """Both engines run at once, until each has done its batches for all the frames."""

    def run(engine: partita.Engine, rate: int) -> int:
        return sum(1 for _ in engine.map(itertools.repeat({"x": np.zeros(1, np.float32)}, frames * rate)))

    with (
        partita.Engine(plans["find"]) as find,
        partita.Engine(plans["read"]) as read,
        ThreadPoolExecutor() as pool,
    ):
        start_s = time.perf_counter()
        list(pool.map(run, (find, read), RATES.values()))
        return frames / (time.perf_counter() - start_s)


def enumerated_fps() -> float:
    def period_s(homes: tuple[str, ...]) -> float:
        runs = list(zip(homes, RATES.values(), strict=True))
        return max(node_s * sum(n for home, n in runs if home == name) for name, node_s in NODE_S.items())

    return 1 / min(map(period_s, itertools.product(NODE_S, repeat=len(RATES))))


def both_ways(graphs: dict, devices: list, rates: dict) -> dict[str, dict[str, partita.Plan]]:
    alone = {name: partita.partition(graph, devices) for name, graph in graphs.items()}
    return {"together": partita.partition_together(graphs, devices, rates=rates), "each alone": alone}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=200)
    frames, best_fps = parser.parse_args().frames, enumerated_fps()
    devices = [PacedDevice(name, node_s) for name, node_s in NODE_S.items()]
    graphs = {name: partita.load(chain((1,), "Abs")) for name in RATES}
    print(f"The best joint placement allows {best_fps:.0f} frames/s (target: 95% of it, planned together)")
    for way, plans in both_ways(graphs, devices, RATES).items():
        fps = measured_fps(plans, frames)
        print(f"  {way}: measured {fps:.1f} frames/s, {fps / best_fps:.1%}")

    shares: dict[str, list[float]] = {}
    for seed in range(PROBLEMS):
        graphs, tables, rates = problem = joint_problem(seed, (5, 6))
        best_s = best_joint_period_s(*problem)
        for way, plans in both_ways(graphs, tables, rates).items():
            shares.setdefault(way, []).append(best_s / max(joint_loads_s(plans, rates).values()))
    print(f"{PROBLEMS} pairs of models of 5 and 6 nodes on three devices, against enumeration")
    for way, found in shares.items():
        print(f"  {way}: modelled mean {statistics.mean(found):.1%}, worst {min(found):.1%}")


if __name__ == "__main__":
    main()
