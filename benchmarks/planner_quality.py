"""The planner against an exact solver (HiGHS), on random graphs of 60 nodes and three devices.

python -m benchmarks.planner_quality

Launches cost nothing here, since counting segments is beyond a linear program of this size. For the same
reason the solver pays for a value's transfer once, and the planner for each segment that reads it. So the
solver's figure is a lower bound, and the gap is at most what is printed.
"""

import statistics
from collections import defaultdict

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

import partita
from tests.support.problems import TableDevice, problem

GRAPHS, NODES, PATIENCE_S = 20, 60, 60


def solved_period_s(graph: partita.Graph, devices: list[TableDevice]) -> float | None:
    """The variables are the period, "node runs on device", and "value goes over device's link"."""
    index: dict[object, int] = defaultdict(lambda: len(index))
    rows: list[tuple[dict[int, float], float, float]] = []
    period, names = index["period"], [node.name for node in graph.nodes]
    on = {(n, d): index["on", n, d] for n in names for d in devices if n in d.costs_s}
    rows += [({on[n, d]: 1 for d in devices if (n, d) in on}, 1, 1) for n in names]
    for d in devices:
        load = {period: -1.0} | {on[n, d]: d.costs_s[n] for n in names if (n, d) in on}
        for value in ("x", *names):
            link = index["link", value, d]
            load[link] = d.link_s
            readers = [node.name for node in graph.consumers[value]] + [None] * (value in graph.outputs)
            for here, there in [pair for r in readers for pair in ((value, r), (r, value))]:
                terms = {on[end, d]: sign for end, sign in ((here, -1), (there, 1)) if (end, d) in on}
                rows.append(({link: 1, **terms}, 0, np.inf))
        rows.append((load, -np.inf, 0))
    matrix = np.zeros((len(rows), len(index)))
    for row, (terms, _, _) in zip(matrix, rows, strict=True):
        row[list(terms)] = list(terms.values())
    variables = np.arange(len(index))
    result = milp(
        variables == period,
        constraints=LinearConstraint(matrix, *list(zip(*rows, strict=True))[1:]),
        integrality=np.isin(variables, list(on.values())),
        bounds=Bounds(0, np.inf),
        options={"time_limit": PATIENCE_S},
    )
    return result.fun if result.status == 0 else None


def main() -> None:
    gaps = []
    for seed in range(GRAPHS):
        graph, devices = problem(seed, NODES, launches=False)
        if (best_s := solved_period_s(graph, devices)) is not None:
            gaps.append(1 / partita.partition(graph, devices).predicted_fps / best_s - 1)
    print(f"The solver finished {len(gaps)} of {GRAPHS} graphs.")
    print(f"Above its bound: mean {statistics.mean(gaps):.2%} (target: at most 3%), worst {max(gaps):.2%}")


if __name__ == "__main__":
    main()
