"""The error of the BM cost model against the compiler's own time estimates, and the fit behind it.

    python -m benchmarks.bm_cost [--estimates FILE] [CHIP:PRECISION ...]

Nothing is timed: an estimate comes from compiling alone. Each real test model is cut into pieces, and the
rates are fitted to those and to a few probes. So "unseen" is the fair figure: a whole model, by a fit that
had none of its pieces.
"""

import argparse
import json
from collections import Counter
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np

import partita
from partita.devices.bm import cost
from partita.devices.bm.compiling.compiler import compile_bmodel, key_of
from partita.devices.bm.compiling.estimates import sample_module
from partita.devices.bm.targets import PRECISIONS, Target
from partita.graph.ir import Array, Graph
from partita.graph.parts import part_of
from tests.support.models import NAMES, real_model

PIECES = 8


def whole_and_pieces(name: str) -> list[Graph]:
    """A model's largest segment, and then its pieces."""
    plan = partita.partition(partita.load(real_model(name)), ["bm:emu"], objective="priority")
    graph = max(plan.segments, key=lambda segment: len(segment.nodes)).graph
    ends = np.cumsum([0, *map(len, np.array_split(range(len(graph.nodes)), PIECES))])
    return [graph, *(part_of(graph, graph.nodes[start:stop]) for start, stop in pairwise(ends))]


def probes() -> list[Graph]:
    """Work that the pieces have too little of to fix its rate."""
    graphs = []
    for shape in ((1, 64, 40, 40), (1, 24, 160, 160)):
        for ops in (["Max", "Mul", "Min", "Sub"] * 2, ["Sigmoid", "Tanh"] * 2, ["Add"]):
            b = partita.GraphBuilder()
            y, other = b.input("x", shape), b.input("other", shape)
            for op in ops:
                y = b.op(op, y) if op in ("Sigmoid", "Tanh") else b.op(op, y, other)
            graphs.append(b.build(y))
    for size in (1024, 2048):
        b = partita.GraphBuilder()
        graphs.append(b.build(b.op("MatMul", b.input("x", (1, size)), np.ones((size, size)))))
    return graphs


def sample(graph: Graph, target: Target, file: Path | None) -> Array:
    """The amount of each term over the compiler's estimate. Times the right rates, it sums to 1."""
    module = sample_module(graph, target)
    known = json.loads(file.read_text()) if file and file.exists() else {}
    if (key := key_of(module)) not in known:
        known[key] = compile_bmodel(module)[1]
        if file:
            file.write_text(json.dumps(known))
    ports = sum(graph.values[name].size for name in (*graph.inputs, *graph.outputs))
    amounts = cost.work(module.layers, target) + Counter(ports=ports)
    return np.array([amounts[term] for term in cost.TERMS]) / (known[key] * 1e12)


def fit(samples: Array) -> Array:
    """Least squares on the relative error, with no rate below 0. There are few terms, so try each subset."""
    candidates = []
    for count in range(1, len(cost.TERMS) + 1):
        for subset in map(list, combinations(range(len(cost.TERMS)), count)):
            rates = np.zeros(len(cost.TERMS))
            rates[subset] = np.linalg.lstsq(samples[:, subset], np.ones(len(samples)))[0]
            candidates += [rates] if rates.min() >= 0 else []
    return min(candidates, key=lambda rates: np.square(samples @ rates - 1).sum())


def report(target: Target, graphs: list[list[Graph]], file: Path | None) -> None:
    samples = np.array([[sample(graph, target, file) for graph in parts] for parts in graphs])
    wholes, pieces = samples[:, 0], samples[:, 1:]
    extra = np.array([sample(graph, target, file) for graph in probes()])
    rates = fit(np.concatenate([extra, *pieces]))
    print(f"{target}\n  fitted rates: ({', '.join(f'{rate:.3g}' for rate in rates)})")
    shipped = np.array(cost.RATES_PS[target.chip, target.bits])
    errors = np.abs(pieces @ shipped - 1)
    print(f"  shipped rates, pieces: median {np.median(errors):.0%}, worst {errors.max():.0%}")
    unseen = [
        whole @ fit(np.concatenate([extra, *np.delete(pieces, i, 0)])) for i, whole in enumerate(wholes)
    ]
    for label, ratios in (("shipped rates, whole", wholes @ shipped), ("unseen, whole", unseen)):
        print(
            f"  {label}:",
            ", ".join(f"{n} {r - 1:+.0%}" for n, r in zip(NAMES, ratios, strict=True)),
            flush=True,
        )


def main() -> None:
    every = [f"{chip}:{precision}" for chip, known in PRECISIONS.items() for precision in known]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", default=every, metavar="CHIP:PRECISION")
    parser.add_argument("--estimates", type=Path, help="keep the compiler's answers here between runs")
    arguments = parser.parse_args()
    graphs = [whole_and_pieces(name) for name in NAMES]
    for target in arguments.targets:
        report(Target(*target.split(":")), graphs, arguments.estimates)


if __name__ == "__main__":
    main()
